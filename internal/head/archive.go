package head

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

const (
	// archiveAfter keeps a job's key for longer than a client repeats its submission.
	archiveAfter = 6 * time.Minute
	maxArchived  = 20_000 // tasks in one round
)

// archive moves finished jobs to the history.
func (h *Head) archive() {
	// A new leader's clock may be ahead, and clients are still repeating what they asked of the last.
	for more := h.leads() && (len(h.roll()) == 0 || time.Since(h.reign().since) > h.options.ArchiveAfter); more && h.ctx.Err() == nil; {
		var finished []*scheduler.Job
		tasks := 0
		h.journal.View(func(state *journal.State) {
			for j := range state.Queue.Jobs() {
				if tasks < maxArchived && h.options.JobClock().Sub(j.Summary.Changed) > h.options.ArchiveAfter && j.State().Final() && j.Untold() == 0 {
					finished, tasks = append(finished, j.Clone()), tasks+1+len(j.Tasks)
				}
			}
		})
		if len(finished) == 0 {
			return
		}
		err := h.history.Put(finished)
		if err == nil {
			err = h.journal.Update(func(tx *journal.Tx) error {
				var unchanged []job.ID
				for _, j := range finished {
					if tx.Queue.Job(j.ID).Summary.Changed.Equal(j.Summary.Changed) {
						unchanged = append(unchanged, j.ID)
					}
				}
				tx.DoQueue(scheduler.Change{Remove: unchanged})
				return nil
			})
		}
		h.warn("move finished jobs to the history", err)
		more = err == nil && tasks >= maxArchived
	}
}
