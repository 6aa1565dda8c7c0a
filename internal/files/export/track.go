package export

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// maxFacts bounds a record, and so the helper's memory.
const maxFacts = 1 << 20

// tracker adds to the record of the task's latest save.
type tracker struct {
	file    *os.File
	size    int64
	facts   int
	synced  time.Time
	created map[files.Inode]bool
	growing map[files.Inode]*noted
}

// track takes up the latest record, unless there is nothing more to say in it.
func (s *session) track() error {
	s.stopTracking()
	saves := s.records()
	if len(saves) == 0 {
		return nil
	}
	facts, size, err := s.readRecord(saves[len(saves)-1])
	if err != nil {
		return err
	}
	t := &tracker{size: size, created: map[files.Inode]bool{}, growing: map[files.Inode]*noted{}}
	for _, n := range facts {
		if t.index(n); n.Kind == spoilt {
			return nil
		}
	}
	if t.file, err = s.recordOf(saves[len(saves)-1]).open(unix.O_WRONLY, 0); err == nil {
		s.tracker = t
	}
	return err
}

func (s *session) stopTracking() {
	if s.tracker != nil {
		s.tracker.file.Close()
		s.tracker = nil
	}
}

func (t *tracker) index(n *noted) {
	if t.facts++; n.Kind == created {
		t.created[n.Inode] = true
	} else if n.Kind == grown || n.Kind == appended {
		t.growing[n.Inode] = n
	}
}

// note adds a fact. Those about older files are on disk before the change is made.
func (s *session) note(n *noted) {
	t := s.tracker
	n.offset, t.size = t.size, t.size+int64(len(n.encode()))
	t.index(n)
	if s.rewrite(n); t.facts > maxFacts {
		s.giveUpSaves()
	} else if s.tracker != nil && (n.Kind == appended || !t.created[n.Inode]) {
		s.syncRecord()
	}
}

func (s *session) rewrite(n *noted) {
	if _, err := s.tracker.file.WriteAt(n.encode(), n.offset); err != nil {
		s.giveUpSaves()
	}
}

func (s *session) syncRecord() {
	if s.tracker.synced = time.Now(); s.tracker.file.Sync() != nil {
		s.giveUpSaves()
	}
}

// giveUpSaves lets the job go on when its record cannot, as on a full disk.
func (s *session) giveUpSaves() {
	s.stopTracking()
	if err := s.forgetRecords(func(job.SaveID) bool { return true }); s.lost == nil {
		s.lost = err
	}
}

// spoil comes before a change that cannot be taken back, and does nothing if attr is nil or of a new file.
func (s *session) spoil(name string, attr *files.Attr) {
	if s.tracker != nil && attr != nil && !s.tracker.created[attr.Inode] {
		s.note(newFact(spoilt, name, attr))
		s.stopTracking()
	}
}

func (s *session) attrOf(name string) *files.Attr {
	attr, _ := s.stat(&files.Request{Path: name})
	return attr
}

// modifyAndTrack is modify for a task that may have to go back to its save.
func (s *session) modifyAndTrack(r *files.Request, data []byte) error {
	// The state has its own copy of a file that had lost its name.
	if s.tracker == nil || r.Path == "" {
		return s.modify(r, data)
	}
	newName := r.Path
	switch r.Op {
	case files.Write, files.Allocate, files.SetAttr:
		return s.growAndTrack(r, data)
	case files.Open:
		if old := s.attrOf(r.Path); old != nil && r.Flags&unix.O_TRUNC != 0 && r.Flags&unix.O_EXCL == 0 {
			return s.growAndTrack(r, data)
		} else if old != nil {
			newName = ""
		}
	case files.Link:
		s.spoil(r.Target, s.attrOf(r.Target))
	case files.Unlink, files.Rmdir:
		s.spoil(r.Path, s.attrOf(r.Path))
	case files.Rename:
		s.spoil(r.Target, s.attrOf(r.Target))
		s.spoil(r.Path, s.attrOf(r.Path))
		newName = r.Target
	}
	err := s.modify(r, data)
	if err == nil && newName != "" {
		s.noteCreated(newName)
	}
	if err == nil && r.Op == files.Rename && r.Flags&unix.RENAME_EXCHANGE != 0 {
		s.noteCreated(r.Path)
	}
	return err
}

func (s *session) noteCreated(name string) {
	if attr := s.attrOf(name); attr != nil && s.tracker != nil {
		s.note(newFact(created, name, attr))
	}
}

func (s *session) growAndTrack(r *files.Request, data []byte) error {
	look := func() (attr *files.Attr) {
		_ = s.withTarget(r, s.findToChange, func(file *os.File) (err error) { // the change itself then fails too
			attr, err = stat(file)
			return err
		})
		return attr
	}
	if r.Op == files.Write || r.Op == files.Allocate {
		if _, err := s.handle(r); err != nil {
			return err
		}
	}
	before, appends := look(), r.Op == files.Write && r.Flags&unix.O_APPEND != 0
	if before == nil || before.Mode&unix.S_IFMT != unix.S_IFREG {
		return s.modify(r, data)
	}
	n := s.tracker.growing[before.Inode]
	if n == nil {
		n = newFact(map[bool]factKind{false: grown, true: appended}[appends], r.Path, before)
		s.note(n)
	}
	if !appends && lowestChange(r, before) < n.Start {
		s.spoil(r.Path, before)
	}
	err := s.modify(r, data)
	if after := look(); after != nil && s.tracker != nil {
		more := int64(after.Size) - int64(before.Size)
		if appends && err == nil {
			more = int64(len(data)) // others may have appended in between
		}
		n.End, n.Bytes, n.Now = int64(after.Size), n.Bytes+more, modified(after)
		// After a power cut, appends can be told from those of others only as far as the record goes.
		if s.rewrite(n); appends && s.tracker != nil && time.Since(s.tracker.synced) > time.Second/2 {
			s.syncRecord()
		}
	}
	return err
}

// lowestChange is the first byte that a request could alter.
func lowestChange(r *files.Request, attr *files.Attr) int64 {
	switch {
	case r.Op == files.Write, r.Op == files.Allocate && r.Mode&^unix.FALLOC_FL_KEEP_SIZE != 0:
		return r.Offset
	case r.Op == files.SetAttr && r.Set != nil && r.Set.Size != nil:
		return int64(*r.Set.Size)
	case r.Op == files.Open:
		return 0
	}
	return int64(attr.Size)
}
