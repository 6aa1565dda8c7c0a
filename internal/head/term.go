package head

import (
	"context"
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

// startTerms lets this head decide whenever it leads. One that is alone leads at once.
func (h *Head) startTerms(context.Context) error {
	lostPower := h.dir.lostPower() && h.is(journal.Head)
	if h.council.lostPower.Store(lostPower); !lostPower {
		if err := h.dir.markRunning(); err != nil {
			return err
		}
	}
	err := h.journal.Start()
	h.followReign()
	return err
}

// beginTerm picks up after the last head, which may have been this one.
func (h *Head) beginTerm(tx *journal.Tx) {
	h.roster.reset()
	h.attached.clear()
	clear(h.endings)
	if len(tx.Queue.BusyNodes()) > 0 {
		h.locksFrom.Store(new(time.Now().Add(lockGrace)))
	}
	if h.council.lostPower.Load() {
		h.afterPowerCut(tx, h.self())
	}
	for j := range tx.Queue.Jobs() {
		if j.Spec.Image == job.DebianImage && !j.State().Final() {
			h.fetches.nativeDebian.Store(true)
		}
		if j.Spec.Attached && !j.Summary.Retried && !j.State().Final() {
			h.attached.add(j.ID)
		}
	}
	h.warn("delete finished tasks' private files", h.files.Sweep(func(task job.Attempt) bool { return isLive(tx.State, task) }))
	tx.After(func() {
		if h.council.lostPower.Swap(false) {
			h.warn("mark the head as running", h.dir.markRunning())
		}
		h.reloadStores()
		h.adoptLeases()
		for _, id := range h.saves.Jobs() {
			h.tidySaves(job.Ref{Job: id})
		}
	})
}

// endTerm sends the nodes to the next leader.
func (h *Head) endTerm() {
	h.roster.reset()
	h.followReign()
}
