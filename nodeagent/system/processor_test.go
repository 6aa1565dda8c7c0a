package system

import "testing"

func TestWhichCPUsCanCarryOnAProgram(t *testing.T) {
	const core2, nehalem, sandyBridge = "fpu sse sse2 pni ssse3 ", "sse4_1 sse4_2 popcnt ", "aes xsave avx "
	cpuinfo := func(flags string) string { return "vendor_id\t: GenuineIntel\nflags\t\t: " + flags + "\n" }
	for _, c := range []struct {
		from, to string
		want     bool
	}{
		{cpuinfo(core2), cpuinfo(core2 + nehalem), true},
		{cpuinfo(core2 + nehalem), cpuinfo(core2), false},
		{cpuinfo(core2 + nehalem), cpuinfo(core2 + nehalem + sandyBridge), false}, // its registers need more room
		{cpuinfo(core2 + sandyBridge), cpuinfo(core2 + sandyBridge + "avx2 fma"), true},
		{cpuinfo(core2 + sandyBridge + "avx2"), cpuinfo(core2 + sandyBridge), false},
		{cpuinfo(core2 + "md_clear ibrs vmx"), cpuinfo(core2), true},
		{"Features\t: fp asimd crc32", "Features\t: fp asimd crc32 aes atomics", true},
		{"Features\t: fp asimd crc32 aes atomics", "Features\t: fp asimd crc32", false},
	} {
		if got := processor(c.to).Runs(processor(c.from)); got != c.want {
			t.Errorf("from %q to %q: %v, want %v", c.from, c.to, got, c.want)
		}
	}
}
