package cgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/step"
)

func (g *Group) members(file string) (ids []int) {
	for field := range strings.FieldsSeq(read(g.path, file)) {
		if id, _ := strconv.Atoi(field); id > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// processes leaves out the sandbox's init, which joins the group when the job is first saved.
func (g *Group) processes(init int) []int {
	return slices.DeleteFunc(g.members("cgroup.procs"), func(pid int) bool { return pid == init })
}

// programs also leaves out what launches steps, which would pass a signal on a second time.
func (g *Group) programs(init int) []int {
	return slices.DeleteFunc(g.processes(init), step.IsLauncher)
}

func isInStep(pid int) bool {
	var parent int
	_, rest, _ := strings.Cut(read(fmt.Sprint("/proc/", pid), "status"), "\nPPid:")
	_, _ = fmt.Sscan(rest, &parent)
	return parent > 1 && (step.IsLauncher(parent) || isInStep(parent))
}

// Terminate asks every process to end, and reports whether there was one.
func (g *Group) Terminate(init int) bool { return signal(g.programs(init), unix.SIGTERM) }

// Signal goes to every process, or to those that srun has started.
func (g *Group) Signal(init int, with unix.Signal, onlySteps bool) {
	signal(slices.DeleteFunc(g.programs(init), func(pid int) bool { return onlySteps && !isInStep(pid) }), with)
}

// Warn signals the processes that have a handler, so that a shell around the
// program lives to pass its exit code on. If none has, it may signal them all.
func (g *Group) Warn(init int, warning unix.Signal, orAll bool) bool {
	all := g.programs(init)
	return signal(slices.DeleteFunc(slices.Clone(all), func(pid int) bool { return !catches(pid, warning) }), warning) || orAll && signal(all, warning)
}

func signal(pids []int, with unix.Signal) bool {
	for _, pid := range pids {
		_ = unix.Kill(pid, with) // it may have just ended
	}
	return len(pids) > 0
}

func catches(pid int, signal unix.Signal) bool {
	var caught uint64
	_, mask, _ := strings.Cut(read(fmt.Sprint("/proc/", pid), "status"), "SigCgt:")
	_, _ = fmt.Sscanf(mask, "%x", &caught)
	return caught>>(signal-1)&1 != 0
}

// Kill ends every process, however fast they fork, and frozen ones too.
func (g *Group) Kill() error { return write(g.path, "cgroup.kill", "1") }

// KillAndReap is for processes whose parents have ended, and left them to this one.
func (g *Group) KillAndReap() {
	pids := g.members("cgroup.procs")
	_ = g.Kill()
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		_, _ = unix.Wait4(pid, nil, 0, nil) // the others are reaped by theirs
	}
}

// ErrEmpty means that the job has ended.
var ErrEmpty = errors.New("the job has ended")

// Freeze takes the init into the group, and returns when all of it stands still
// at a point where it can be saved. Thaw must follow, even after an error.
func (g *Group) Freeze(ctx context.Context, init int) error {
	const poll = 2 * time.Millisecond
	if err := write(g.path, "cgroup.procs", strconv.Itoa(init)); err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(poll) {
		switch err := write(g.path, "cgroup.freeze", "1"); {
		case err != nil:
			return err
		case field(read(g.path, "cgroup.events"), "frozen") == 0:
		case len(g.processes(init)) == 0:
			return ErrEmpty
		case slices.ContainsFunc(g.members("cgroup.threads"), awaitsExec):
			g.Thaw()
		default:
			return nil
		}
	}
	return context.Cause(ctx)
}

// awaitsExec is true of a frozen thread inside vfork, for which CRIU would wait in vain.
func awaitsExec(thread int) bool {
	status := read(fmt.Sprint("/proc/", thread), "stat")
	return strings.HasPrefix(status[strings.LastIndex(status, ")")+1:], " D")
}

// Thaw lets the job go on, unless its whole tree is frozen.
func (g *Group) Thaw() { _ = write(g.path, "cgroup.freeze", "0") }
