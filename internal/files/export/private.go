package export

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/disk"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// What a job writes to home's dot entries goes to a tree of the attempt's own
// in the scratch directory, laid over the head's files. The kernel's overlay
// cannot do this: it has no way to share a directory's plain names and not its
// dot names.

// maxPrivate bounds what one attempt may write there.
const maxPrivate = 8 * quantity.GiB

// taskDir holds a task's ledger and its attempts' private trees.
func taskDir(a job.Attempt) string { return fmt.Sprintf("%d.%d", a.Job, a.Task) }

func (s *session) attemptPlace(name string) place {
	return place{s.scratch, fmt.Sprintf("%s/%d/%s", taskDir(s.view.Attempt), s.view.began(), name)}
}

func (s *session) privatePlace(name string) place {
	return s.attemptPlace("home" + strings.TrimPrefix(name, s.view.Home))
}

func (s *session) spendPrivate(size int64) error {
	if s.privateWritten += size; s.privateWritten > int64(maxPrivate) {
		return unix.EDQUOT
	}
	if !disk.HasRoom(s.scratch) {
		return unix.ENOSPC
	}
	return nil
}

// makePrivate readies the attempt's own place for name, with a copy of the
// head's file if that shows there.
func (s *session) makePrivate(name string) (place, error) {
	s.reply.Private = dotEntry(s.view.Home, name)
	own, head := s.privatePlace(name), place{s.root, name}
	if own.exists() {
		return own, nil
	}
	const entryCost = 4096
	if err := errors.Join(s.spendPrivate(entryCost), own.parent().mkdirAll()); err != nil {
		return own, err
	}
	attr, err := head.stat()
	if err != nil || !s.showsThrough(name) {
		return own, nil //nolint:nilerr // nothing to copy: the name is new
	}
	if err := s.spendPrivate(int64(attr.Size)); err != nil {
		return own, err
	}
	return own, copyFile(head, own, attr)
}

// copyFile copies one file, link or empty directory to a new name.
func copyFile(from, to place, attr *files.Attr) error {
	switch attr.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return to.mkdirAll()
	case unix.S_IFLNK:
		target, err := from.readlink()
		if err != nil {
			return err
		}
		return to.at(func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
	}
	source, _, err := from.openRegular(unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	return writeNew(to, source, attr)
}

// writeNew makes a file with the mode and times of attr, whole or not at all.
func writeNew(at place, content io.Reader, attr *files.Attr) error {
	file, err := at.open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, attr.Mode&plainModes)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	times := []unix.Timespec{timeOrKeep(&attr.Atime), timeOrKeep(&attr.Mtime)}
	if err = errors.Join(err, unix.UtimesNano(procPath(file), times), file.Close()); err != nil {
		return errors.Join(err, at.remove(0))
	}
	return nil
}

func (s *session) removePrivate(name string, flags int) error {
	if _, err := s.find(name); err != nil {
		return err
	}
	if entries, _ := s.list(name); len(entries) > 0 {
		return unix.ENOTEMPTY
	}
	if err := s.privatePlace(name).remove(flags); err != nil && !gone(err) {
		return err
	}
	return s.hideHeads(name)
}

func (s *session) renamePrivate(from, to string, flags uint32) error {
	if flags&unix.RENAME_EXCHANGE != 0 {
		return unix.EINVAL
	}
	attr, err := s.stat(&files.Request{Path: from})
	if err != nil {
		return err
	}
	leaves := s.zone(to) != private
	if isDir(attr) && (leaves || s.headShows(from) || s.headShows(to)) {
		return unix.EXDEV // mv copies the tree instead
	}
	source, err := s.makePrivate(from)
	if err != nil {
		return err
	}
	target, err := s.findToChange(to)
	if err != nil {
		return err
	}
	if leaves {
		// Programs write to a dot name first and rename it when it is whole.
		staged := place{s.root, path.Join(path.Dir(to), fmt.Sprintf(".nightgrid-%v.%d", s.view.Attempt, s.view.Part))}
		if err := copyFile(source, staged, attr); err != nil {
			return err
		}
		if err := staged.renameTo(target, flags); err != nil {
			return errors.Join(err, staged.remove(0))
		}
		err = source.remove(0)
	} else {
		err = source.renameTo(target, flags)
	}
	if err != nil {
		return err
	}
	return s.hideHeads(from)
}

func (s *session) headShows(name string) bool {
	return s.showsThrough(name) && place{s.root, name}.exists()
}

// hideHeads makes the head's file at name look deleted, also to later streams.
func (s *session) hideHeads(name string) error {
	if !s.headShows(name) {
		return nil
	}
	s.reply.Private = dotEntry(s.view.Home, name)
	list := s.attemptPlace("removed")
	if err := list.parent().mkdirAll(); err != nil {
		return err
	}
	file, err := list.open(unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	s.removed.add(name)
	_, err = file.WriteString(name + "\x00")
	return errors.Join(err, file.Close())
}

func (s *session) loadRemoved() {
	list, _ := os.ReadFile(path.Join(procPath(s.scratch), s.attemptPlace("removed").path))
	for name := range strings.FieldsFuncSeq(string(list), func(r rune) bool { return r == 0 }) {
		s.removed.add(name)
	}
}

// treeSet holds paths, each with all that lies beneath it.
type treeSet map[string]struct{}

func (t treeSet) add(name string) { t[name] = struct{}{} }

func (t treeSet) holds(name string) bool {
	for ; len(t) > 0 && len(name) > 1; name = path.Dir(name) {
		if _, found := t[name]; found {
			return true
		}
	}
	return false
}
