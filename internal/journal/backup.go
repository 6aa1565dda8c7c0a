package journal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

// Export writes the committed state, as a snapshot holds it.
func (j *Journal) Export(w io.Writer) error {
	image, err := j.replica.image()
	if err != nil {
		return err
	}
	return image.write(w)
}

// Export copies the history into a directory that has none, unless it is damaged.
func (h *History) Export(dir string) error {
	place, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer place.Close()
	return h.db.View(func(tx *bbolt.Tx) error {
		if needed := quantity.Bytes(tx.Size()) + 2*disk.Reserve; disk.Free(place) < needed {
			return fmt.Errorf("it needs %v free on its own disk meanwhile; free some space there", needed)
		}
		return errors.Join(each(tx, func(*scheduler.Job) {}), tx.CopyFile(filepath.Join(dir, historyName), 0o600))
	})
}

// Import starts a journal in dir from an export. It leaves out so many job ids,
// and has amend make any changes first.
func Import(dir string, export io.Reader, skip job.ID, amend func(*Tx)) error {
	state, err := readState(export)
	if err != nil {
		return err
	}
	amend(&Tx{State: state, Now: state.Clock.Latest}) // or attempts would be charged for the export's age
	image := state.image()
	image.lastID += skip
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return err
	}
	sink, err := snapshots.Create(raft.SnapshotVersionMax, 1, 1, alone(), 1, Network{}.transport(job.FirstHead))
	if err == nil {
		err = image.Persist(sink)
	}
	if err != nil {
		return err
	}
	s, err := openStore(dir, nil)
	if err != nil {
		return err
	}
	return errors.Join(s.BoltStore.SetUint64([]byte("CurrentTerm"), 1), s.mark.write(1), s.Close())
}

// Salvage stops the journal, and exports all of its log: a lost leader may have acknowledged entries of which this member never heard that.
func (j *Journal) Salvage(w io.Writer) error {
	if err := j.raft.Shutdown().Error(); err != nil {
		return err
	}
	last, err := j.store.LastIndex()
	if err == nil {
		err = j.replica.replay(j.store, max(j.replica.index.Load(), j.snapshotIndex()), last)
	}
	if err != nil {
		return err
	}
	return j.Export(w)
}

func (j *Journal) snapshotIndex() uint64 {
	if list, _ := j.snapshots.List(); len(list) > 0 {
		return list[0].Index
	}
	return 0
}
