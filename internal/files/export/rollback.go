package export

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// rollBack takes back what lost attempts appended, so that this one does not
// double it. If others have written after it, nothing is touched and the reply
// names the file.
func (s *session) rollBack() error {
	l := s.ledger
	// Before the lock on appends, for which a stale stream that has its ledger may wait.
	others, err := s.loadPartsLedgers()
	for _, other := range others {
		defer other.close()
	}
	if err != nil {
		return err
	}
	if err := flock(l.appends, unix.LOCK_EX); err != nil {
		return err
	}
	defer flock(l.appends, unix.LOCK_UN) //nolint:errcheck // closing unlocks too
	var tails []*entry
	for _, e := range joinExtents(append(others, l)) {
		if e.Attempt <= int64(s.view.Retried) || e.Attempt >= int64(l.began) || s.zone(e.path) != shared {
			continue
		}
		attr, err := place{s.root, e.path}.stat()
		if gone(err) || err == nil && (attr.Inode != e.Inode || int64(attr.Size) <= e.Start) {
			continue
		}
		if err != nil || int64(attr.Size) != e.End || e.End-e.Start != e.Bytes {
			s.reply.Text = e.path
			return unix.EBUSY
		}
		tails = append(tails, e)
	}
	var asides []string
	for _, e := range tails {
		aside, err := s.cutTail(place{s.root, e.path}, e.Inode, e.Start, e.End, int(e.Attempt))
		for _, other := range others {
			if err == nil {
				err = other.cut(e.Inode, e.Start)
			}
		}
		if err != nil {
			s.reply.Text = e.path
			return err
		}
		asides = append(asides, aside.path)
	}
	s.reply.Text = someOf(asides)
	return nil
}

// loadPartsLedgers gives those that earlier attempts kept for their further nodes.
func (s *session) loadPartsLedgers() (ledgers []*ledger, err error) {
	names, err := place{s.scratch, taskDir(s.view.Attempt)}.list()
	for _, name := range names {
		var attempt, part int
		if _, other := fmt.Sscanf(name.Name, partsLedger, &attempt, &part); other != nil || attempt >= s.view.Attempt.Number {
			continue
		}
		l, err := s.loadLedger(name.Name)
		if err != nil {
			return ledgers, err
		}
		ledgers = append(ledgers, l)
	}
	return ledgers, err
}

// joinExtents makes one of what an attempt's nodes have appended to a file.
func joinExtents(ledgers []*ledger) (joined []*entry) {
	known := map[extent]*entry{}
	for _, l := range ledgers {
		for _, e := range l.entries {
			key := extent{Attempt: e.Attempt, Inode: e.Inode}
			switch whole := known[key]; {
			case e.Bytes == 0:
			case whole == nil:
				known[key] = new(*e)
				joined = append(joined, known[key])
			default:
				whole.Start, whole.End, whole.Bytes = min(whole.Start, e.Start), max(whole.End, e.End), whole.Bytes+e.Bytes
			}
		}
	}
	return joined
}

func someOf(paths []string) string {
	const named = 3
	if len(paths) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(paths[:named], ", "), len(paths)-named)
	}
	return strings.Join(paths, ", ")
}

// asideOf gives a free dot name beside a file, for what an attempt did to it.
func (s *session) asideOf(at place, number int) place {
	attempt := s.view.Attempt
	attempt.Number = number
	first := path.Join(path.Dir(at.path), fmt.Sprintf(".%.200s.lost-%v", path.Base(at.path), attempt))
	aside := place{at.root, first}
	for again := 2; aside.exists(); again++ {
		aside.path = fmt.Sprint(first, "-", again)
	}
	return aside
}

// cutTail moves a file's bytes from start to its end into a dot file.
func (s *session) cutTail(at place, inode files.Inode, start, end int64, attempt int) (place, error) {
	aside := s.asideOf(at, attempt)
	file, attr, err := at.openRegular(unix.O_RDWR, 0)
	if err != nil {
		return aside, err
	}
	defer file.Close()
	if err := writeNew(aside, io.NewSectionReader(file, start, end-start), attr); err != nil {
		return aside, err
	}
	if err := syncPlace(aside, (*os.File).Sync); err != nil {
		return aside, err
	}
	// The lock holds back jobs only, not programs on the head.
	if attr, err = stat(file); err != nil || attr.Inode != inode || int64(attr.Size) != end {
		return aside, unix.EBUSY
	}
	if err := errors.Join(file.Truncate(start), file.Sync()); err != nil {
		return aside, err
	}
	return aside, s.ledger.cut(inode, start)
}
