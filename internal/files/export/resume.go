package export

import (
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// untrueError says why the files cannot be as they were at a save.
type untrueError string

func (e untrueError) Error() string { return string(e) }

// undoing is the way back to one save.
type undoing struct {
	*session
	held, created []*noted
	born          map[files.Inode]*noted // the first fact of each created file
	tails         map[files.Inode]*noted
	asides        []string
}

// resume answers a Resume. It touches nothing unless all can be taken back.
func (s *session) resume(r *files.Request) error {
	if r.Mark == nil {
		return unix.EINVAL
	}
	if err := flock(s.ledger.appends, unix.LOCK_EX); err != nil {
		return err
	}
	defer flock(s.ledger.appends, unix.LOCK_UN) //nolint:errcheck // closing unlocks too
	u := &undoing{session: s, born: map[files.Inode]*noted{}, tails: map[files.Inode]*noted{}}
	err := u.read(r.Mark.Save)
	if err == nil {
		err = u.check()
	}
	if err == nil && !r.Mark.CheckOnly {
		err = u.undo()
	}
	if untrue, is := errors.AsType[untrueError](err); is {
		s.reply.Text = string(untrue)
		return unix.ESTALE
	} else if err != nil || r.Mark.CheckOnly {
		return err
	}
	if err := errors.Join(s.syncAll(false), s.forgetRecords(func(save job.SaveID) bool { return save != r.Mark.Save })); err != nil {
		return err
	}
	if err := s.beginRecord(r.Mark.Save, u.held); err != nil {
		return err
	}
	s.reply.Text = someOf(u.asides)
	return nil
}

// read joins the save's record to those of later saves that were never finished.
func (u *undoing) read(from job.SaveID) error {
	saves := u.records()
	first := slices.Index(saves, from)
	if first < 0 {
		return untrueError("the head could not keep track of its files after the save")
	}
	for _, save := range saves[first:] {
		facts, _, err := u.readRecord(save)
		if err != nil {
			return err
		}
		for _, n := range facts {
			switch earlier := u.tails[n.Inode]; {
			case n.Kind == spoilt: // the record ends here, whichever file it was
				return untrueError("it had overwritten, moved or deleted " + n.path + " since the save")
			case n.Kind == created:
				if u.created = append(u.created, n); u.born[n.Inode] == nil {
					u.born[n.Inode] = n
				} else if earlier != nil {
					earlier.path = n.path
				}
			case n.Kind != grown && n.Kind != appended:
				if save == from {
					u.held = append(u.held, n)
				}
			case earlier == nil:
				u.tails[n.Inode] = n
			default:
				earlier.End, earlier.Bytes, earlier.Now = n.End, earlier.Bytes+n.Bytes, n.Now
			}
		}
	}
	return nil
}

func (u *undoing) sortedTails() []*noted {
	return slices.SortedFunc(maps.Values(u.tails), func(a, b *noted) int { return int(a.offset - b.offset) })
}

func (u *undoing) check() error {
	changed := func(n *noted) error { return untrueError(n.path + " has changed since the save") }
	for _, n := range u.held {
		attr := u.attrOf(n.path)
		if attr == nil || !u.isSame(n, attr) {
			return changed(n)
		}
		size, time := int64(attr.Size), modified(attr)
		if tail := u.tails[attr.Inode]; tail != nil {
			size, time = tail.Start, tail.Was
		}
		if n.Kind == heldToAppend && size < n.Start || n.Kind == heldOpen && (size != n.Start || time != n.Was) {
			return changed(n)
		}
	}
	for _, n := range u.sortedTails() {
		attr := u.attrOf(n.path)
		intact := attr != nil && attr.Inode == n.Inode
		switch {
		case !intact && u.born[n.Inode] != nil: // it has been deleted again
			delete(u.tails, n.Inode)
		case !intact || int64(attr.Size) < n.Start:
			return changed(n)
		case n.End-n.Start != n.Bytes:
			return untrueError("others have written to " + n.path + " between its own writes")
		case int64(attr.Size) == n.Start && modified(attr) == n.Was: // an earlier try has cut it
			n.End = n.Start
		case time.Unix(0, modified(attr)).Before(u.view.PowerBack) && (n.Kind == grown || int64(attr.Size) <= n.End):
			n.End = int64(attr.Size) // the record and the file reached the disk at different times
		case int64(attr.Size) != n.End || modified(attr) != n.Now:
			return changed(n)
		}
	}
	return nil
}

// isNew is true of a directory that the job has made, and of a file in which all is the job's too.
func (u *undoing) isNew(attr *files.Attr) bool {
	born, size := u.born[attr.Inode], int64(attr.Size)
	if tail := u.tails[attr.Inode]; tail != nil {
		size = tail.Start
	}
	return born != nil && (isDir(attr) || size == born.Start)
}

// isSame allows for a private copy that was made of the head's file.
func (u *undoing) isSame(n *noted, attr *files.Attr) bool {
	return attr.Inode == n.Inode || u.zone(n.path) == private
}

func (u *undoing) undo() error {
	for _, n := range u.sortedTails() {
		if n.End == n.Start || u.isNew(&files.Attr{Inode: n.Inode}) {
			continue
		}
		at, err := u.find(n.path)
		if err == nil {
			err = u.keepAside(u.cutTail(at, n.Inode, n.Start, n.End, u.lostAttempt()))
		}
		if err != nil {
			return unlessPassing(err, "what it had added to "+n.path+" since the save cannot be taken back")
		}
		_ = at.at(func(dir int, name string) error { // only its owner can
			return unix.UtimesNanoAt(dir, name, []unix.Timespec{timeOrKeep(nil), unix.NsecToTimespec(n.Was)}, unix.AT_SYMLINK_NOFOLLOW)
		})
	}
	for _, n := range u.created {
		if at, err := u.find(n.path); err == nil {
			if err := u.setAsideNew(at); err != nil {
				return unlessPassing(err, "it had made "+n.path+" since the save, which cannot be taken back")
			}
		}
	}
	return nil
}

// unlessPassing keeps a state from being thrown away for a fault that can be mended.
func unlessPassing(err error, why string) error {
	if slices.Contains([]unix.Errno{unix.ENOSPC, unix.EDQUOT, unix.EIO, unix.EMFILE, unix.ENOMEM}, unix.Errno(errno(err))) {
		return err
	}
	return untrueError(why)
}

func (u *undoing) lostAttempt() int { return u.view.Attempt.Number - 1 }

func (u *undoing) keepAside(aside place, err error) error {
	if err == nil && aside.root == u.root {
		u.asides = append(u.asides, aside.path)
	}
	return err
}

// setAsideNew leaves a new directory where it is if others have put something into it.
func (u *undoing) setAsideNew(at place) error {
	if attr, err := at.stat(); err != nil || !u.isNew(attr) {
		return nil //nolint:nilerr // it has since been moved or deleted
	}
	if u.isAllNew(at) {
		aside := u.asideOf(at, u.lostAttempt())
		u.markDirty(&files.Request{Op: files.Unlink, Path: at.path})
		return u.keepAside(aside, at.renameTo(aside, unix.RENAME_NOREPLACE))
	}
	entries, err := at.list()
	for _, entry := range entries {
		err = errors.Join(err, u.setAsideNew(place{at.root, path.Join(at.path, entry.Name)}))
	}
	attr, _ := at.stat()
	if attr != nil {
		delete(u.born, attr.Inode)
	}
	return err
}

func (u *undoing) isAllNew(at place) bool {
	attr, err := at.stat()
	if err != nil || !u.isNew(attr) || !isDir(attr) {
		return err == nil && u.isNew(attr)
	}
	entries, err := at.list()
	return err == nil && !slices.ContainsFunc(entries, func(entry files.Entry) bool { return !u.isAllNew(place{at.root, path.Join(at.path, entry.Name)}) })
}
