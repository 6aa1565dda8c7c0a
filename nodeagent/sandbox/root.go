package sandbox

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/step"
)

// InitPath is where the init's program appears in the sandbox.
const InitPath = step.Program

const queuesDir = "/dev/mqueue"

const inert = unix.MS_NOSUID | unix.MS_NODEV

// graft is a piece of a FUSE mount on its way to the same path in the new root.
type graft struct {
	path  string
	fd    int
	isDir bool
}

// givenDir holds the whole mounts while grafts are cut from them.
const givenDir = "/.nightgrid/given"

func givenAt(index int) string { return path.Join(givenDir, strconv.Itoa(index)) }

// beginRoot replaces the process's root by what every sandbox has, before any job is known.
func beginRoot() error {
	if err := errors.Join(enterEmptyRoot(), mountSystem(), makeDevices()); err != nil {
		return fmt.Errorf("build the sandbox: %w", err)
	}
	return nil
}

// finishRoot uses paths that come from the user only to cut grafts, with symbolic
// links off, or after the given mounts are gone: no link can lead further than a graft.
func finishRoot(layout *Layout, given []*os.File) error {
	for i, tree := range given {
		if err := errors.Join(os.Mkdir(givenAt(i), 0o700), unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, givenAt(i), unix.MOVE_MOUNT_F_EMPTY_PATH)); err != nil {
			return fmt.Errorf("attach the job's files: %w", err)
		}
	}
	trees, err := cutAll(givenAt(givenImage), layout.Trees)
	if err != nil {
		return err
	}
	exports, err := cutExports(layout)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Unmount(givenDir, unix.MNT_DETACH), os.Remove(givenDir), mountOwn(layout)); err != nil {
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
	for i, share := range layout.Shares {
		dir, err := unix.Open(givenAt(givenShares+i), unix.O_PATH|unix.O_CLOEXEC, 0)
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
	grafts, err := cutAll(givenAt(givenFiles), heads)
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

func mountSystem() error {
	return errors.Join(
		mountNew("proc", "/proc", inert|unix.MS_NOEXEC, ""),
		mountNew("sysfs", "/sys", inert|unix.MS_NOEXEC|unix.MS_RDONLY, ""),
		mountNew("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,max=64"),
		mountNew("mqueue", queuesDir, inert|unix.MS_NOEXEC, ""),
		mountNew("tmpfs", givenDir, inert, "mode=700"),
		os.Mkdir("/run", 0o755), os.Mkdir(files.NodeEtc, 0o755),
	)
}

func mountOwn(layout *Layout) error {
	err := unix.Sethostname([]byte(layout.Hostname))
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
