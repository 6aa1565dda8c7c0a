package export

import (
	"errors"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// place is a path beneath an open directory.
type place struct {
	root *os.File
	path string
}

func (p place) open(flags int, mode uint32) (*os.File, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NOFOLLOW), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH}
	if flags&unix.O_CREAT != 0 {
		how.Mode = uint64(mode)
	}
	fd, err := unix.Openat2(descriptor(p.root), "./"+strings.TrimPrefix(p.path, "/"), &how)
	if errors.Is(err, unix.ELOOP) {
		// The node took this for a directory or a file. Have it look again.
		err = unix.ESTALE
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), p.path), nil
}

// openRegular never blocks on a pipe or reaches a device.
func (p place) openRegular(flags int, mode uint32) (*os.File, *files.Attr, error) {
	if attr, err := p.stat(); err == nil && attr.Mode&unix.S_IFMT != unix.S_IFREG && flags&unix.O_EXCL == 0 {
		return nil, nil, unix.ESTALE
	}
	file, err := p.open(flags|unix.O_NONBLOCK|unix.O_NOCTTY, mode)
	if err != nil {
		return nil, nil, err
	}
	attr, err := stat(file)
	if err == nil && attr.Mode&unix.S_IFMT != unix.S_IFREG {
		err = unix.ESTALE
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, attr, nil
}

func (p place) stat() (*files.Attr, error) {
	file, err := p.open(unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return stat(file)
}

func (p place) exists() bool {
	_, err := p.stat()
	return err == nil
}

func (p place) parent() place { return place{p.root, path.Dir(p.path)} }

// at calls one of the *at system calls on the place.
func (p place) at(call func(dir int, name string) error) error {
	dir, err := p.parent().open(unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return call(descriptor(dir), path.Base(p.path))
}

func (p place) renameTo(to place, flags uint32) error {
	return p.at(func(fromDir int, fromName string) error {
		return to.at(func(toDir int, toName string) error {
			return unix.Renameat2(fromDir, fromName, toDir, toName, uint(flags))
		})
	})
}

func (p place) remove(flags int) error {
	return p.at(func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
}

func (p place) mkdirAll() error {
	if p.exists() {
		return nil
	}
	if err := p.parent().mkdirAll(); err != nil {
		return err
	}
	err := p.at(func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func (p place) readlink() (target string, err error) {
	err = p.at(func(dir int, name string) error {
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, buffer)
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

func descriptor(file *os.File) int { return int(file.Fd()) }

// procPath names an open file, for the calls that take no O_PATH descriptor.
func procPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(descriptor(file)) }

func stat(file *os.File) (*files.Attr, error) {
	defer runtime.KeepAlive(file)
	var st unix.Statx_t
	before := time.Now()
	if err := unix.Statx(descriptor(file), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); err != nil {
		return nil, err
	}
	stamp := func(t unix.StatxTimestamp) files.Time { return files.Time{Sec: t.Sec, Nsec: int64(t.Nsec)} }
	return &files.Attr{
		Inode: files.Inode{Number: inodeNumber(st.Ino, st.Dev_major, st.Dev_minor), Birth: uint64(st.Btime.Sec)*1e9 + uint64(st.Btime.Nsec)},
		Mode:  uint32(st.Mode), Links: st.Nlink, UID: st.Uid, GID: st.Gid, Size: st.Size, Blocks: st.Blocks,
		Atime: stamp(st.Atime), Mtime: stamp(st.Mtime), Ctime: stamp(st.Ctime), Settled: settled(st.Ctime, before),
	}, nil
}

// settled allows for Linux's tick, and for file systems that count whole seconds.
func settled(changed unix.StatxTimestamp, now time.Time) bool {
	tick := 20 * time.Millisecond
	if changed.Nsec == 0 {
		tick = 2 * time.Second
	}
	return now.Sub(time.Unix(changed.Sec, int64(changed.Nsec))) > tick
}

// inodeNumber mixes in the head's device, since on the node all is one device.
func inodeNumber(inode uint64, major, minor uint32) uint64 {
	if major == 0 {
		return inode ^ sumOfMount(minor)<<42
	}
	return inode ^ uint64(major)<<54 ^ uint64(minor)<<42
}

func isDir(attr *files.Attr) bool { return attr.Mode&unix.S_IFMT == unix.S_IFDIR }

func errno(err error) uint32 {
	if err == nil {
		return 0
	}
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		return uint32(number)
	}
	return uint32(unix.EIO)
}
