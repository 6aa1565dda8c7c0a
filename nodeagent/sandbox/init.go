package sandbox

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"nightgrid/internal/wire"
)

// RunInit is the main function of a sandbox's init. It returns when the agent
// closes descriptor 3.
func RunInit() error {
	if os.Getpid() != 1 {
		return errors.New("only the agent starts a sandbox") // it kills every process that it can see
	}
	// Privileges are dropped for one thread, so that one must do the forking.
	runtime.LockOSThread()
	control, err := wire.Conn(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	socket, failure := prepare()
	layout, given, err := wire.ReceiveFiles[Layout](control)
	if err != nil {
		return err
	}
	if failure == nil {
		failure = setUp(&layout, given)
	}
	if failure != nil {
		return wire.SendFiles(control, failure.Error())
	}
	pristine := traces(&layout)
	if err := errors.Join(wire.SendFiles(control, "", socket), socket.Close()); err != nil {
		return err
	}
	task := &tenancy{layout: &layout, ended: func(exit Exit) {
		_ = os.Remove(scriptPath) // if there is one
		exit.Clean = slices.Equal(traces(&layout), pristine)
		_ = wire.Send(control, exit, nil) // the next read fails too
	}}
	for {
		command, given, err := wire.ReceiveFiles[Command](control)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		task.obey(command, given)
	}
}

// prepare does all that needs no job.
func prepare() (socket *os.File, err error) {
	unix.Umask(0)
	if err := beginRoot(); err != nil {
		return nil, err
	}
	// The node's /dev/null is on a mount that this namespace no longer has.
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(null)
	socket, err = listen()
	return socket, errors.Join(err, unix.Dup3(null, 0, 0), unix.Dup3(null, 1, 0), unix.Dup3(null, 2, 0), renounce())
}

func setUp(layout *Layout, given []*os.File) error {
	defer wire.CloseAll(given...)
	for _, capability := range pilotCapabilities() {
		if layout.Pilot {
			break
		} else if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	if err := finishRoot(layout, given); err != nil {
		return err
	}
	if _, err := asOwner(layout, func() (string, error) { return layout.Dir, unix.Chdir(layout.Dir) }); err != nil {
		return fmt.Errorf("enter %s: %w", layout.Dir, err)
	}
	unix.Umask(int(layout.Umask))
	return nil
}

// asOwner reaches files as the job's owner, since a file server takes root for
// nobody. The head's file service is the owner's anyway.
func asOwner[T any](layout *Layout, reach func() (T, error)) (found T, err error) {
	if len(layout.Shares) == 0 {
		return reach()
	}
	groups := make([]int, len(layout.Owner.Groups))
	for i, group := range layout.Owner.Groups {
		groups[i] = int(group)
	}
	if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(layout.Owner.GID)), unix.Setfsuid(int(layout.Owner.UID))); err != nil {
		return found, err
	}
	found, err = reach()
	return found, errors.Join(err, unix.Setfsuid(0), unix.Setfsgid(0))
}

// pilotCapabilities let another batch system's daemon run its users' jobs.
func pilotCapabilities() []uintptr {
	return []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID}
}

// renounce makes sure that no program run from here gains a capability, not
// even as uid 0 or from a set-id file. Those of a pilot go once the job is known.
func renounce() error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(pilotCapabilities(), capability) {
			continue
		} else if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	err := unix.Capget(&header, &sets[0])
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return errors.Join(err, unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// traces counts what a task can leave behind it: files in RAM, queues and System V objects.
func traces(layout *Layout) (counts []uint64) {
	for _, dir := range slices.Sorted(maps.Keys(layout.Scratch)) {
		var st unix.Statfs_t
		_ = unix.Statfs(dir, &st)
		counts = append(counts, st.Ffree)
	}
	for _, kind := range []string{"shm", "sem", "msg"} {
		table, _ := os.ReadFile("/proc/sysvipc/" + kind)
		counts = append(counts, uint64(len(table)))
	}
	queues, _ := os.ReadDir(queuesDir)
	return append(counts, uint64(len(queues)))
}
