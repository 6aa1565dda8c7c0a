package journal

import (
	"time"

	"go.etcd.io/bbolt"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

// Latest gives the job with the highest id up to one, or nil.
func (h *History) Latest(id job.ID) (j *scheduler.Job, err error) {
	err = h.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(jobsBucket))
		if bucket == nil {
			return nil
		}
		cursor := bucket.Cursor()
		move := cursor.Prev
		if above, _ := cursor.Seek(historyKey(id + 1)); above == nil {
			move = cursor.Last
		}
		if key, record := move(); key != nil {
			j, err = decodeJob(key, record)
		}
		return err
	})
	return j, err
}

// EachSince visits the jobs that have changed since a time, and decodes no others.
func (h *History) EachSince(since time.Time, visit func(*scheduler.Job)) error {
	type dated struct {
		Summary struct {
			Changed time.Time `cbor:"4,keyasint"`
		} `cbor:"8,keyasint"`
	}
	return h.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(jobsBucket))
		if bucket == nil {
			return nil
		}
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
