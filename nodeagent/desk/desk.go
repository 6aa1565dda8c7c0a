// Package desk runs a desktop beneath the agent.
//
// The desktop's systemd is PID 1 of its own PID, mount, cgroup, IPC and UTS
// namespaces, on an overlay in RAM. It serves one login and is then thrown away,
// so the next user finds nothing of the last. It shares the node's network and devices.
package desk

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/sandbox"
)

// InitName is the name under which the agent's program builds a desktop's root.
const InitName = "nightgrid-desk"

const (
	outerSocket = sandbox.WorkDir + "/desk.sock"
	innerSocket = "/.nightgrid/desk.sock"
	maxCall     = 4 << 10
)

// Layout is what a desktop is built from.
type Layout struct {
	link.Furniture
	Image    string // where it is mounted
	Hostname job.NodeName
	Etc      map[string]string // the node's own files, by name
}

// Desk is a running desktop.
type Desk struct {
	Calls <-chan Call
	// Ended is closed when all its processes have gone.
	Ended <-chan struct{}

	init   *exec.Cmd
	socket *net.UnixListener
}

// Call is a hook that waits for its Answer.
type Call struct {
	request
	FromRoot bool // and not from a program of the user's
	conn     *net.UnixConn
}

type request struct {
	Hook  link.Hook
	Login link.Login
}

// Answer hands over the mount of the head's files, if the admission has one.
func (c Call) Answer(admission link.Admission, home ...*os.File) {
	_ = wire.SendFiles(c.conn, admission, home...) // the login then fails
	wire.CloseAll(home...)
	c.conn.Close()
}

// Start returns once systemd runs in the cgroup.
func Start(layout Layout, cgroup *os.File) (*Desk, error) {
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: outerSocket})
	if err != nil {
		return nil, err
	}
	calls, ended := make(chan Call), make(chan struct{})
	d := &Desk{Calls: calls, Ended: ended, socket: socket, init: &exec.Cmd{
		Path: sandbox.ProgramPath, Args: []string{InitName}, Env: []string{sandbox.SmallPages},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true, UseCgroupFD: true, CgroupFD: int(cgroup.Fd()), Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			Unshareflags: unix.CLONE_NEWCGROUP, // after the clone, so that its root is the new group
		},
	}}
	if err := d.launch(layout); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	go func() {
		_ = d.init.Wait() // Wish has what matters
		close(ended)
	}()
	go d.listen(calls)
	return d, nil
}

func (d *Desk) launch(layout Layout) error {
	control, theirs, err := wire.Pair()
	if err != nil {
		return err
	}
	defer control.Close()
	d.init.ExtraFiles = []*os.File{theirs}
	// A screen locker runs as its user.
	if err := errors.Join(os.Chmod(outerSocket, 0o666), d.init.Start(), theirs.Close()); err != nil {
		return err
	}
	err = wire.Send(control, layout, nil)
	if complaint, _ := io.ReadAll(control); err != nil || len(complaint) > 0 {
		_, _ = d.init.Process.Kill(), d.init.Wait()
		return errors.Join(err, errors.New(strings.TrimSpace(string(complaint))))
	}
	return nil
}

func (d *Desk) listen(calls chan<- Call) {
	for {
		conn, err := d.socket.AcceptUnix()
		if err != nil {
			return
		}
		_ = conn.SetReadDeadline(time.Now().Add(link.Patience))
		asked, _, err := wire.ReceiveAtMost[request](conn, maxCall)
		if err != nil {
			conn.Close()
			continue
		}
		select {
		case calls <- Call{asked, isRoot(conn), conn}:
		case <-d.Ended:
			conn.Close()
		}
	}
}

func isRoot(conn *net.UnixConn) (root bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			root = err == nil && peer.Uid == 0
		})
	}
	return root
}

// Wish is what the desktop that has Ended asked of the machine. The kernel turns a namespace's reboot into a signal.
func (d *Desk) Wish() link.Exit {
	switch status, _ := d.init.ProcessState.Sys().(syscall.WaitStatus); status.Signal() {
	case unix.SIGINT:
		return link.PowerOff
	case unix.SIGHUP:
		return link.Restart
	default:
		return link.Stay
	}
}

// Close kills the desktop, and waits until its memory is free.
func (d *Desk) Close() {
	_ = d.init.Process.Kill() // it may have ended
	<-d.Ended
	d.socket.Close()
}

// ReserveDisplays keeps jobs from posing as the X server. Clients try these
// names first, and they belong to the network and not to a sandbox.
func ReserveDisplays() {
	for display := range 4 {
		if fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil {
			_ = unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprint("@/tmp/.X11-unix/X", display)}) // nothing else runs yet
		}
	}
}
