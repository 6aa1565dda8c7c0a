// Package nodeagent is a node: it joins a head and runs the jobs it is given.
//
// One program plays several parts. The supervisor, which is PID 1 on a booted
// machine, starts the link process and acts when that ends or hangs. The link
// process talks to the head and serves the FUSE mounts. Each sandbox's init
// launches a job. Only inits, jobs and CRIU's drivers ever touch a FUSE mount.
package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/step"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/criu"
	"nightgrid/nodeagent/desk"
	"nightgrid/nodeagent/sandbox"
	"nightgrid/nodeagent/system"
)

const (
	linkName = "nightgrid-link"
	// hungAfter is how long the link process may go without a sign of life.
	hungAfter = time.Minute
)

// Options configure a node.
type Options struct {
	Token    string
	Name     job.NodeName
	CPUs     int            // zero: all
	Memory   quantity.Bytes // zero: what is free
	NoLimits bool

	// BootMAC is set on a machine that booted into the agent, and so has no
	// drivers, network or clock yet.
	BootMAC net.HardwareAddr
	Drivers []string // to load although no device asks for them
	Pinned  bool     // the head knows its TPM
	// GiveUp is how long to look for the head. Zero means for ever, once joined.
	GiveUp time.Duration
	Orders link.Orders // its ticket's
}

// pulse is the link process's sign of life, or its last word.
type pulse struct {
	Ended   bool
	Failure string
	Orders  *link.Orders
}

// Part returns the main function for a process that the agent started under
// that name, or nil.
func Part(name string) func() error {
	switch name {
	case linkName:
		return runLinkProcess
	case sandbox.InitName:
		return sandbox.RunInit
	case step.Program:
		return step.Main
	case criu.DriverName:
		return criu.RunDriver
	case desk.InitName:
		return desk.RunInit
	case link.HookPath:
		return desk.RunHook
	case system.HotplugName:
		return system.RunHotplug
	case system.ModprobePath:
		return system.RunModprobe
	}
	return nil
}

// Join makes this machine a node until ctx ends.
func Join(ctx context.Context, options Options, log io.Writer) error {
	if os.Geteuid() != 0 {
		return errors.New("the agent needs root to build jobs' sandboxes; run it with sudo")
	}
	process, err := supervise(ctx, options, log, func(link.Orders) {})
	if process != nil {
		_ = process.Wait() // err has the cause
	}
	return err
}

// supervise runs the link process until that ends or hangs, and does not wait
// for its exit. All of the node's other processes and mounts are in that one's
// namespaces, and so end with it.
func supervise(ctx context.Context, options Options, log io.Writer, obey func(link.Orders)) (*exec.Cmd, error) {
	// A mount can be bound only within its namespace, so not /proc/self/exe.
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	control, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer control.Close()
	process := &exec.Cmd{
		Path: program, Args: []string{linkName}, Env: []string{sandbox.SmallPages}, Dir: "/", Stderr: log, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS},
	}
	err = process.Start()
	theirs.Close()
	if err != nil {
		return nil, fmt.Errorf("start the agent in its own namespaces: %w", err)
	}
	defer process.Process.Kill() //nolint:errcheck // it has usually ended by itself
	if err := wire.Send(control, options, nil); err != nil {
		return process, err
	}
	// The link process leaves when it reads this, or the end if this process is killed.
	defer context.AfterFunc(ctx, func() {
		_ = wire.Send(control, errors.Is(context.Cause(ctx), errWalkIn), nil)
	})()
	for {
		_ = control.SetReadDeadline(time.Now().Add(hungAfter))
		switch last, _, err := wire.Receive[pulse](control); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return process, fmt.Errorf("the agent has hung for %v", hungAfter)
		case err != nil:
			return process, errors.New("the agent crashed")
		case last.Failure != "":
			return process, errors.New(last.Failure)
		case last.Ended:
			return process, nil
		case last.Orders != nil:
			obey(*last.Orders)
		}
	}
}
