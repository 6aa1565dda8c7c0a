package journal

import (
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
)

const (
	// ballast is disk that the journal holds, and gives up when nothing else is
	// left: users' files can fill a disk that the head's own quotas cannot.
	ballast     = 32 * quantity.MiB
	ballastName = "reserve"
)

// store is Raft's log and votes, on a disk that may be full.
type store struct {
	*raftbolt.BoltStore
	ballast *os.File
	closing <-chan struct{}
}

func boltOptions() *bbolt.Options {
	return &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
}

func openStore(dir string, closing <-chan struct{}) (*store, error) {
	file, err := os.OpenFile(filepath.Join(dir, ballastName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	s := &store{ballast: file, closing: closing}
	s.BoltStore, err = raftbolt.New(raftbolt.Options{Path: filepath.Join(dir, "raft.db"), BoltOptions: boltOptions(), MsgpackUseNewTimeFormat: true})
	if err != nil {
		return nil, errors.Join(err, file.Close())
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
	return s.withRoom(func() error { return s.BoltStore.StoreLogs(logs) })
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

func (s *store) Close() error { return errors.Join(s.BoltStore.Close(), s.ballast.Close()) }
