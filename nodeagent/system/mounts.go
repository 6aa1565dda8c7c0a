// Package system brings up a machine that has booted into the agent: mounts,
// drivers, network and clock. None of it runs on an ordinary Linux machine,
// except the inventory.
package system

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/u-root/u-root/pkg/mount"
	"golang.org/x/sys/unix"
)

// Mount gives the bare initramfs the kernel's file systems.
func Mount() error {
	// pivot_root refuses to leave the initramfs itself, so stand on a bind of it.
	if err := errors.Join(os.MkdirAll("/root", 0o755), unix.Mount("/", "/root", "", unix.MS_BIND, ""),
		unix.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.MkdirAll("/tmp", 0o755)); err != nil {
		return fmt.Errorf("move the root: %w", err)
	}
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"}, {"devpts", "/dev/pts"}, {"cgroup2", "/sys/fs/cgroup"}} {
		makeDir := func() error { return os.MkdirAll(m[1], 0o755) }
		if _, err := mount.Mount(m[0], m[1], m[0], "", unix.MS_NOSUID|unix.MS_NOEXEC, makeDir); err != nil {
			return err
		}
	}
	_ = unix.Mount("securityfs", "/sys/kernel/security", "securityfs", 0, "") // only to report lockdown
	// For the sake of huge pages the kernel keeps up to 100 MiB free, which jobs can
	// use better. This is still several times what it keeps without them.
	_ = os.WriteFile("/proc/sys/vm/min_free_kbytes", []byte("16384"), 0)
	// Each job's cgroup bounds its processes. A limit per user would let one
	// job starve its owner's others.
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 19}),
	)
}

// SetClock steps the kernel's clock. It never marks the time as synchronised,
// which would make the kernel write UTC over Windows's hardware clock.
func SetClock(now time.Time) error {
	return unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano())))
}

func readText(name string) string {
	content, _ := os.ReadFile(name)
	return strings.TrimSpace(strings.TrimRight(string(content), "\x00"))
}

// valueAfter finds the line "key<separator>value" in a file of /proc or /sys.
func valueAfter(content, key, separator string) string {
	for line := range strings.Lines(content) {
		if name, value, found := strings.Cut(line, separator); found && strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
