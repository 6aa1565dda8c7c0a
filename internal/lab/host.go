package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"nightgrid/internal/quantity"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Host is network and mount namespaces with no name, and the processes in them.
// All end with this process, however that ends.
type Host struct {
	calls chan func()
	root  string // its view of the files, for those outside it

	mu        sync.Mutex
	processes []*Process
}

// NewHost makes a host that has only loopback.
func NewHost() (*Host, error) {
	h := &Host{calls: make(chan func())}
	made := make(chan error)
	go func() {
		// Never unlocked: the thread ends with the goroutine, and the namespace with it.
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		h.root = fmt.Sprintf("/proc/%d/root", unix.Gettid())
		if made <- err; err != nil {
			return
		}
		for call := range h.calls {
			call()
		}
	}()
	if err := <-made; err != nil {
		return nil, fmt.Errorf("make a private network: %w; a virtual classroom needs root, so run it with sudo", err)
	}
	return h, h.Do(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}) })
}

// Do calls work inside the namespace. Sockets that it opens stay there.
func (h *Host) Do(work func() error) error {
	done := make(chan error)
	h.calls <- func() { done <- work() }
	return <-done
}

// Dial connects from inside the namespace.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Cover shows the host's processes another file or directory in place of one.
func (h *Host) Cover(name, with string) error {
	return h.Do(func() error { return unix.Mount(with, name, "", unix.MS_BIND, "") })
}

func (h *Host) withCard(name string, work func(netlink.Link) error) error {
	return h.Do(func() error {
		card, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return work(card)
	})
}

// AddAddress gives an interface an address such as 10.0.0.1/24.
func (h *Host) AddAddress(device string, address netip.Prefix) error {
	return h.withCard(device, func(card netlink.Link) error {
		parsed, err := netlink.ParseAddr(address.String())
		if err != nil {
			return err
		}
		return netlink.AddrAdd(card, parsed)
	})
}

// Process is a program that a Host has started.
type Process struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

// Start runs a program in the namespace, out of reach of the terminal's signals.
func (h *Host) Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	if err := h.Do(cmd.Start); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // its log says why it ended
		close(p.ended)
	}()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.processes = append(h.processes, p)
	return p, nil
}

// StartLogged is Start with the output appended to a file.
func (h *Host) StartLogged(cmd *exec.Cmd, log string) (*Process, error) {
	file, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	cmd.Stdout, cmd.Stderr = file, file
	return h.Start(cmd)
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Ended is closed when the process has exited.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// Wait returns the exit status, or -1 after a signal.
func (p *Process) Wait() int {
	<-p.ended
	return p.cmd.ProcessState.ExitCode()
}

// Signal does nothing once the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process as a power cut would.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.ended
}

// Stop asks the process to end, and kills it if it does not.
func (p *Process) Stop() error {
	const patience = 15 * time.Second
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT)
	select {
	case <-p.ended:
		return nil
	case <-time.After(patience):
		p.Kill()
		return fmt.Errorf("%s did not end within %v of SIGTERM", p.cmd.Path, patience)
	}
}

// Close ends the processes, newest first, and the namespace.
func (h *Host) Close() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, process := range slices.Backward(h.processes) {
		err = errors.Join(err, process.Stop())
	}
	close(h.calls)
	return err
}

// Memory is how much of it is resident.
func (p *Process) Memory() quantity.Bytes {
	var size, resident int
	pages, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID()))
	_, _ = fmt.Sscan(string(pages), &size, &resident) // one that has ended has none
	return quantity.Bytes(resident * os.Getpagesize())
}
