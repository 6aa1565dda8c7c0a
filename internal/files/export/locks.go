package export

import (
	"os"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// An fcntl lock belongs to a process, not to a descriptor. Each owner on the
// node therefore gets a description of its own here, which holds its locks.
type lockKey struct {
	inode files.Inode
	owner uint64
}

type ownerLock struct {
	*os.File
	through files.Handle
}

func (s *session) lock(r *files.Request) error {
	file, err := s.handle(r)
	if err != nil {
		return err
	}
	want := r.Lock
	if want == nil {
		return unix.EINVAL
	}
	if want.Flock {
		how := map[uint32]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[want.Type]
		return unix.Flock(descriptor(file.File), how|unix.LOCK_NB)
	}
	holder, err := s.lockHolder(file, r)
	if err != nil {
		return err
	}
	span := unix.Flock_t{Type: int16(want.Type), Start: int64(want.Start)}
	if want.End != files.LockToEnd {
		span.Len = int64(want.End - want.Start + 1)
	}
	if r.Op == files.SetLock {
		if err = unix.FcntlFlock(holder.Fd(), unix.F_OFD_SETLK, &span); err == nil && want.Type != unix.F_UNLCK {
			holder.through = r.Handle // an earlier one may be released late
		}
		return err
	}
	err = unix.FcntlFlock(holder.Fd(), unix.F_OFD_GETLK, &span)
	s.reply.Lock = &files.Lock{Type: uint32(span.Type), Start: uint64(span.Start), End: files.LockToEnd}
	if span.Len != 0 {
		s.reply.Lock.End = uint64(span.Start + span.Len - 1)
	}
	return err
}

func (s *session) lockHolder(file *openFile, r *files.Request) (*ownerLock, error) {
	key := lockKey{file.inode, r.Lock.Owner}
	if holder := s.locks[key]; holder != nil {
		return holder, nil
	}
	if len(s.locks) >= maxHandles {
		return nil, unix.ENOLCK
	}
	// The owner may go on to ask for a write lock through another handle.
	own, err := os.OpenFile(procPath(file.File), os.O_RDWR, 0)
	if err != nil {
		if own, err = os.OpenFile(procPath(file.File), int(r.Flags&unix.O_ACCMODE), 0); err != nil {
			return nil, err
		}
	}
	s.locks[key] = &ownerLock{own, r.Handle}
	return s.locks[key], nil
}
