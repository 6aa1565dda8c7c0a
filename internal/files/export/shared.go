package export

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// appendOnce notes where an append will go, so that if this head loses power the next can see whether it did.
func (s *session) appendOnce(file *openFile, r *files.Request, data []byte) error {
	l := s.ledger
	attr, err := stat(file.File)
	if err != nil {
		return err
	}
	size := int64(attr.Size)
	if at := l.last.Begun; at != nil && l.last.Attempt == l.attempt && l.last.Serial == r.Serial && size != *at {
		return l.finishAppend(file, r.Path, *at, size, data)
	}
	if err := errors.Join(l.storeLast(lastReply{Attempt: l.attempt, Serial: r.Serial, Begun: &size}), l.file.Sync()); err != nil {
		return err
	}
	return l.append(file, r.Path, data)
}

// finishAppend fails if others have written since, and so it cannot tell.
func (l *ledger) finishAppend(file *openFile, name string, at, size int64, data []byte) error {
	readable, err := os.Open(procPath(file.File))
	if err != nil {
		return unix.EIO
	}
	defer readable.Close()
	written := make([]byte, max(0, min(size-at, int64(len(data)))))
	if _, err := readable.ReadAt(written, at); err != nil || len(written) == 0 || !bytes.HasPrefix(data, written) {
		return unix.EIO
	}
	if _, err := file.Seek(at+int64(len(written)), io.SeekStart); err != nil {
		return err
	}
	if e := l.current[file.inode]; name != "" && (e == nil || e.End <= at) {
		err = l.appended(file, name, len(written))
	}
	return errors.Join(err, l.append(file, name, data[len(written):]))
}

// mountSums caches sumOfMount, and is true for as long as a helper lives.
var mountSums sync.Map

// sumOfMount stands for a device such as NFS, which each head numbers in its own way.
func sumOfMount(minor uint32) uint64 {
	if sum, known := mountSums.Load(minor); known {
		return sum.(uint64) //nolint:forcetypeassert // the map holds nothing else
	}
	sum := uint64(minor)
	mounts, _ := procfs.GetMounts()
	for _, mount := range mounts {
		if mount.MajorMinorVer == fmt.Sprint("0:", minor) {
			hash := fnv.New64a()
			hash.Write([]byte(mount.MountPoint))
			sum = hash.Sum64() >> 43
			break
		}
	}
	mountSums.Store(minor, sum)
	return sum
}
