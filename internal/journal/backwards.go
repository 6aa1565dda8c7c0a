package journal

import (
	"go.etcd.io/bbolt"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

// EachBefore visits the jobs with lower ids, the newest first, while visit is true.
func (h *History) EachBefore(id job.ID, visit func(*scheduler.Job) bool) error {
	return h.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(jobsBucket))
		if bucket == nil {
			return nil
		}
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
