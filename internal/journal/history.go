package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"

	"go.etcd.io/bbolt"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

// History holds finished jobs, so that they cost the head no memory. A job that
// is also in the queue has been retried since, and the queue's record counts.
type History struct{ db *bbolt.DB }

const jobsBucket = "jobs"

// OpenHistory opens the history that lies beside the journal in dir.
func OpenHistory(dir string) (*History, error) {
	db, err := bbolt.Open(filepath.Join(dir, "history.db"), 0o600, boltOptions())
	if err != nil {
		return nil, fmt.Errorf("open the history of jobs in %s: %w", dir, err)
	}
	return &History{db}, nil
}

func historyKey(id job.ID) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

// Put stores jobs. A completed one cannot run again, so it sheds its
// environment, which is most of its size and may hold secrets.
func (h *History) Put(jobs []*scheduler.Job) error {
	return h.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(jobsBucket))
		if err != nil {
			return err
		}
		bucket.FillPercent = 1 // ids rise
		for _, j := range jobs {
			stored := *j
			if j.State() == job.Completed {
				stored.Spec = new(*j.Spec)
				stored.Spec.Env = job.Environment{}
			}
			encoded, err := wire.Marshal(&stored)
			if err = errors.Join(err, bucket.Put(historyKey(j.ID), encoded)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Get returns a job, or nil.
func (h *History) Get(id job.ID) (j *scheduler.Job, err error) {
	err = h.db.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket([]byte(jobsBucket)); bucket != nil && bucket.Get(historyKey(id)) != nil {
			j, err = wire.Unmarshal[*scheduler.Job](bucket.Get(historyKey(id)))
		}
		return err
	})
	return j, err
}

// Each visits every job, oldest first.
func (h *History) Each(visit func(*scheduler.Job)) error {
	return h.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(jobsBucket))
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(_, encoded []byte) error {
			j, err := wire.Unmarshal[*scheduler.Job](encoded)
			if err == nil {
				visit(j)
			}
			return err
		})
	})
}

// Close closes the file.
func (h *History) Close() error { return h.db.Close() }
