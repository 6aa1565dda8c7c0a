package system

import (
	"cmp"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
)

// What the agent keeps back from jobs: room to grow, and an init for each CPU.
const (
	reserveBase   = 32 * quantity.MiB
	reservePerCPU = 4 * quantity.MiB
)

// Inventory describes this machine.
func Inventory() link.Hardware {
	kibibytes, _ := strconv.ParseInt(strings.TrimSuffix(valueAfter(readText("/proc/meminfo"), "MemAvailable", ":"), " kB"), 10, 64)
	memory := quantity.Bytes(kibibytes)*quantity.KiB - reserveBase - quantity.Bytes(runtime.NumCPU())*reservePerCPU
	return link.Hardware{
		Arch: runtime.GOARCH, CPUs: runtime.NumCPU(), Memory: memory / quantity.MiB * quantity.MiB,
		CPUModel: valueAfter(readText("/proc/cpuinfo"), "model name", ":"),
		Model: cmp.Or(readText("/proc/device-tree/model"),
			strings.TrimSpace(readText("/sys/class/dmi/id/sys_vendor")+" "+readText("/sys/class/dmi/id/product_name"))),
		Kernel: readText("/proc/sys/kernel/osrelease"),
	}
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
