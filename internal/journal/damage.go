package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// bbolt guards against torn writes, but trusts whatever else the disk gives back.

// ErrDamaged is a store that has lost or changed something that it held.
var ErrDamaged = errors.New("it is damaged")

// ErrLaterRelease stops a member before it can go wrong.
var ErrLaterRelease = errors.New("a later release has written to it")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Explain adds the fix to Damage.
func Explain(err error) error { return fmt.Errorf("follow the journal: %w; %s", err, advice(err)) }

// advice completes an error of opening.
func advice(err error) string {
	if errors.Is(err, ErrLaterRelease) {
		return "upgrade Nightgrid"
	} else if errors.Is(err, ErrDamaged) {
		return "check the disk, then run `nightgrid head restore` with the latest backup, or if other heads run, remove this one and join it afresh"
	}
	return "free some disk if it is full"
}

func checksum(parts ...[]byte) []byte {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	return binary.BigEndian.AppendUint32(nil, sum)
}

func checksumOf(log *raft.Log) []byte {
	return checksum(binary.BigEndian.AppendUint64(nil, log.Index), binary.BigEndian.AppendUint64(nil, log.Term), []byte{byte(log.Type)}, log.Data)
}

// guarded turns a crash on a damaged page into an error.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if crash := recover(); crash != nil {
			err = damaged("%.200v", crash)
		}
	}()
	return use()
}

// checkPages reads a database before bbolt does, which would crash where nothing can recover.
func checkPages(file string, buckets ...string) error {
	if info, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	return guarded(func() error {
		db, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: boltOptions().Timeout})
		if _, ofSystem := errors.AsType[*fs.PathError](err); ofSystem || errors.Is(err, bolterrors.ErrTimeout) {
			return err
		} else if err != nil {
			return damaged("%v", err)
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			if info, err := os.Stat(file); err != nil || info.Size() < tx.Size() {
				return damaged("%s is cut short", file)
			}
			return checkBucket(tx.Cursor().Bucket(), buckets)
		})
	})
}

func checkBucket(bucket *bbolt.Bucket, inner []string) error {
	stats := bucket.Stats()
	if int64(stats.BranchAlloc+stats.LeafAlloc) > bucket.Tx().Size() {
		return damaged("its pages are larger than the file")
	}
	var last []byte
	return bucket.ForEach(func(key, _ []byte) error {
		if bytes.Compare(last, key) >= 0 {
			return damaged("its keys are out of order")
		}
		if last = key; inner == nil {
			return nil
		}
		for _, name := range inner {
			if found := bucket.Bucket(key); name == string(key) && found != nil {
				return checkBucket(found, nil)
			}
		}
		return damaged("it has a table %.20q", key)
	})
}

// checkEntries makes sure that the latest snapshot and the log leave nothing out, and gives the snapshot's index.
func (s *store) checkEntries(snapshots raft.SnapshotStore) (from uint64, err error) {
	list, err := snapshots.List()
	if err != nil {
		return 0, err
	} else if len(list) > 0 {
		_, content, err := snapshots.Open(list[0].ID)
		if err == nil {
			err = content.Close()
		}
		if from = list[0].Index; err != nil || list[0].ConfigurationIndex == 0 || !strings.HasPrefix(list[0].ID, fmt.Sprintf("%d-%d-", list[0].Term, from)) {
			return 0, damaged("its snapshot %s cannot be read", list[0].ID)
		}
	}
	return from, guarded(func() error {
		last, err := s.LastIndex()
		if written := s.mark.read(); max(from, last) < written {
			return damaged("it ends at entry %d, and had %d", max(from, last), written)
		}
		for index := from + 1; index <= last && err == nil; index++ {
			if err = s.GetLog(index, new(raft.Log)); err != nil && !errors.Is(err, ErrDamaged) {
				err = damaged("entry %d: %v", index, err)
			}
		}
		return err
	})
}

// mark is how far the log has been. It is written after each commit and never
// waited for, so it can be behind the log, and is ahead only of a damaged one.
type mark struct{ *os.File }

func (m mark) write(index uint64) error {
	encoded := binary.BigEndian.AppendUint64(nil, index)
	_, err := m.WriteAt(append(encoded, checksum(encoded)...), 0)
	return err
}

func (m mark) read() uint64 {
	var encoded [12]byte
	if _, err := m.ReadAt(encoded[:], 0); err != nil || !bytes.Equal(checksum(encoded[:8]), encoded[8:]) {
		return 0
	}
	return binary.BigEndian.Uint64(encoded[:])
}
