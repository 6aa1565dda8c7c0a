package export

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// plainModes leaves out set-id bits, so that a node cannot plant a program on
// the head that runs as the job's owner. A directory keeps them.
const plainModes = 0o1777

// modify answers the requests that change files.
func (s *session) modify(r *files.Request, data []byte) error {
	s.markDirty(r)
	switch r.Op {
	case files.Open:
		if r.Reclaim {
			return s.reopen(r)
		}
		return s.open(r)
	case files.Write:
		return s.write(r, data)
	case files.Allocate:
		return s.allocate(r)
	case files.SetAttr:
		return s.withTarget(r, s.findToChange, func(file *os.File) error { return s.setAttr(file, r.Set) })
	case files.Mkdir:
		return s.create(r.Path, func(dir int, name string) error { return unix.Mkdirat(dir, name, r.Mode&0o7777) })
	case files.Mknod:
		if kind := r.Mode & unix.S_IFMT; kind == unix.S_IFBLK || kind == unix.S_IFCHR {
			return unix.EPERM
		}
		return s.create(r.Path, func(dir int, name string) error {
			return unix.Mknodat(dir, name, r.Mode&(unix.S_IFMT|plainModes), 0)
		})
	case files.Symlink:
		return s.create(r.Path, func(dir int, name string) error { return unix.Symlinkat(r.Target, dir, name) })
	case files.Link:
		return s.link(r.Target, r.Path)
	case files.Unlink:
		return s.remove(r.Path, 0)
	case files.Rmdir:
		return s.remove(r.Path, unix.AT_REMOVEDIR)
	case files.Rename:
		return s.rename(r.Path, r.Target, r.Flags)
	case files.RollBack:
		return s.rollBack()
	case files.Mark:
		return s.mark(r)
	case files.Resume:
		return s.resume(r)
	default:
		return unix.ENOSYS
	}
}

// findToChange gives the place to create or change name at.
func (s *session) findToChange(name string) (place, error) {
	switch zone := s.zone(name); {
	case zone == shared:
		return place{s.root, name}, nil
	case zone == private:
		return s.makePrivate(name)
	case name == "":
		return place{}, unix.ESTALE
	}
	return place{}, unix.EACCES
}

func (s *session) create(name string, call func(dir int, name string) error) error {
	at, err := s.findToChange(name)
	if err != nil {
		return err
	}
	if err := at.at(call); err != nil {
		return err
	}
	s.reply.Attr, err = at.stat()
	return err
}

func (s *session) link(existing, name string) error {
	if s.zone(existing) != s.zone(name) {
		return unix.EXDEV
	}
	from, err := s.findToChange(existing)
	if err != nil {
		return err
	}
	return from.at(func(fromDir int, fromName string) error {
		return s.create(name, func(dir int, name string) error { return unix.Linkat(fromDir, fromName, dir, name, 0) })
	})
}

func (s *session) remove(name string, flags int) error {
	if s.zone(name) == private {
		return s.removePrivate(name, flags)
	}
	at, err := s.findToChange(name)
	if err != nil {
		return err
	}
	return at.remove(flags)
}

func (s *session) rename(from, to string, flags uint32) error {
	switch {
	case flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0:
		return unix.EINVAL
	case s.pinned(from) || s.pinned(to):
		return unix.EBUSY
	case s.zone(from) == private:
		return s.renamePrivate(from, to, flags)
	case s.zone(from) != shared || s.zone(to) != shared:
		// In a private place the owner's file would end with the job. EXDEV
		// would have mv copy it there and delete it all the same.
		return unix.EPERM
	}
	return place{s.root, from}.renameTo(place{s.root, to}, flags)
}

func (s *session) setAttr(file *os.File, set *files.Changes) error {
	attr, err := stat(file)
	if err != nil {
		return err
	}
	if set == nil {
		return unix.EINVAL
	}
	if attr.Mode&unix.S_IFMT == unix.S_IFLNK && (set.Mode != nil || set.Size != nil) {
		return unix.EOPNOTSUPP
	}
	if set.UID != nil || set.GID != nil {
		if err := unix.Fchownat(descriptor(file), "", idOrKeep(set.UID), idOrKeep(set.GID), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	if set.Mode != nil {
		mode := *set.Mode & plainModes
		if isDir(attr) {
			mode = *set.Mode & 0o7777
		}
		if err := unix.Chmod(procPath(file), mode); err != nil {
			return err
		}
	}
	if set.Size != nil {
		if err := s.truncate(file, attr.Inode, int64(*set.Size)); err != nil {
			return err
		}
	}
	if set.Atime != nil || set.Mtime != nil {
		times := []unix.Timespec{timeOrKeep(set.Atime), timeOrKeep(set.Mtime)}
		if err := unix.UtimesNanoAt(descriptor(file), "", times, unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	s.reply.Attr, err = stat(file)
	return err
}

func (s *session) truncate(file *os.File, inode files.Inode, size int64) error {
	// A file that is open for writing may be cut whatever its mode says now.
	if unix.Ftruncate(descriptor(file), size) != nil {
		if err := unix.Truncate(procPath(file), size); err != nil {
			return err
		}
	}
	return s.ledger.truncated(inode)
}

func idOrKeep(id *uint32) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

func timeOrKeep(t *files.Time) unix.Timespec {
	if t == nil {
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	}
	return unix.Timespec{Sec: t.Sec, Nsec: t.Nsec}
}

// maxDirty is where syncing whole file systems becomes cheaper than syncing files.
const maxDirty = 64

func (s *session) markDirty(r *files.Request) {
	if s.dirty == nil {
		return
	}
	names := []string{r.Path}
	if r.Op != files.Write && r.Op != files.SetAttr && r.Op != files.Allocate {
		names = append(names, path.Dir(r.Path))
	}
	if r.Op == files.Rename {
		names = append(names, r.Target, path.Dir(r.Target))
		for name := range s.dirty {
			if rest, found := cutDir(name, r.Path); found {
				names = append(names, r.Target+rest)
			}
		}
	}
	for _, name := range names {
		if s.zone(name) == shared {
			s.dirty[name] = struct{}{}
		}
	}
	if len(s.dirty) > maxDirty {
		s.dirty = nil
	}
}

func cutDir(name, dir string) (rest string, found bool) {
	if dir == "" || !files.Within(name, dir) {
		return "", false
	}
	return name[len(dir):], true
}
