package journal

import (
	"time"

	"go.etcd.io/bbolt"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

// Latest gives the job with the highest id up to one, or nil.
func (h *History) Latest(id job.ID) (latest *scheduler.Job, err error) {
	err = h.EachBefore(id+1, func(j *scheduler.Job) bool {
		latest = j
		return false
	})
	return latest, err
}

// EachBefore visits the jobs with lower ids, the newest first, while visit is true.
func (h *History) EachBefore(id job.ID, visit func(*scheduler.Job) bool) error {
	return h.read(func(bucket *bbolt.Bucket) error {
		cursor := bucket.Cursor()
		move := cursor.Prev
		if above, _ := cursor.Seek(historyKey(id)); above == nil {
			move = cursor.Last
		}
		for key, record := move(); key != nil; key, record = cursor.Prev() {
			if j, err := decodeJob(key, record); err != nil || !visit(j) {
				return err
			}
		}
		return nil
	})
}

// EachSince visits the jobs that have changed since a time, and decodes no others.
func (h *History) EachSince(since time.Time, visit func(*scheduler.Job)) error {
	type dated struct {
		Summary struct {
			Changed time.Time `cbor:"4,keyasint"`
		} `cbor:"8,keyasint"`
	}
	return h.read(func(bucket *bbolt.Bucket) error {
		return bucket.ForEach(func(key, record []byte) error {
			if d, err := wire.UnmarshalFirst[dated](record); err == nil && d.Summary.Changed.Before(since) {
				return nil
			}
			j, err := decodeJob(key, record)
			if err == nil {
				visit(j)
			}
			return err
		})
	})
}
