package sandbox

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/step"
	"nightgrid/internal/wire"
)

// tenancy is the init's knowledge of the task that runs.
type tenancy struct {
	layout *Layout
	ended  func(Exit)

	mu    sync.Mutex
	first int // zero between tasks
}

// obey must run on the thread that has dropped its privileges.
func (t *tenancy) obey(command Command, given []*os.File) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var err error
	switch {
	case command.Signal == 0 && !command.Beside:
		if t.first, err = launch(t.layout, command, given); err == nil {
			go t.reap(t.first)
		}
	case t.first == 0:
	case command.Beside:
		_, _ = launch(t.layout, command, given) // its caller sees the socket close
	default:
		_ = unix.Kill(t.first, command.Signal)
	}
	if wire.CloseAll(given...); err != nil {
		exit := Exit{Code: job.ExitCannotStart, Failure: strings.ToValidUTF8(err.Error(), "?")}
		if failure, ok := errors.AsType[*launchError](err); ok {
			exit.Code = failure.code
		}
		t.first = 0
		t.ended(exit)
	}
}

// reap takes in orphans until the first process ends, and kills what is left.
func (t *tenancy) reap(first int) {
	var exit Exit
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		if errors.Is(err, unix.ECHILD) {
			t.ended(exit)
			return
		}
		exit.MaxRSS = max(exit.MaxRSS, quantity.Bytes(usage.Maxrss)*quantity.KiB)
		if pid != first {
			continue
		}
		if exit.Code = status.ExitStatus(); status.Signaled() {
			exit.Code, exit.Signal = job.ExitSignalBase+int(status.Signal()), status.Signal()
		}
		awaitLaunchers()
		t.mu.Lock()
		t.first, exit.Leftover = 0, unix.Kill(-1, unix.SIGKILL) == nil
		t.mu.Unlock()
	}
}

// awaitLaunchers gives srun a moment to end by itself, as mpirun does not wait for it.
func awaitLaunchers() {
	const patience = 2 * time.Second
	isWork := func(pid int) bool { return pid != 1 && !step.IsLauncher(pid) }
	for began := time.Now(); unix.Kill(-1, 0) == nil && time.Since(began) < patience && !slices.ContainsFunc(step.Processes(), isWork); {
		if pid, _ := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil); pid <= 0 {
			time.Sleep(time.Millisecond)
		}
	}
}
