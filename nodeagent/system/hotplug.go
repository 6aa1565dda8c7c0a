package system

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/nodeagent/sandbox"
)

// HotplugName is the name under which the agent's program loads a desktop's
// drivers. They are on a FUSE mount, which its server must not touch.
const HotplugName = "nightgrid-hotplug"

// desktopDrivers leads the kernel's own requests, which are made in PID 1's namespaces, to that mount.
const desktopDrivers = "/desktop-drivers"

// ServeDesktopDrivers returns once the devices that are present have theirs.
// outerPID is this process's number as PID 1 knows it.
func ServeDesktopDrivers(dir, outerPID string) error {
	outside := "/proc/" + outerPID + "/root" + dir
	if err := errors.Join(os.RemoveAll(desktopDrivers), os.Symlink(outside, desktopDrivers), os.WriteFile(modprobeSetting, []byte(ModprobePath), 0),
		os.WriteFile("/sys/module/firmware_class/parameters/path", []byte(outside+"/firmware"), 0)); err != nil {
		return fmt.Errorf("show the kernel the desktop's drivers: %w", err)
	}
	loader := &exec.Cmd{Path: "/init", Args: []string{HotplugName, dir + "/modules"}, Env: []string{"GOMAXPROCS=1", sandbox.SmallPages}, Stderr: os.Stderr}
	said, err := loader.StdoutPipe()
	if err == nil {
		err = loader.Start()
	}
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(said, make([]byte, 1)); err != nil {
		return fmt.Errorf("load the desktop's drivers: %w", loader.Wait())
	}
	return nil
}

// RunHotplug is that program's main function. It ends with the agent.
func RunHotplug() error {
	events, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_KOBJECT_UEVENT)
	if err == nil {
		err = unix.Bind(events, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1})
	}
	if err != nil {
		return fmt.Errorf("listen for devices: %w", err)
	}
	d, err := readDrivers(slog.Default(), os.Args[1])
	if err != nil {
		return err
	}
	d.Load("overlay")
	d.Probe()
	fmt.Println()
	for event := make([]byte, 8<<10); ; {
		size, err := unix.Read(events, event)
		if err != nil { // it has missed some
			clear(d.seen)
			d.Probe()
			continue
		}
		fields := strings.ReplaceAll(string(event[:size]), "\x00", "\n")
		if modalias := valueAfter(fields, "MODALIAS", "="); modalias != "" && strings.HasPrefix(fields, "add@") {
			d.loadFor(modalias)
		}
	}
}
