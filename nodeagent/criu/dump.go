package criu

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	gocriu "github.com/checkpoint-restore/go-criu/v8"
	"github.com/checkpoint-restore/go-criu/v8/rpc"
	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/nodeagent/sandbox"
	"nightgrid/nodeagent/saved"
)

// seizePatience is in seconds, and only for stopping the processes.
const seizePatience = 30

func (d *driver) dump() error {
	mounts, err := mountsOf(d.Init)
	if err != nil {
		return err
	}
	uses, err := usesOf(d.Group)
	if err != nil {
		return err
	}
	if isConnected(uses) {
		return errors.New("it has a network connection open")
	}
	outside := &d.dumped.Outside
	outside.Mounts, d.locks = mounts.external, encodeLocks(d.Dump.Locks, uses, mounts.files)
	for i, pipe := range d.Dump.Pipes {
		outside.Descriptors[1+i] = fmt.Sprintf("pipe:[%d]", pipe)
	}
	held, known := map[string]files.Held{}, map[string]bool{}
	for _, u := range uses {
		key := fmt.Sprintf("file[%x:%x]", u.Mnt_id, u.Ino)
		switch device := unix.Mkdev(u.Dev_major, u.Dev_minor); {
		case u.pid == d.Init && u.Mode&unix.S_IFMT == unix.S_IFSOCK:
			outside.Descriptors[0] = u.path
		case device == mounts.files:
			err = u.hold(held)
		case u.Mode&unix.S_IFMT != unix.S_IFREG || known[key]:
		case u.path == sandbox.InitPath || device == mounts.image && !d.Dump.Unchanging || !mounts.own[u.Mnt_id] && (u.pid == d.Init || u.isOnFUSE()):
			known[key], err = true, d.keep(key, u)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", u.path, err)
		}
	}
	d.dumped.Held = slices.Collect(maps.Values(held))
	external := []string{strings.Replace(outside.Descriptors[0], "socket:", "unix", 1)}
	for i, dir := range outside.Mounts {
		external = append(external, fmt.Sprintf("mnt[%s]:%d", dir, i))
	}
	for _, kept := range outside.Kept {
		external = append(external, kept.Key)
	}
	return d.run((*gocriu.Criu).Dump, &rpc.CriuOpts{
		Pid: new(int32(d.Init)), LeaveRunning: new(true), FreezeCgroup: &d.Group, Timeout: new(uint32(seizePatience)),
		External: external, LinkRemap: new(true), // as for a semaphore in /dev/shm
		GhostLimit: new(uint32(math.MaxUint32)),
	})
}

// PostDump is called while the job is still in CRIU's hands.
func (d *driver) PostDump() error {
	if err := addLocks(d.locks); err != nil {
		return err
	}
	d.dumped.Took = time.Since(d.began)
	return d.ask(word{Dumped: &d.dumped})
}

// hold notes one of the head's files, and sends the head what was written to it through a mapping.
func (u use) hold(held map[string]files.Held) error {
	if u.Nlink == 0 || strings.HasSuffix(u.path, deleted) {
		// CRIU copies a file that has no name at all.
		if err := unix.Statx(unix.AT_FDCWD, u.link, unix.AT_STATX_FORCE_SYNC, unix.STATX_NLINK, &u.Statx_t); err != nil || u.Nlink == 0 {
			return err
		}
		return errors.New("it holds the file under a name that is gone")
	}
	how := files.Using
	if earlier, known := held[u.path]; u.Mode&unix.S_IFMT != unix.S_IFREG {
		how = files.Inside
	} else if u.flags&(unix.O_ACCMODE|unix.O_APPEND) == unix.O_WRONLY|unix.O_APPEND && (!known || earlier.Use == files.Appending) {
		how = files.Appending
	}
	if held[u.path] = (files.Held{Path: u.path, Inode: u.Ino, Use: how}); u.fd >= 0 || u.flags&unix.O_ACCMODE == unix.O_RDONLY {
		return nil
	}
	file, err := os.Open(u.link)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// keep has CRIU leave a system file to us, and copies it unless an earlier save has.
func (d *driver) keep(key string, u use) error {
	kept := Kept{Key: key, Path: strings.TrimSuffix(u.path, deleted)}
	source, err := os.Open(u.link)
	if err != nil {
		return err
	}
	defer source.Close()
	if kept.Name, err = nameOfCopy(kept.Path, source); err != nil {
		return err
	}
	d.dumped.Outside.Kept = append(d.dumped.Outside.Kept, kept)
	if slices.Contains(d.Dump.Copied, kept.Name) {
		return nil
	}
	d.Dump.Copied = append(d.Dump.Copied, kept.Name)
	copied, err := os.OpenFile(path.Join(stateDir, kept.Name), os.O_WRONLY|os.O_CREATE, os.FileMode(u.Mode)&os.ModePerm)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{copied}, io.NewSectionReader(source, 0, int64(u.Size)), make([]byte, 128<<10))
	return errors.Join(err, copied.Close())
}

// nameOfCopy is the same for one version of a file on every node.
func nameOfCopy(name string, file *os.File) (string, error) {
	if strings.HasPrefix(name, "/"+saved.KeptPrefix) {
		return name[1:], nil // it is a copy
	}
	var st unix.Stat_t
	version, err := sha256.New(), unix.Fstat(int(file.Fd()), &st)
	if name == sandbox.InitPath {
		_, err = io.Copy(version, io.NewSectionReader(file, 0, st.Size)) // in an initramfs it has no times
	} else {
		fmt.Fprint(version, st.Ino, st.Size, st.Mtim, st.Ctim)
	}
	return fmt.Sprintf("%s%x-%.100s", saved.KeptPrefix, version.Sum(nil)[:12], path.Base(name)), err
}

// MissedAnExit is true of a dump that may well work next time: a process that was ending does not freeze, and vanishes under CRIU.
func MissedAnExit(err error) bool {
	_, own := errors.AsType[Error](err)
	return own && strings.Contains(err.Error(), "No such ")
}
