package journal

import (
	"go.etcd.io/bbolt"

	"nightgrid/internal/job"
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
