package head

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

const (
	// archiveAfter keeps a job's key for longer than a client repeats its submission.
	archiveAfter = 6 * time.Minute
	maxArchived  = 20_000 // tasks in one round
)

// settle ends each batch of decisions by starting whatever can start.
func (h *Head) settle(tx *journal.Tx) {
	if !tx.Queue.HasPending() {
		return
	}
	for _, start := range tx.Queue.Place(h.planner(tx.State).working()) {
		tx.DoQueue(scheduler.Change{Start: &start})
		// A node that connects later in this batch or the next is told by its hello.
		message := link.FromHead{Start: []link.Assignment{h.assignment(tx, start.Attempt)}}
		tx.After(func() {
			h.roster.send(start.Node, message)
			h.watchers.notify(start.Attempt.Job)
		})
	}
}

func (h *Head) assignment(tx *journal.Tx, attempt job.Attempt) link.Assignment {
	j := tx.Queue.Job(attempt.Job)
	task := j.Task(attempt.Task)
	image, edition := imageFor(j.Spec, tx.Machines[task.Node]), uint64(1)
	if image == job.HostImage {
		edition = h.files.Edition()
	}
	return link.Assignment{
		Attempt: attempt, Spec: j.Spec, InArray: j.Array.IsArray(), Memory: task.Memory,
		Processes: j.Spec.CPUs * h.settings().ProcessesPerCPU, Rerun: attempt.Number > task.Retried+1, Image: image, Edition: edition,
		Time: j.Spec.Time, IO: j.Spec.IO, Shares: h.sharesFor(j.Spec),
	}
}

// end closes a current attempt.
func (h *Head) end(tx *journal.Tx, attempt job.Attempt, outcome job.Outcome) {
	var nodes []scheduler.Node
	if outcome.State == job.OutOfMemory {
		nodes = h.planner(tx.State).working()
	}
	end := tx.Queue.Judge(attempt, outcome, nodes)
	tx.DoQueue(scheduler.Change{End: &end})
	j := tx.Queue.Job(attempt.Job)
	uid := j.Spec.Owner.UID
	if task := j.Task(attempt.Task); outcome.State.Final() && task.State != job.Pending {
		h.gain(tx, task.Node, float64(j.Spec.CPUs)*max(0, task.Ended.Sub(task.Started).Hours()))
	}
	tx.After(func() {
		h.streams.fence(attempt)
		h.metrics.ended(outcome.State)
		if end.Outcome.State != job.Pending {
			h.warn("delete a task's private files", h.files.Forget(uid, attempt))
		}
	})
	h.changed(tx, j)
}

// changed wakes a job's watchers after the commit, and tidies up after its end.
func (h *Head) changed(tx *journal.Tx, j *scheduler.Job) {
	id, spec, over := j.ID, j.Spec, j.State().Final()
	tx.After(func() {
		if over && spec.Attached {
			h.attached.remove(id)
		}
		if over && spec.Stdin {
			h.warn("delete a job's input", h.spool.Job(spec.Owner.UID, id).DeleteInput())
		}
		h.watchers.notify(id)
	})
}

func (h *Head) warn(action string, err error) {
	if err != nil {
		h.log.Warn("could not "+action, "error", err)
	}
}

// requeue takes back a node's attempts, which must be dead or frozen.
func (h *Head) requeue(tx *journal.Tx, node job.NodeName, why string) {
	for _, attempt := range tx.Queue.Running(node) {
		h.end(tx, attempt, job.Outcome{State: job.Lost, Reason: why})
	}
}

func (h *Head) cancel(tx *journal.Tx, ref job.Ref) {
	tx.DoQueue(scheduler.Change{Cancel: &ref})
	j := tx.Queue.Job(ref.Job)
	for _, node := range tx.Queue.BusyNodes() {
		var message link.FromHead
		for _, attempt := range tx.Queue.Running(node) {
			if attempt.Job == j.ID && j.Task(attempt.Task).Stopping {
				message.Stop = append(message.Stop, attempt)
			}
		}
		if len(message.Stop) > 0 {
			tx.After(func() { h.roster.send(node, message) })
		}
	}
	h.changed(tx, j)
}

// tick acts on what has not happened: heartbeats, and calls from `run`.
func (h *Head) tick() {
	_ = h.journal.Update(func(tx *journal.Tx) error { // the next tick tries again
		for _, node := range h.roster.expire(tx.Queue.BusyNodes()) {
			h.log.Warn("a node is lost, and its jobs run again", "node", node)
			h.nodeLogs.add(logKeyOf(node, tx.Machines[node].MAC), stageGone, "it went silent with jobs running")
			h.requeue(tx, node, "its node "+string(node)+" was lost")
		}
		for _, id := range h.attached.abandoned() {
			if j := tx.Queue.Job(id); j != nil && !j.Cancelled {
				h.cancel(tx, job.Ref{Job: id})
			}
		}
		return nil
	})
}

// resume picks up after the last head.
func (h *Head) resume(lostPower bool) error {
	return h.journal.Update(func(tx *journal.Tx) error {
		if lostPower {
			// Their leases ran out while the machine restarted, or they are told at hello.
			for _, node := range tx.Queue.BusyNodes() {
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

// archive moves finished jobs to the history.
func (h *Head) archive() {
	for more := true; more && h.ctx.Err() == nil; {
		var finished []*scheduler.Job
		tasks := 0
		h.journal.View(func(state *journal.State) {
			for j := range state.Queue.Jobs() {
				if tasks < maxArchived && time.Since(j.Summary.Changed) > h.options.ArchiveAfter && j.State().Final() {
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
