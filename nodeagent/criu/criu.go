// Package criu saves a sandbox with CRIU, and restores it onto fresh mounts.
//
// The work is done by a driver: the agent's program under another name, in a
// root of its own that holds CRIU. The agent itself must not touch the FUSE
// mounts that it serves.
package criu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/files/mount"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/sandbox"
)

// DriverName is the name under which the agent's program runs as a driver.
const DriverName = "nightgrid-criu"

// Site is where a driver works.
type Site struct {
	Tools string   // a directory with CRIU and all that it needs
	State *os.File // a mount for its images, attached nowhere
	Group *cgroup.Group
	Init  int // of the sandbox to save, or of an empty one like that to restore
}

// Outside is what a saved sandbox had from outside, and must be given again.
type Outside struct {
	// Descriptors are the names that CRIU has for the init's socket and the three streams.
	Descriptors [4]string `cbor:"1,keyasint"`
	Mounts      []string  `cbor:"2,keyasint"`
	Kept        []Kept    `cbor:"3,keyasint"`
}

// Kept is a system file of which the state has a copy.
type Kept struct {
	Key  string `cbor:"1,keyasint"` // CRIU's name for it
	Path string `cbor:"2,keyasint"`
	Name string `cbor:"3,keyasint"` // of the copy, which follows from the file's version
}

// Job is what the agent knows of a frozen job, and CRIU cannot find out.
type Job struct {
	Pipes [3]uint64 // the inodes of its streams
	Locks []mount.HeldLock
	// Copied are the system files that an earlier save has. An image that never changes needs no copies.
	Copied     []string
	Unchanging bool
}

// Dumped is a job whose images are written.
type Dumped struct {
	Outside Outside
	Held    []files.Held
	// Took leaves out CRIU's start and the copies of system files, which the next save is spared.
	Took time.Duration
}

// order is the agent's first word to a driver.
type order struct {
	Tools, Group string
	Init         int
	Dump         *Job
	Restore      *Outside
}

// word is a driver's. It waits for an answer to any but a failure, which is empty at a good end.
type word struct {
	Dumped   *Dumped
	Restored int // the init
	Failure  string
}

// Error is CRIU's refusal.
type Error string

func (e Error) Error() string { return string(e) }

// Dump saves a frozen job, and calls still before the job can move again. If ctx
// ends first, the job must be dead, since it may have been left half way.
func (s Site) Dump(ctx context.Context, job Job, still func(*Dumped) error) error {
	return s.drive(ctx, order{Dump: &job}, nil, func(w word) error { return still(w.Dumped) })
}

// Restore brings a job back in the site's group, with the init's end of its
// socket and its three streams. It calls still before the job can move.
func (s Site) Restore(ctx context.Context, outside Outside, descriptors [4]*os.File, still func() error) (init int, err error) {
	err = s.drive(ctx, order{Restore: &outside}, descriptors[:], func(w word) error {
		init = w.Restored
		return still()
	})
	if err != nil {
		s.Group.KillAndReap()
	}
	return init, err
}

func (s Site) drive(ctx context.Context, o order, given []*os.File, heard func(word) error) error {
	control, theirs, err := wire.Pair()
	if err != nil {
		return err
	}
	defer control.Close()
	driver := &exec.Cmd{
		Path: sandbox.ProgramPath, Args: []string{DriverName}, Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", sandbox.SmallPages},
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS},
	}
	if o.Restore != nil {
		// So that the memory which CRIU fills counts as the job's.
		driver.SysProcAttr.UseCgroupFD, driver.SysProcAttr.CgroupFD = true, int(s.Group.Dir.Fd())
	}
	if err := errors.Join(driver.Start(), theirs.Close()); err != nil {
		return fmt.Errorf("start CRIU: %w", err)
	}
	defer reap(driver)
	defer context.AfterFunc(ctx, func() { control.Close() })()
	o.Tools, o.Group, o.Init = s.Tools, s.Group.Dir.Name(), s.Init
	err = wire.SendFiles(control, o, slices.Concat([]*os.File{s.State}, given)...)
	if err == nil {
		err = converse(control, heard)
	}
	return cmp.Or(context.Cause(ctx), err)
}

func converse(control *net.UnixConn, heard func(word) error) (objection error) {
	for {
		w, _, err := wire.Receive[word](control)
		switch {
		case err != nil:
			return cmp.Or(objection, errors.New("CRIU was killed"))
		case w.Failure != "":
			return cmp.Or[error](objection, Error(w.Failure))
		case w.Dumped == nil && w.Restored == 0:
			return objection
		}
		objection = heard(w)
		_ = wire.Send(control, objection == nil, nil) // or else the next word is missing
	}
}

// reap leaves nothing of a driver's session. Its orphans are this process's children.
func reap(driver *exec.Cmd) {
	_ = unix.Kill(-driver.Process.Pid, unix.SIGKILL) // it has usually ended
	_ = driver.Wait()
	for {
		if _, err := unix.Wait4(-driver.Process.Pid, nil, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
