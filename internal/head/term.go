package head

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
)

// tick acts on what has not happened: heartbeats, calls from `run`, and saves.
func (h *Head) tick() {
	_ = h.journal.Update(func(tx *journal.Tx) error { // the next tick tries again
		for _, node := range h.roster.expire(tx.Queue.BusyNodes()) {
			h.log.Warn("a node is lost, and its jobs run again", "node", node)
			h.nodeLogs.add(logKeyOf(node, tx.Machines[node].MAC), stageGone, "it went silent with jobs running")
			h.crashed(tx, node, "its node "+string(node)+" was lost")
		}
		for _, id := range h.attached.abandoned() {
			if j := tx.Queue.Job(id); j != nil && !j.Cancelled {
				h.cancel(tx, job.Ref{Job: id})
			}
		}
		h.orderSaves(tx)
		return nil
	})
}

// resume picks up after the last head.
func (h *Head) resume(lostPower bool) error {
	return h.journal.Update(func(tx *journal.Tx) error {
		if len(tx.Queue.BusyNodes()) > 0 {
			h.locksFrom.Store(new(time.Now().Add(lockGrace)))
		}
		if lostPower {
			// Their leases ran out while the machine restarted, or they are told at hello.
			for _, node := range tx.Queue.BusyNodes() {
				for _, attempt := range tx.Queue.Running(node) {
					tx.DoQueue(tx.Queue.PowerBack(attempt, tx.Now))
				}
				h.requeue(tx, node, "the head lost power, and with it maybe the job's last writes")
			}
		}
		for j := range tx.Queue.Jobs() {
			if j.Spec.Image == job.DebianImage && !j.State().Final() {
				h.fetches.nativeDebian.Store(true)
			}
			if j.Spec.Attached && !j.Summary.Retried && !j.State().Final() {
				h.attached.add(j.ID)
			}
		}
		h.warn("delete finished tasks' private files", h.files.Sweep(func(task job.Attempt) bool {
			j := tx.Queue.Job(task.Job)
			return j != nil && !j.Task(task.Task).State.Final()
		}))
		return nil
	})
}
