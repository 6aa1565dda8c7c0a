package desk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/sandbox"
)

// RunInit builds the root and becomes systemd, or says on descriptor 3 why not.
func RunInit() error {
	if os.Getpid() != 1 {
		return errors.New("only the agent starts a desktop")
	}
	runtime.LockOSThread() // capabilities are a thread's
	control, err := wire.Conn(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	layout, _, err := wire.Receive[Layout](control)
	if err == nil {
		err = enterRoot(layout.Image)
	}
	if err == nil {
		err = errors.Join(furnish(layout), renounce())
	}
	if err == nil {
		err = fmt.Errorf("start systemd: %w", unix.Exec("/usr/lib/systemd/systemd", []string{"/sbin/init", "--show-status=no"}, []string{"container=nightgrid"}))
	}
	_, err = io.WriteString(control, err.Error())
	return err
}

func enterRoot(image string) error {
	const ram = sandbox.WorkDir + "/desk"
	const root = ram + "/root"
	unix.Umask(0o022)
	if err := errors.Join(os.MkdirAll(ram, 0o700), unix.Mount("tmpfs", ram, "tmpfs", 0, "size=33%"),
		os.Mkdir(ram+"/changes", 0o755), os.Mkdir(ram+"/work", 0o700), os.Mkdir(root, 0o755),
		unix.Mount("overlay", root, "overlay", 0, "lowerdir="+image+",upperdir="+ram+"/changes,workdir="+ram+"/work")); err != nil {
		return fmt.Errorf("lay RAM over the image: %w", err)
	}
	mount := func(source, dir, kind string, flags uintptr) error {
		return errors.Join(os.MkdirAll(root+dir, 0o755), unix.Mount(source, root+dir, kind, flags, ""))
	}
	bind := func(source, file string) error {
		return errors.Join(os.WriteFile(root+file, nil, 0o600), unix.Mount(source, root+file, "", unix.MS_BIND, ""))
	}
	if err := errors.Join(
		mount("proc", "/proc", "proc", 0), mount("sysfs", "/sys", "sysfs", 0), mount("/dev", "/dev", "", unix.MS_BIND),
		// The kernel's settings stay the agent's.
		mount(root+"/proc/sys", "/proc/sys", "", unix.MS_BIND), mount("", "/proc/sys", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY),
		os.MkdirAll(root+files.NodeEtc, 0o755), bind(sandbox.ProgramPath, link.HookPath), bind(outerSocket, innerSocket),
	); err != nil {
		return fmt.Errorf("build the desktop's root: %w", err)
	}
	return errors.Join(unix.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

func furnish(layout Layout) error {
	err := unix.Sethostname([]byte(layout.Hostname))
	vacate := func(name string) error { return errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.RemoveAll(name)) }
	for name, content := range layout.Etc {
		err = errors.Join(err, os.WriteFile(path.Join(files.NodeEtc, name), []byte(content), 0o644))
	}
	for name, content := range layout.Files {
		err = errors.Join(err, vacate(name), os.WriteFile(name, []byte(content), 0o644))
	}
	for name, target := range layout.Links {
		err = errors.Join(err, vacate(name), os.Symlink(target, name))
	}
	return err
}

// renounce keeps even the desktop's root from writing the hardware clock, or loading a disk's driver.
func renounce() error {
	return errors.Join(unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_TIME, 0, 0, 0), unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_MODULE, 0, 0, 0))
}
