package system

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
)

// reserve is what the agent keeps back from jobs: room to grow, and an init for each CPU.
func reserve(cpus int) quantity.Bytes { return (32 + 4*quantity.Bytes(cpus)) * quantity.MiB }

// Inventory describes this machine.
func Inventory() link.Hardware {
	memory := Available(readText("/proc/meminfo")+"\n"+readText("/proc/zoneinfo")) - reserve(runtime.NumCPU())
	cpu := readText("/proc/cpuinfo")
	return link.Hardware{
		Arch: runtime.GOARCH, CPUs: runtime.NumCPU(), Memory: memory / quantity.MiB * quantity.MiB,
		CPUModel: valueAfter(cpu, "model name", ":"), CPU: signature(cpu), Processor: processor(cpu),
		Watchdog: readText("/sys/class/watchdog/watchdog0/dev") != "",
		Lockdown: strings.HasPrefix(readText("/sys/kernel/security/lockdown"), "none "),
		Model: cmp.Or(readText("/proc/device-tree/model"),
			strings.TrimSpace(readText("/sys/class/dmi/id/sys_vendor")+" "+readText("/sys/class/dmi/id/product_name"))),
		Kernel: readText("/proc/sys/kernel/osrelease"),
	}
}

// Available reads the lines of meminfo and zoneinfo. MemAvailable leaves out the
// free pages that each CPU keeps at hand, which are tens of MiB after a boot.
func Available(lines string) (free quantity.Bytes) {
	units := map[string]quantity.Bytes{"MemAvailable:": quantity.KiB, "count:": quantity.Bytes(os.Getpagesize())}
	for line := range strings.Lines(lines) {
		if words := strings.Fields(line); len(words) > 1 {
			count, _ := strconv.ParseInt(words[1], 10, 64)
			free += quantity.Bytes(count) * units[words[0]]
		}
	}
	return free
}

// signature is empty in a virtual machine, whose microcode is its host's.
func signature(cpuinfo string) string {
	text := valueAfter(cpuinfo, "vendor_id", ":")
	if text == "" || strings.Contains(cpuinfo, " hypervisor") {
		return ""
	}
	for _, key := range []string{"cpu family", "model", "stepping"} {
		number, _ := strconv.Atoi(valueAfter(cpuinfo, key, ":"))
		text += fmt.Sprintf("-%02x", number)
	}
	return text
}

// Cores lists the CPUs that this process may use.
func Cores() (cores []int) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}
