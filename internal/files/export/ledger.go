package export

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/wire"
)

// ledger is a task's record of what must not happen twice: the last request
// that was not repeatable, and what its attempts appended to which files. It
// outlives streams and the head's process.
//
// The file is a block for the last reply, then one extent and path per file.
// Its lock keeps a stale stream from writing once a newer one has begun.
type ledger struct {
	file    *os.File
	appends *os.File // locked shared to append, exclusively to take back
	attempt int
	began   int // the attempts that woke from its saves count as that one
	last    lastReply
	entries []*entry
	current map[files.Inode]*entry // this attempt's
	byInode map[files.Inode][]*entry
	size    int64
}

const (
	ledgerName  = "ledger"
	partsLedger = ledgerName + ".%d.%d"
	replyBlock  = 1024
)

type lastReply struct {
	Attempt int         `cbor:"1,keyasint"`
	Serial  uint64      `cbor:"2,keyasint"`
	Reply   files.Reply `cbor:"3,keyasint"`
	// Begun is where an append on shared storage was about to go. It has no reply yet.
	Begun *int64 `cbor:"4,keyasint,omitempty"`
}

// extent covers an attempt's appends to one file. Others wrote in between if
// End - Start exceeds Bytes.
type extent struct {
	Attempt           int64
	Inode             files.Inode
	Start, End, Bytes int64
	PathSize          int64
}

type entry struct {
	extent
	path   string
	offset int64 // in the ledger
}

// ledgerName gives each further node of an attempt its own, as they write at the same time.
func (v *View) ledgerName() string {
	if v.Part == 0 {
		return ledgerName
	}
	return fmt.Sprintf(partsLedger, v.Attempt.Number, v.Part)
}

func (s *session) openLedger() (err error) {
	if s.ledger != nil {
		return nil
	}
	l, err := s.loadLedger(s.view.ledgerName())
	if err != nil {
		return err
	}
	if err := s.track(); err != nil {
		l.close()
		return err
	}
	s.ledger = l
	return nil
}

func (s *session) loadLedger(name string) (_ *ledger, err error) {
	at := place{s.scratch, path.Join(taskDir(s.view.Attempt), name)}
	if err := at.parent().mkdirAll(); err != nil {
		return nil, err
	}
	l := &ledger{attempt: s.view.Attempt.Number, began: s.view.began(), current: map[files.Inode]*entry{}, byInode: map[files.Inode][]*entry{}, size: replyBlock}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if l.appends, err = (place{s.scratch, "."}).open(unix.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
		return nil, err
	}
	if l.file, err = at.open(unix.O_RDWR|unix.O_CREAT, 0o600); err != nil {
		return nil, err
	}
	if err := flock(l.file, unix.LOCK_EX); err != nil {
		return nil, err
	}
	content, err := io.ReadAll(l.file)
	if err != nil {
		return nil, err
	}
	l.parse(content)
	return l, nil
}

func flock(file *os.File, how int) error {
	for {
		if err := unix.Flock(descriptor(file), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (l *ledger) close() { wire.CloseAll(l.file, l.appends) }

// parse stops at a torn entry, which can only be the last.
func (l *ledger) parse(content []byte) {
	l.last, _, _ = wire.ReceiveAtMost[lastReply](bytes.NewReader(content), replyBlock)
	for l.size < int64(len(content)) {
		e := &entry{offset: l.size}
		n, err := binary.Decode(content[l.size:], binary.LittleEndian, &e.extent)
		rest := content[l.size+int64(n):]
		if err != nil || e.PathSize <= 0 || e.PathSize > int64(len(rest)) {
			return
		}
		e.path = string(rest[:e.PathSize])
		l.add(e)
	}
}

func (l *ledger) add(e *entry) {
	l.entries, l.byInode[e.Inode] = append(l.entries, e), append(l.byInode[e.Inode], e)
	l.size += int64(binary.Size(e.extent)) + e.PathSize
	if e.Attempt == int64(l.began) {
		l.current[e.Inode] = e
	}
}

func (l *ledger) store(e *entry) error {
	record, err := binary.Append(nil, binary.LittleEndian, e.extent)
	if err == nil {
		_, err = l.file.WriteAt(append(record, e.path...), e.offset)
	}
	return err
}

func (l *ledger) replyTo(serial uint64) (files.Reply, bool) {
	return l.last.Reply, l.last.Attempt == l.attempt && l.last.Serial == serial && l.last.Begun == nil
}

func (l *ledger) remember(serial uint64, reply files.Reply) error {
	reply.Hidden, reply.Private = "", "" // paths would overflow the block
	return l.storeLast(lastReply{Attempt: l.attempt, Serial: serial, Reply: reply})
}

func (l *ledger) storeLast(last lastReply) error {
	l.last = last
	return wire.Send(io.NewOffsetWriter(l.file, 0), l.last, nil)
}

// append writes to the end of a file and records where the bytes went.
func (l *ledger) append(file *openFile, name string, data []byte) error {
	if err := flock(l.appends, unix.LOCK_SH); err != nil {
		return err
	}
	n, err := file.Write(data)
	if err = errors.Join(err, flock(l.appends, unix.LOCK_UN)); n == 0 || name == "" {
		return err
	}
	return errors.Join(err, l.appended(file, name, n))
}

func (l *ledger) appended(file *openFile, name string, n int) error {
	end, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	e, known := l.current[file.inode]
	if !known {
		e = &entry{extent{Attempt: int64(l.began), Inode: file.inode, PathSize: int64(len(name))}, name, l.size}
		l.add(e)
	}
	if e.Bytes == 0 {
		e.Start = end - int64(n)
	}
	e.End, e.Bytes = end, e.Bytes+int64(n)
	if err := l.store(e); err != nil || known {
		return err
	}
	// After a power cut on the head, the file must at least be known.
	return l.file.Sync()
}

// truncated forgets the appends to a file that the attempt has since cut.
func (l *ledger) truncated(inode files.Inode) error {
	e := l.current[inode]
	if e == nil {
		return nil
	}
	e.Bytes = 0
	return l.store(e)
}

// cut forgets the appends beyond size, which have been taken back.
func (l *ledger) cut(inode files.Inode, size int64) (err error) {
	for _, e := range l.byInode[inode] {
		if e.Bytes > 0 && e.End > size {
			e.Bytes, e.End = max(0, e.Bytes-(e.End-max(size, e.Start))), size
			err = errors.Join(err, l.store(e))
		}
	}
	return err
}
