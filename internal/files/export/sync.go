package export

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

func (s *session) fsync(r *files.Request) error {
	if r.Handle != 0 {
		file, err := s.handle(r)
		if err != nil {
			return err
		}
		if s.tracker != nil {
			s.syncRecord()
		}
		return file.Sync()
	}
	at, err := s.find(r.Path)
	if err != nil {
		return err
	}
	return syncPlace(at, (*os.File).Sync)
}

func syncPlace(at place, sync func(*os.File) error) error {
	attr, err := at.stat()
	if err != nil || !isDir(attr) && attr.Mode&unix.S_IFMT != unix.S_IFREG {
		return err // such a file is all in its directory
	}
	file, err := at.open(unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return sync(file)
}

// syncAll puts the attempt's changes on disk. If an earlier stream made some
// of them, this one cannot know which files they are in.
func (s *session) syncAll(resumed bool) error {
	untracked := resumed || s.dirty == nil
	for name := range s.dirty {
		switch err := syncPlace(place{s.root, name}, (*os.File).Sync); {
		case errors.Is(err, unix.EACCES):
			untracked = true
		case err != nil && !gone(err):
			return err
		}
	}
	if !untracked {
		return nil
	}
	// sync reaches file systems mounted beneath an export; syncfs reports errors.
	unix.Sync()
	for _, export := range s.view.Exports {
		err := syncPlace(place{s.root, export}, func(file *os.File) error { return unix.Syncfs(descriptor(file)) })
		if err != nil && !gone(err) && !errors.Is(err, unix.EACCES) {
			return err
		}
	}
	return nil
}

// syncOwn puts the task's ledger, records and private files on disk.
func (s *session) syncOwn() error {
	var walk func(at place) error
	walk = func(at place) error {
		entries, _ := at.list() // a plain file has none
		err := syncPlace(at, (*os.File).Sync)
		for _, entry := range entries {
			err = errors.Join(err, walk(place{at.root, path.Join(at.path, entry.Name)}))
		}
		if errors.Is(err, unix.EACCES) {
			return unix.Syncfs(descriptor(s.scratch))
		}
		return err
	}
	return errors.Join(walk(place{s.scratch, taskDir(s.view.Attempt)}), s.scratch.Sync())
}

func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ESTALE)
}
