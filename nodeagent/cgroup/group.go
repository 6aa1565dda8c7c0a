package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/quantity"
)

const cpuPeriod = 100_000 // microseconds

// Limits is what one attempt may use.
type Limits struct {
	CPUs      int
	Cores     []int // its own CPUs, so that programs size their thread pools right; may be empty
	Memory    quantity.Bytes
	Processes int
}

// Group holds the processes of one attempt.
type Group struct {
	// Dir is for starting a process directly inside the group.
	Dir     *os.File
	path    string
	limits  bool
	granted Limits
	peak    quantity.Bytes
}

// Usage is what a group has used, and which limits it met.
type Usage struct {
	CPUTime time.Duration
	// PeakMemory leaves out cached files. It is zero without limits.
	PeakMemory      quantity.Bytes
	OutOfMemory     bool
	HitProcessLimit bool
}

// New makes an empty group.
func (t *Tree) New(name string, limits Limits) (*Group, error) {
	g := &Group{path: filepath.Join(t.dir, name), limits: t.limits, granted: limits}
	err := unix.Mkdir(g.path, 0o755)
	if err == nil && t.limits {
		err = g.limit(limits, t.cpusets)
	}
	fd := -1
	if err == nil {
		fd, err = unix.Open(g.path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		g.Remove()
		return nil, fmt.Errorf("make the job's cgroup: %w", err)
	}
	g.Dir = os.NewFile(uintptr(fd), g.path)
	return g, nil
}

func (g *Group) limit(limits Limits, cpusets bool) error {
	_ = write(g.path, "memory.swap.max", "0") // absent from kernels without swap
	err := errors.Join(
		write(g.path, "memory.max", strconv.FormatInt(int64(limits.Memory), 10)),
		write(g.path, "memory.oom.group", "1"),
		write(g.path, "pids.max", strconv.Itoa(limits.Processes)),
		write(g.path, "cpu.max", fmt.Sprintf("%d %d", limits.CPUs*cpuPeriod, cpuPeriod)),
	)
	if cpusets && len(limits.Cores) > 0 {
		cores := make([]string, len(limits.Cores))
		for i, core := range limits.Cores {
			cores[i] = strconv.Itoa(core)
		}
		err = errors.Join(err, write(g.path, "cpuset.cpus", strings.Join(cores, ",")))
	}
	return err
}

// WithRoomForCRIU lifts the limits by what CRIU needs while it restores the job,
// and afterwards by what the init does, which stays in the group.
func (g *Group) WithRoomForCRIU(restore func() error) error {
	allow := func(memory quantity.Bytes, threads int) error {
		if !g.limits {
			return nil
		}
		return errors.Join(write(g.path, "memory.max", strconv.FormatInt(int64(g.granted.Memory+memory), 10)), write(g.path, "pids.max", strconv.Itoa(g.granted.Processes+threads)))
	}
	if err := allow(64*quantity.MiB, 64); err != nil {
		return err
	}
	if err := restore(); err != nil {
		return err
	}
	return allow(8*quantity.MiB, 8)
}

// Sample gives the memory in use now, and notes the peak. The kernel's own counts
// cached files, which would make every job that reads much look as large as its limit.
func (g *Group) Sample() (now quantity.Bytes) {
	if !g.limits {
		for _, pid := range g.members("cgroup.procs") {
			status := strings.NewReplacer("\t", " ", " kB", "").Replace(read(fmt.Sprint("/proc/", pid), "status"))
			now += quantity.Bytes(field(status, "RssAnon:")+field(status, "RssShmem:")) * quantity.KiB
		}
		return now
	}
	stat := read(g.path, "memory.stat")
	cached := field(stat, "file") - field(stat, "shmem")
	kernelPeak, _ := strconv.ParseInt(strings.TrimSpace(read(g.path, "memory.peak")), 10, 64)
	now = quantity.Bytes(field(stat, "anon") + field(stat, "shmem"))
	// The second figure catches a peak between two samples.
	g.peak = max(g.peak, now, quantity.Bytes(kernelPeak-cached))
	return now
}

// Usage takes a last sample.
func (g *Group) Usage() Usage {
	usage := Usage{CPUTime: time.Duration(field(read(g.path, "cpu.stat"), "usage_usec")) * time.Microsecond}
	if g.limits {
		g.Sample()
		usage.PeakMemory = g.peak
		usage.OutOfMemory = field(read(g.path, "memory.events"), "oom_kill") > 0
		usage.HitProcessLimit = field(read(g.path, "pids.events"), "max") > 0
	}
	return usage
}

// Remove deletes the group once it is empty. Tree.Close gets any that is not.
func (g *Group) Remove() {
	g.Dir.Close()
	_ = unix.Rmdir(g.path)
}

func field(content, name string) int64 {
	for line := range strings.Lines(content) {
		if text, found := strings.CutPrefix(line, name+" "); found {
			value, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			return value
		}
	}
	return 0
}
