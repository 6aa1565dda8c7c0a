// Package sandbox runs a job's commands in namespaces of their own.
//
// Each sandbox has an init: the agent's program under another name, PID 1 of
// the new namespaces. It builds the root, and forks every process of the job.
// So the process that serves FUSE never touches it, which could deadlock, and
// the job is one tree that CRIU can save.
package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

// InitName is the name under which the agent's program runs as an init.
const InitName = "nightgrid-sandbox"

// SmallPages keeps a small Go process from holding its heap in pages of 2 MiB.
const SmallPages = "GODEBUG=disablethp=1"

// noCgroupFiles keeps Go from holding files of the node open, which CRIU could not save.
const noCgroupFiles = ",containermaxprocs=0"

// The agent's work directory covers /tmp in a mount namespace of the agent's
// own, so that it leaves nothing on the machine.
const (
	WorkDir = "/tmp"
	// ProgramPath is a bind mount of the agent's program. An init moves this
	// very mount into its root, as CRIU must find every mapped file there.
	ProgramPath = WorkDir + "/init"
	newRoot     = WorkDir + "/root"
)

// Prepare sets up WorkDir. The caller must have a private mount namespace.
func Prepare() error {
	return errors.Join(
		unix.Mount("tmpfs", WorkDir, "tmpfs", unix.MS_NOSUID, "mode=700"),
		os.Mkdir(newRoot, 0o700), os.WriteFile(ProgramPath, nil, 0o600),
		unix.Mount("/proc/self/exe", ProgramPath, "", unix.MS_BIND, ""),
		unix.Mount("", ProgramPath, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID, ""),
	)
}

// Layout is what a sandbox shows.
type Layout struct {
	Hostname job.NodeName
	Image    string   // where the image is mounted, beneath WorkDir
	Trees    []string // of the image
	Exports  []string // of the job's files
	Shares   []Share
	Scratch  map[string]quantity.Bytes // empty directories in RAM, and their sizes
	Links    []job.Link
	Etc      map[string]string // the node's own files, by name
	Owner    job.Owner
	Dir      string
	Umask    uint32
	Pilot    bool // its root may become any user
}

// Share is a file server's export, which takes the place of the job's files at Path.
type Share struct {
	Path string
	Dir  string // where it is mounted, beneath WorkDir
}

// Command is one task's program.
type Command struct {
	Args, Env []string
	// These files take the place of the standard three. Error follows Output.
	Input, Output, Error string
	Append               bool
	Script               string // runs in the place of Args[0]
	// Beside joins the task that runs, and Signal goes to that task's first process.
	Beside bool
	Signal syscall.Signal
}

// Exit is how a Command ended. No process of it is left.
type Exit struct {
	Code     int
	Signal   syscall.Signal
	Failure  string // why it did not start
	MaxRSS   quantity.Bytes
	Leftover bool // processes outlived the first, and were killed
	Clean    bool // nothing remains that the next task could see
}

// Sandbox is the agent's handle on an init.
type Sandbox struct {
	// Socket is the one in StateDir, once the sandbox is built.
	Socket  net.Listener
	init    *os.Process
	control *net.UnixConn
	model   *os.File // the mounts that a restored job's system files were opened through
}

// Start launches an init, which then waits for Build.
func Start() (*Sandbox, error) {
	control, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	init := &exec.Cmd{
		Path: ProgramPath, Args: []string{InitName}, Env: []string{"GOMAXPROCS=1", SmallPages + noCgroupFiles}, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS},
	}
	if err := init.Start(); err != nil {
		control.Close()
		return nil, fmt.Errorf("start the sandbox: %w", err)
	}
	return &Sandbox{init: init.Process, control: control}, nil
}

// The mounts that come with a Layout, in their order.
const (
	givenFiles = iota
	givenImage
	givenShares
)

// Build returns when the root is built. It takes over files, a mount of the
// job's files that is attached nowhere.
func (s *Sandbox) Build(layout Layout, files *os.File) error {
	given := []*os.File{files}
	defer func() { wire.CloseAll(given...) }()
	// The init has left the agent's mounts behind, so it gets copies.
	dirs := []string{layout.Image}
	for _, share := range layout.Shares {
		dirs = append(dirs, share.Dir)
	}
	for _, dir := range dirs {
		tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return fmt.Errorf("build the sandbox: %w", err)
		}
		given = append(given, os.NewFile(uintptr(tree), dir))
	}
	if err := wire.SendFiles(s.control, layout, given...); err != nil {
		return fmt.Errorf("build the sandbox: %w", err)
	}
	failure, made, err := wire.ReceiveFiles[string](s.control)
	defer wire.CloseAll(made...)
	if err != nil {
		return fmt.Errorf("the sandbox ended while it was being built: %w", err)
	}
	if failure != "" {
		return errors.New(failure)
	}
	s.Socket, err = net.FileListener(made[0])
	return err
}

// Begin has the init run a command inside the cgroup of that directory.
func (s *Sandbox) Begin(command Command, stdin, stdout, stderr, cgroup *os.File) error {
	return wire.SendFiles(s.control, command, stdin, stdout, stderr, cgroup)
}

// Join has the init run a command beside the task that runs, with a socket as its input and output.
func (s *Sandbox) Join(command Command, socket, cgroup *os.File) error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	command.Beside = true
	return wire.SendFiles(s.control, command, socket, socket, null, cgroup)
}

// Signal has the init signal the first process of the task that runs.
func (s *Sandbox) Signal(signal syscall.Signal) {
	_ = wire.SendFiles(s.control, Command{Signal: signal}) // Wait tells of an init that has gone
}

// Replace puts a restored init in the place of this one, which has only lent its
// mounts. restore gets the init's end of a new socket, and leaves it as an orphan.
func (s *Sandbox) Replace(restore func(control *os.File) (init int, err error)) error {
	control, theirs, err := wire.Pair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	restored, pid := Sandbox{control: control}, 0
	if restored.model, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", s.PID())); err == nil {
		pid, err = restore(theirs)
	}
	if err == nil {
		restored.init, err = os.FindProcess(pid)
	}
	if err != nil {
		control.Close()
		restored.model.Close()
		return err
	}
	restored.Socket, s.Socket = s.Socket, nil // the restored root is the same file system
	s.Close()
	*s = restored
	return nil
}

// Wait returns when the command and all that it started have ended.
func (s *Sandbox) Wait() (Exit, error) {
	exit, _, err := wire.Receive[Exit](s.control)
	if err != nil {
		return exit, fmt.Errorf("the sandbox's init was killed: %w", err)
	}
	return exit, nil
}

// PID is the init's process id.
func (s *Sandbox) PID() int { return s.init.Pid }

// Alive is false once the init has exited.
func (s *Sandbox) Alive() bool {
	var exited unix.Siginfo
	return unix.Waitid(unix.P_PID, s.PID(), &exited, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && exited.Signo == 0
}

// Kill ends the init, and with it everything inside.
func (s *Sandbox) Kill() { _ = s.init.Kill() }

// Close kills the sandbox and waits until its memory is free.
func (s *Sandbox) Close() {
	s.Kill()
	s.control.Close()
	_, _ = s.init.Wait() // always "killed"
	if s.model.Close(); s.Socket != nil {
		s.Socket.Close()
	}
}
