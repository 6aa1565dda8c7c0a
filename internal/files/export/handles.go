package export

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// maxHandles keeps one job from using up the descriptors of its owner's others.
const maxHandles = 16384

type openFile struct {
	*os.File
	inode    files.Inode
	private  bool
	writable bool
}

func (s *session) open(r *files.Request) error {
	if len(s.handles) >= maxHandles {
		return unix.EMFILE
	}
	file, attr, private, err := s.openTarget(r)
	switch {
	case errors.Is(err, unix.ENOENT) && r.Inode != (files.Inode{}):
		return unix.ESTALE // so that O_CREAT gets its turn
	case err != nil:
		return err
	case s.stale(r, attr):
		file.Close()
		return unix.ESTALE
	}
	s.release(r.Handle)
	s.handles[r.Handle] = &openFile{File: file, inode: attr.Inode, private: private, writable: r.Modifies()}
	s.reply.Attr = attr
	if r.Flags&unix.O_TRUNC != 0 {
		return s.ledger.truncated(attr.Inode)
	}
	return nil
}

func (s *session) openTarget(r *files.Request) (file *os.File, attr *files.Attr, private bool, err error) {
	// A file that has lost its name can still be opened through /proc, as CRIU does.
	if r.Path == "" {
		if twin := s.openByInode(r, true); twin != nil {
			if file, err = os.OpenFile(procPath(twin.File), int(r.Flags&files.OpenFlags), 0); err == nil {
				attr, err = stat(file)
			}
			return file, attr, twin.private, err
		}
	}
	locate := s.find
	if r.Modifies() {
		locate = s.findToChange
	}
	at, err := locate(r.Path)
	if err == nil {
		file, attr, err = at.openRegular(int(r.Flags&files.OpenFlags), r.Mode&plainModes)
	}
	return file, attr, at.root == s.scratch, err
}

// handle finds an open file, and opens it again if an earlier stream held it.
func (s *session) handle(r *files.Request) (*openFile, error) {
	if file := s.handles[r.Handle]; file != nil {
		return file, nil
	}
	again := *r
	again.Op, again.Flags = files.Open, r.Flags&(unix.O_ACCMODE|unix.O_APPEND)
	err := s.reopen(&again)
	return s.handles[r.Handle], err
}

func (s *session) reopen(r *files.Request) error {
	if err := s.open(r); !errors.Is(err, unix.EACCES) || !r.Modifies() {
		return err
	}
	return s.reopenReadOnly(r)
}

// reopenReadOnly gets back a file that was opened for writing although its mode
// forbids that, as git does with each object. Only its owner can lift the mode.
func (s *session) reopenReadOnly(r *files.Request) error {
	return s.withTarget(r, s.findToChange, func(file *os.File) error {
		attr, err := stat(file)
		if err != nil || unix.Chmod(procPath(file), attr.Mode|0o600) != nil {
			return unix.EACCES
		}
		return errors.Join(s.open(r), unix.Chmod(procPath(file), attr.Mode))
	})
}

// openByInode looks through all handles only for a file that has lost its name.
func (s *session) openByInode(r *files.Request, nameless bool) *openFile {
	usable := func(file *openFile) bool {
		// The head's own copy of a private file must never be changed.
		return file.inode == r.Inode && (!r.Modifies() || file.writable || s.zone(r.Path) == shared)
	}
	if file := s.handles[r.Handle]; file != nil && (file.writable || usable(file)) {
		return file
	}
	if nameless {
		for _, file := range s.handles {
			if usable(file) {
				return file
			}
		}
	}
	return nil
}

func (s *session) release(handle files.Handle) {
	file := s.handles[handle]
	if file == nil {
		return
	}
	for key, lock := range s.locks {
		if lock.through == handle {
			lock.Close()
			delete(s.locks, key)
		}
	}
	if err := file.Close(); file.writable && s.lost == nil {
		s.lost = err
	}
	delete(s.handles, handle)
}

func (s *session) write(r *files.Request, data []byte) error {
	file, err := s.handle(r)
	if err != nil {
		return err
	}
	if file.private {
		if err := s.spendPrivate(int64(len(data))); err != nil {
			return err
		}
	}
	switch {
	case r.Flags&unix.O_APPEND == 0:
		_, err = file.WriteAt(data, r.Offset)
	case file.private:
		_, err = file.Write(data)
	case s.view.Shared:
		err = s.appendOnce(file, r, data)
	default:
		err = s.ledger.append(file, r.Path, data)
	}
	if err == nil && s.view.Shared {
		err = file.Sync() // the next head does not have this one's page cache
	}
	return err
}

func (s *session) allocate(r *files.Request) error {
	file, err := s.handle(r)
	if err != nil {
		return err
	}
	if r.Set == nil || r.Set.Size == nil {
		return unix.EINVAL
	}
	if file.private {
		if err := s.spendPrivate(int64(*r.Set.Size)); err != nil {
			return err
		}
	}
	return unix.Fallocate(descriptor(file.File), r.Mode, r.Offset, int64(*r.Set.Size))
}
