package export

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// A saved state is true of the files as they were at its save. A record is the
// list of those that it held open, and then of all that the task has changed, up
// to its next save. Only tasks that have been saved pay for one.

type factKind int64

const (
	heldOpen      factKind = iota + 1
	heldToAppend           // so others may append too
	heldDirectory          // only its identity counts
	created
	grown    // by writes at or beyond Start, where it ended
	appended // likewise, with O_APPEND
	spoilt   // changed in a way that cannot be taken back
)

// fact is about one file. A file that has grown was at Start and Was, and its
// last write left it at End and Now.
type fact struct {
	Kind              factKind
	Inode             files.Inode
	Start, End, Bytes int64
	Was, Now          int64 // its time of modification, in nanoseconds
	PathSize          int64
}

type noted struct {
	fact
	path   string
	offset int64 // in its record
}

func modified(attr *files.Attr) int64 { return attr.Mtime.Sec*1e9 + attr.Mtime.Nsec }

func newFact(kind factKind, name string, attr *files.Attr) *noted {
	size := int64(attr.Size)
	return &noted{fact: fact{kind, attr.Inode, size, size, 0, modified(attr), modified(attr), int64(len(name))}, path: name}
}

func (n *noted) encode() []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, n.fact) // its size is fixed
	return append(encoded, n.path...)
}

// parseFacts stops at a torn fact, which can only be the last.
func parseFacts(content []byte) (facts []*noted, size int64) {
	for {
		n := &noted{offset: size}
		length, err := binary.Decode(content[size:], binary.LittleEndian, &n.fact)
		rest := content[size+int64(length):]
		if err != nil || n.PathSize <= 0 || n.PathSize > int64(len(rest)) {
			return facts, size
		}
		n.path = string(rest[:n.PathSize])
		facts, size = append(facts, n), size+int64(length)+n.PathSize
	}
}

func (s *session) recordOf(save job.SaveID) place {
	return s.attemptPlace(path.Join("since", save.String()))
}

// records lists the saves that have one, oldest first.
func (s *session) records() (saves []job.SaveID) {
	entries, _ := s.attemptPlace("since").list() // most tasks have none
	for _, entry := range entries {
		if save, err := job.ParseSaveID(entry.Name); err == nil {
			saves = append(saves, save)
		}
	}
	slices.SortFunc(saves, job.SaveID.Compare)
	return saves
}

func (s *session) readRecord(save job.SaveID) ([]*noted, int64, error) {
	file, err := s.recordOf(save).open(unix.O_RDONLY, 0)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	facts, size := parseFacts(content)
	return facts, size, err
}

// beginRecord notes how the held files are now, and from then on what changes.
func (s *session) beginRecord(save job.SaveID, held []*noted) error {
	var content bytes.Buffer
	for _, file := range held {
		attr, err := s.stat(&files.Request{Path: file.path})
		if err != nil || attr.Inode.Number != file.Inode.Number && s.zone(file.path) != private {
			s.reply.Text = file.path + " has just been replaced or deleted"
			return unix.ESTALE
		}
		content.Write(newFact(file.Kind, file.path, attr).encode())
	}
	record, staged := s.recordOf(save), s.attemptPlace("record")
	_ = staged.remove(0) // of a helper that died here
	if err := record.parent().mkdirAll(); err != nil {
		return err
	}
	if err := writeNew(staged, &content, &files.Attr{Mode: 0o600}); err != nil {
		return err
	}
	// The private files and the ledger belong to the state too.
	if err := errors.Join(staged.renameTo(record, 0), s.syncOwn()); err != nil {
		return err
	}
	return s.track()
}

func (s *session) forgetRecords(unwanted func(job.SaveID) bool) (err error) {
	for _, save := range s.records() {
		if unwanted(save) {
			err = errors.Join(err, s.recordOf(save).remove(0))
		}
	}
	return err
}

// mark answers a Mark.
func (s *session) mark(r *files.Request) error {
	if r.Mark == nil {
		return unix.EINVAL
	}
	var held []*noted
	for _, file := range r.Mark.Held {
		if zone := s.zone(file.Path); zone == shared || zone == private {
			kind := map[files.Use]factKind{files.Appending: heldToAppend, files.Inside: heldDirectory, files.Using: heldOpen}[file.Use]
			held = append(held, &noted{fact: fact{Kind: kind, Inode: files.Inode{Number: file.Inode}}, path: file.Path})
		}
	}
	return errors.Join(s.beginRecord(r.Mark.Save, held), s.forgetRecords(func(save job.SaveID) bool { return save.Compare(r.Mark.Last) < 0 }))
}
