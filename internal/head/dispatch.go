package head

import (
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

// settle ends each batch of decisions by starting whatever can start.
func (h *Head) settle(tx *journal.Tx) {
	if tx.Queue.IsIdle() {
		return
	}
	// The tick's commit comes often enough for whatever is due later.
	h.scheduler(tx).Decide(tx.Now, func(change scheduler.Change) {
		tx.DoQueue(change)
		switch {
		case change.Start != nil:
			// A node that connects later in this batch or the next is told by its hello.
			start := change.Start
			assignments := h.assignments(tx, start.Attempt)
			j := tx.Queue.Job(start.Attempt.Job)
			task := j.Task(start.Attempt.Task)
			tx.After(func() {
				h.cutOutput(j.Spec.Owner.UID, j.ID, start.Attempt.Task, task) // in case the last head died before it could
				if task.Woken == 0 {
					// A backup can hold the log of an attempt that its queue does not know.
					h.warn("empty a job's output", h.spool.Job(j.Spec.Owner.UID, j.ID).Cut(start.Attempt, 0))
				}
				for i, node := range nodesOf(start) {
					h.roster.send(node, link.FromHead{Start: assignments[i : i+1]})
				}
				h.watchers.notify(start.Attempt.Job)
			})
		case change.Move != nil:
			h.stopAttempt(tx, tx.Queue.Job(change.Move.Job).Tasks[change.Move.Task])
		case change.Cancel != nil:
			h.changed(tx, tx.Queue.Job(change.Cancel.Job))
		}
	})
}

func (h *Head) stopAttempt(tx *journal.Tx, running *scheduler.Task) {
	grant := running.Grant
	tx.After(func() {
		for _, node := range nodesOf(grant) {
			h.roster.send(node, link.FromHead{Stop: []job.Attempt{grant.Attempt}})
		}
	})
}

// end closes a current attempt.
func (h *Head) end(tx *journal.Tx, attempt job.Attempt, outcome job.Outcome) {
	if outcome.State == job.Completed {
		h.drainFaulty(tx, attempt)
	}
	h.record(tx, h.scheduler(tx).Judge(attempt, outcome, tx.Now), outcome)
}

// drainFaulty leaves most machines working, whatever a user's jobs report.
func (h *Head) drainFaulty(tx *journal.Tx, completed job.Attempt) {
	for _, name := range tx.Queue.Faulty(completed) {
		tx.DoQueue(scheduler.Change{Pardon: name})
		faulty := 0
		for _, machine := range tx.Machines {
			if machine.Faulty {
				faulty++
			}
		}
		if machine, known := tx.Machines[name]; known && !machine.Drained && faulty < max(1, len(tx.Machines)/4) {
			machine.Drained, machine.Faulty = true, true
			tx.Do(journal.Change{Put: &machine})
			h.log.Warn("a node is drained: "+whyFaulty, "node", name)
		}
	}
}

const whyFaulty = "it kept failing work that completes on other nodes"

// crashed is requeue for a node that has died without a word.
func (h *Head) crashed(tx *journal.Tx, node job.NodeName, why string) {
	for _, attempt := range tx.Queue.Running(node) {
		h.endOn(tx, node, attempt, job.Outcome{State: job.Lost, Reason: why}, true)
	}
}

func (h *Head) record(tx *journal.Tx, end scheduler.End, outcome job.Outcome) {
	attempt := end.Attempt
	tx.DoQueue(scheduler.Change{End: &end})
	h.closeEnding(tx, attempt)
	j := tx.Queue.Job(attempt.Job)
	uid, task := j.Spec.Owner.UID, j.Task(attempt.Task)
	if outcome.State.Final() && task.State != job.Pending || outcome.State == job.Sleeping || end.Kept {
		h.gain(tx, task.Node, float64(j.SpecOf(attempt.Task).CPUs)*max(0, task.Ended.Sub(task.Started).Hours()))
	}
	h.countEnd(tx, task)
	tx.After(func() {
		h.streams.fence(attempt)
		h.cutOutput(uid, attempt.Job, attempt.Task, task)
		h.tidySaves(refOf(attempt))
		h.metrics.ended(outcome.State)
		if end.Outcome.State != job.Pending && !end.Crashed && task.Slept().Save == nil {
			h.forgetFiles(uid, attempt)
		}
	})
	h.changed(tx, j)
}

func (h *Head) forgetFiles(uid uint32, attempt job.Attempt) {
	h.warn("delete a task's private files", h.files.Forget(uid, attempt))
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
		h.endOn(tx, node, attempt, job.Outcome{State: job.Lost, Reason: why}, false)
	}
}

func (h *Head) cancel(tx *journal.Tx, ref job.Ref) {
	j := tx.Queue.Job(ref.Job)
	for _, number := range j.Numbers(ref) {
		if task := j.Tasks[number]; task != nil && (task.State == job.Pending || task.State == job.Held) {
			tx.After(func() { h.forgetFiles(j.Spec.Owner.UID, job.Attempt{Job: ref.Job, Task: number}) })
		}
	}
	tx.DoQueue(scheduler.Change{Cancel: &ref})
	tx.After(func() { h.tidySaves(ref) })
	for _, number := range j.Numbers(ref) {
		if task := j.Tasks[number]; task != nil && task.Stopping {
			h.stopAttempt(tx, task)
		}
	}
	h.changed(tx, j)
}
