package speed

import (
	"math"
	"testing"
	"testing/fstest"
	"time"
)

func TestTheTimedKernelSolvesItsSystem(t *testing.T) {
	matrix, right := make([]float64, order*order), make([]float64, order)
	fill(matrix, right)
	solve(matrix, right)
	for i, x := range right {
		if math.Abs(x-1) > 1e-9 {
			t.Fatalf("x[%d] = %v, want 1", i, x)
		}
	}
}

func TestThrottling(t *testing.T) {
	const count = "thermal_throttle/package_throttle_total_time_ms"
	for name, c := range map[string]struct {
		files map[string]string
		want  float64
	}{
		"a kernel that says nothing": {nil, 0},
		"an idle CPU":                {map[string]string{"cpufreq/cpuinfo_cur_freq": "600000", "cpufreq/scaling_cur_freq": "600000", "cpufreq/scaling_max_freq": "1500000", "cpufreq/cpuinfo_max_freq": "1500000"}, 0},
		"a lowered ceiling":          {map[string]string{"cpufreq/scaling_max_freq": "1500000", "cpufreq/cpuinfo_max_freq": "2000000"}, 0.25},
		"a hot Pi":                   {map[string]string{"cpufreq/cpuinfo_cur_freq": "750000", "cpufreq/scaling_cur_freq": "1500000"}, 0.5},
		"a hot PC":                   {map[string]string{count: "1000"}, 0.25},
	} {
		root := fstest.MapFS{}
		gauge := NewGauge(root)
		gauge.Throttling(time.Unix(10, 0))
		for file, text := range c.files {
			root["sys/devices/system/cpu/cpu0/"+file] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		if got := gauge.Throttling(time.Unix(12, 0)); got != c.want {
			t.Errorf("%s: Throttling() = %v, want %v", name, got, c.want)
		}
	}
}
