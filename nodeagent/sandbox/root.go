package sandbox

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// InitPath is where the init's program appears in the sandbox.
const InitPath = "/.nightgrid/init"

const inert = unix.MS_NOSUID | unix.MS_NODEV

// graft is a piece of a FUSE mount on its way to the same path in the new root.
type graft struct {
	path  string
	fd    int
	isDir bool
}

// buildRoot replaces the process's root. Paths that come from the user are
// used only to cut grafts, with symbolic links off, or after the old root is
// gone: no link can lead them to the node's own files.
func buildRoot(layout *Layout, jobFiles *os.File) error {
	if err := unix.MoveMount(int(jobFiles.Fd()), "", unix.AT_FDCWD, filesRoot, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("attach the job's files: %w", err)
	}
	trees, err := cutAll(layout.Image, layout.Trees)
	if err != nil {
		return err
	}
	exports, err := cutExports(layout)
	if err != nil {
		return err
	}
	if err := errors.Join(enterEmptyRoot(), mountSystem(layout), makeDevices()); err != nil {
		return fmt.Errorf("build the sandbox: %w", err)
	}
	for _, link := range layout.Links {
		// A link is a convenience. One that collides with anything gives way.
		if os.MkdirAll(path.Dir(link.Path), 0o755) == nil && !files.AboveAny(link.Path, layout.Exports) && !files.AboveAny(link.Path, layout.Trees) {
			_ = os.Symlink(link.Target, link.Path)
		}
	}
	for _, g := range append(trees, exports...) {
		if err := g.attach(); err != nil {
			return fmt.Errorf("show %s in the sandbox: %w", g.path, err)
		}
	}
	return errors.Join(
		extend("passwd", layout.Owner.Passwd), extend("group", layout.Owner.Group),
		unix.Mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID, ""),
	)
}

func cutAll(root string, paths []string) (grafts []graft, err error) {
	for _, name := range paths {
		g, err := cut(unix.AT_FDCWD, path.Join(root, path.Join("/", name)), name)
		if err != nil {
			return nil, err
		}
		grafts = append(grafts, g)
	}
	return grafts, nil
}

// cutExports takes from each share what lies in it, and the rest from the head.
func cutExports(layout *Layout) ([]graft, error) {
	var shared []graft
	heads := slices.Clone(layout.Exports)
	for _, share := range layout.Shares {
		dir, err := unix.Open(share.Dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		defer unix.Close(dir)
		heads = slices.DeleteFunc(heads, func(name string) bool { return files.Within(name, share.Path) })
		for _, name := range layout.Exports {
			if files.Within(share.Path, name) {
				name = share.Path
			} else if !files.Within(name, share.Path) {
				continue
			}
			g, err := asOwner(layout, func() (graft, error) { return cut(dir, "."+strings.TrimPrefix(name, share.Path), name) })
			if shared = append(shared, g); err != nil {
				return nil, err
			}
		}
	}
	grafts, err := cutAll(filesRoot, heads)
	return append(grafts, shared...), err
}

func cut(dir int, source, name string) (graft, error) {
	g := graft{path: name}
	fd, err := unix.Openat2(dir, source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		var st unix.Statx_t
		if err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st); err == nil {
			g.isDir = st.Mode&unix.S_IFMT == unix.S_IFDIR
			g.fd, err = unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
		}
		unix.Close(fd)
	}
	if err != nil {
		return g, fmt.Errorf("reach %s: %w", name, err)
	}
	return g, nil
}

func (g graft) attach() error {
	defer unix.Close(g.fd)
	if err := mountPoint(g.path, g.isDir); err != nil {
		return err
	}
	return unix.MoveMount(g.fd, "", unix.AT_FDCWD, g.path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func mountPoint(name string, isDir bool) error {
	if isDir {
		return os.MkdirAll(name, 0o755)
	}
	if _, err := os.Stat(name); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.WriteFile(name, nil, 0o600))
}

func enterEmptyRoot() error {
	if err := unix.Mount("tmpfs", newRoot, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	return errors.Join(
		mountPoint(newRoot+InitPath, false), unix.Mount(ProgramPath, newRoot+InitPath, "", unix.MS_MOVE, ""),
		unix.Chdir(newRoot), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"),
	)
}

func mountNew(kind, dir string, flags uintptr, options string) error {
	return errors.Join(os.MkdirAll(dir, 0o755), unix.Mount(kind, dir, kind, flags, options))
}

func mountSystem(layout *Layout) error {
	err := errors.Join(
		unix.Sethostname([]byte(layout.Hostname)),
		mountNew("proc", "/proc", inert|unix.MS_NOEXEC, ""),
		mountNew("sysfs", "/sys", inert|unix.MS_NOEXEC|unix.MS_RDONLY, ""),
		mountNew("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,max=64"),
		os.Mkdir("/run", 0o755), os.Mkdir(files.NodeEtc, 0o755),
	)
	if layout.Owner.UID == 0 {
		// These ask only for uid 0, not for a capability.
		for _, name := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/acpi"} {
			if unix.Mount(name, name, "", unix.MS_BIND, "") == nil {
				err = errors.Join(err, unix.Mount("", name, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|inert, ""))
			}
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(layout.Scratch)) {
		err = errors.Join(err, mountNew("tmpfs", dir, inert, fmt.Sprintf("mode=1777,size=%d", layout.Scratch[dir])))
	}
	for name, content := range layout.Etc {
		err = errors.Join(err, writeEtc(name, content))
	}
	return err
}

func writeEtc(name, content string) error {
	return os.WriteFile(path.Join(files.NodeEtc, name), []byte(content), 0o644)
}

func makeDevices() (err error) {
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		err = errors.Join(err, unix.Mknod("/dev/"+name, unix.S_IFCHR|0o666, int(number)))
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx",
	} {
		err = errors.Join(err, os.Symlink(target, "/dev/"+name))
	}
	return err
}

// extend lays a copy with further lines over one of the image's files in /etc.
func extend(name, lines string) error {
	if lines == "" {
		return nil
	}
	file, err := os.Open("/etc/" + name)
	if err != nil {
		return err
	}
	defer file.Close()
	// The init is outside the job's limits, and an image can hold anything.
	content, err := io.ReadAll(io.LimitReader(file, 8<<20))
	// In front, since an image may give the number to someone else.
	return errors.Join(err, writeEtc(name, lines+string(content)),
		unix.Mount(path.Join(files.NodeEtc, name), "/etc/"+name, "", unix.MS_BIND, ""))
}
