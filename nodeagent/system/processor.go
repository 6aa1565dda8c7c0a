package system

import (
	"runtime"
	"slices"
	"strings"

	"nightgrid/internal/job"
)

// processor keeps the flags of cpuinfo that a program can use. The rest concern
// the kernel, and come and go with microcode.
func processor(cpuinfo string) job.Processor {
	if features := strings.Fields(valueAfter(cpuinfo, "Features", ":")); len(features) > 0 {
		// On Arm all are for programs, and the vector registers differ in size.
		registers := slices.DeleteFunc(slices.Clone(features), func(name string) bool { return name != "sve" && name != "sme" && name != "paca" })
		return job.Processor{Registers: strings.Join(append([]string{runtime.GOARCH}, registers...), " "), Instructions: strings.Join(features, " ")}
	}
	extensions := strings.Fields("3dnow abm adx aes amx apx avx bmi cldemote clflushopt clwb clzero cx16 f16c fma fsgsbase gfni hle lahf mov pclmul pni popcnt " +
		"rdpid rdpru rdrand rdseed rdtscp rtm serialize sha sse ssse tbm tsxldtrk vaes vpclmul waitpkg xgetbv xop xsave")
	// Each of these adds to what XSAVE stores, whose size a program asks for only once.
	stored := strings.Fields("avx avx512f amx_tile apx mpx ospke lwp xsavec")
	var registers, instructions []string
	for _, flag := range slices.Sorted(strings.FieldsSeq(valueAfter(cpuinfo, "flags", ":"))) {
		if slices.Contains(stored, flag) {
			registers = append(registers, flag)
		} else if slices.ContainsFunc(extensions, func(start string) bool { return strings.HasPrefix(flag, start) }) {
			instructions = append(instructions, flag)
		}
	}
	if slices.Contains(registers, "avx512f") || slices.Contains(registers, "ospke") {
		registers = append(registers, valueAfter(cpuinfo, "vendor_id", ":")) // who store these in different places
	}
	return job.Processor{Registers: strings.Join(append([]string{runtime.GOARCH}, registers...), " "), Instructions: strings.Join(instructions, " ")}
}
