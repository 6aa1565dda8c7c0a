package journal

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftbolt "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"nightgrid/internal/disk"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

const (
	// ballast is disk that the journal holds, and gives up when nothing else is
	// left: users' files can fill a disk that the head's own quotas cannot.
	ballast     = 32 * quantity.MiB
	ballastName = "reserve"
	logName     = "raft.db"
)

// store is Raft's log and votes, on a disk that may be full.
type store struct {
	*raftbolt.BoltStore
	ballast *os.File
	mark    mark
	// committed is how much of the log no later leader can take back.
	committed mark
	closing   <-chan struct{}
}

func boltOptions() *bbolt.Options {
	return &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
}

func openStore(dir string, closing <-chan struct{}) (_ *store, err error) {
	if err := checkPages(filepath.Join(dir, logName), "conf", "logs"); err != nil {
		return nil, err
	}
	s := &store{closing: closing}
	if s.ballast, err = os.OpenFile(filepath.Join(dir, ballastName), os.O_RDWR|os.O_CREATE, 0o600); err == nil {
		s.mark.File, err = os.OpenFile(filepath.Join(dir, "mark"), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err == nil {
		s.committed.File, err = os.OpenFile(filepath.Join(dir, "committed"), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err == nil {
		err = guarded(func() (err error) {
			s.BoltStore, err = raftbolt.New(raftbolt.Options{Path: filepath.Join(dir, logName), BoltOptions: boltOptions(), MsgpackUseNewTimeFormat: true})
			return err
		})
	}
	if err != nil {
		wire.CloseAll(s.ballast, s.mark.File, s.committed.File)
		return nil, err
	}
	s.replenish()
	return s, nil
}

func (s *store) replenish() {
	if disk.HasRoom(s.ballast) {
		_ = unix.Fallocate(int(s.ballast.Fd()), 0, 0, int64(ballast)) // some file systems cannot reserve
	}
}

// withRoom gives up the ballast a piece at a time, since whatever filled the
// disk will take what the journal leaves.
func (s *store) withRoom(write func() error) error {
	const piece = int64(quantity.MiB)
	for {
		err := write()
		if !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
			return err
		}
		info, statErr := s.ballast.Stat()
		if statErr != nil || info.Size() == 0 || s.ballast.Truncate(max(0, info.Size()-piece)) != nil {
			return err
		}
	}
}

func (s *store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

func (s *store) StoreLogs(logs []*raft.Log) error {
	sealed := make([]*raft.Log, len(logs))
	for i, log := range logs {
		sealed[i] = new(*log)
		sealed[i].Extensions = checksumOf(log)
	}
	err := s.withRoom(func() error { return s.BoltStore.StoreLogs(sealed) })
	if err == nil {
		_ = s.mark.write(logs[len(logs)-1].Index) // it may lag
	}
	return err
}

// DeleteRange also serves a new leader that takes back the end of the log, which is then no damage.
func (s *store) DeleteRange(first, last uint64) error {
	if last >= s.mark.read() {
		if err := errors.Join(s.mark.write(first-1), s.mark.Sync()); err != nil {
			return err
		}
	}
	return s.withRoom(func() error { return s.BoltStore.DeleteRange(first, last) })
}

func (s *store) GetLog(index uint64, log *raft.Log) error {
	err := s.BoltStore.GetLog(index, log)
	if err == nil && (log.Index != index || len(log.Extensions) > 0 && !bytes.Equal(log.Extensions, checksumOf(log))) {
		return damaged("entry %d has changed", index)
	}
	return err
}

// SetUint64 waits for the disk, because Raft panics if it cannot store a term.
func (s *store) SetUint64(key []byte, value uint64) error {
	for s.withRoom(func() error { return s.BoltStore.SetUint64(key, value) }) != nil {
		select {
		case <-s.closing:
			return nil
		case <-time.After(time.Second):
		}
	}
	return nil
}

func (s *store) Close() error {
	return errors.Join(s.BoltStore.Close(), s.ballast.Close(), s.mark.Close(), s.committed.Close())
}
