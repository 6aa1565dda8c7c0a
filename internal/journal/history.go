package journal

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/bbolt"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

// History holds finished jobs, so that they cost the head no memory. A job that
// is also in the queue has been retried since, and the queue's record counts.
type History struct {
	db *bbolt.DB
	// behind names a file that exists while jobs may be missing.
	behind string
}

const (
	historyName = "history.db"
	jobsBucket  = "jobs"
)

// OpenHistory opens the history that lies beside the journal in dir.
func OpenHistory(dir string) (*History, error) {
	h, file := &History{behind: filepath.Join(dir, "history.behind")}, filepath.Join(dir, historyName)
	err := errors.Join(os.MkdirAll(dir, 0o700), checkPages(file, jobsBucket))
	if err == nil {
		err = guarded(func() (err error) {
			h.db, err = bbolt.Open(file, 0o600, boltOptions())
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open the history of jobs, %s: %w; delete it to do without finished jobs, or %s", file, err, advice(err))
	}
	return h, nil
}

// decodeJob reads a record, which its checksum follows.
func decodeJob(key, record []byte) (j *scheduler.Job, err error) {
	decoder := wire.NewDecoder(bytes.NewReader(record))
	err = decoder.Decode(&j)
	if size := decoder.NumBytesRead(); err != nil || size < len(record) && !bytes.Equal(record[size:], checksum(key, record[:size])) {
		return nil, fmt.Errorf("read the history of jobs: %w; %s", ErrDamaged, advice(ErrDamaged))
	}
	return j, nil
}

func historyKey(id job.ID) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

// Put stores jobs. A completed one cannot run again, so it sheds its
// environment and its script, which are most of its size and may hold secrets.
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
				if stored.Spec.Env = (job.Environment{}); j.Spec.Batch != nil {
					stored.Spec.Batch = new(*j.Spec.Batch)
					stored.Spec.Batch.Script = ""
				}
			}
			encoded, err := wire.Marshal(&stored)
			if err = errors.Join(err, bucket.Put(historyKey(j.ID), append(encoded, checksum(historyKey(j.ID), encoded)...))); err != nil {
				return err
			}
		}
		return nil
	})
}

// Merge is Put for the jobs of which it has no later record.
func (h *History) Merge(jobs []*scheduler.Job) error {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *scheduler.Job) bool {
		known, _ := h.Get(j.ID)
		return known != nil && !known.Summary.Changed.Before(j.Summary.Changed)
	})
	if len(jobs) == 0 {
		return nil
	}
	return h.Put(jobs)
}

func (h *History) fallBehind() {
	_ = os.WriteFile(h.behind, []byte(rand.Text()), 0o600) // on a full disk, the name alone will do
}

// CatchUp calls fetch if jobs may be missing, and then takes them to be there.
func (h *History) CatchUp(fetch func() error) error {
	before, err := os.ReadFile(h.behind)
	if err != nil {
		return nil //nolint:nilerr // it is not behind
	}
	if err = fetch(); err != nil {
		return err
	}
	if after, _ := os.ReadFile(h.behind); !bytes.Equal(before, after) {
		return nil
	}
	return os.Remove(h.behind)
}

// IsBehind is true until CatchUp has succeeded.
func (h *History) IsBehind() bool {
	_, err := os.Stat(h.behind)
	return err == nil
}

// Get returns a job, or nil.
func (h *History) Get(id job.ID) (j *scheduler.Job, err error) {
	err = h.read(func(bucket *bbolt.Bucket) error {
		if record := bucket.Get(historyKey(id)); record != nil {
			j, err = decodeJob(historyKey(id), record)
		}
		return err
	})
	return j, err
}

// read does nothing until a first job has been added.
func (h *History) read(use func(*bbolt.Bucket) error) error {
	return h.db.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket([]byte(jobsBucket)); bucket != nil {
			return use(bucket)
		}
		return nil
	})
}

// Each visits every job, oldest first.
func (h *History) Each(visit func(*scheduler.Job)) error {
	return h.db.View(func(tx *bbolt.Tx) error { return each(tx, visit) })
}

func each(tx *bbolt.Tx, visit func(*scheduler.Job)) error {
	bucket := tx.Bucket([]byte(jobsBucket))
	if bucket == nil {
		return nil
	}
	return bucket.ForEach(func(key, record []byte) error {
		j, err := decodeJob(key, record)
		if err == nil {
			visit(j)
		}
		return err
	})
}

// Close closes the file.
func (h *History) Close() error { return h.db.Close() }

// After gives a number of the jobs with higher ids.
func (h *History) After(id job.ID, most int) (jobs []*scheduler.Job, err error) {
	err = h.read(func(bucket *bbolt.Bucket) error {
		cursor := bucket.Cursor()
		for key, record := cursor.Seek(historyKey(id + 1)); key != nil && len(jobs) < most; key, record = cursor.Next() {
			j, err := decodeJob(key, record)
			if err != nil {
				return err
			}
			jobs = append(jobs, j)
		}
		return nil
	})
	return jobs, err
}

// KeepHistory gives the journal in one directory the history of that in another, without a copy.
func KeepHistory(from, to string) error {
	return os.Link(filepath.Join(from, historyName), filepath.Join(to, historyName))
}
