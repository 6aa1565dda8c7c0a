// Package scheduler holds the jobs and decides where they run.
//
// It is pure: it owns no clock, socket, goroutine or randomness, and no
// decision depends on map order. A Planner and Judge make the decisions. Apply
// alone changes the queue, and decides nothing, so a journal of changes replays
// alike under a later policy.
package scheduler

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
)

type load struct {
	Resources
	attempts map[job.Attempt]struct{}
}

// Queue is every job that is not yet in the history.
type Queue struct {
	lastID job.ID
	jobs   map[job.ID]*Job
	keys   map[ownedKey]job.ID
	loads  map[job.NodeName]*load
	lanes  map[laneKey]*lane
	users  []*user // by uid
	past   *Past
	// dependents are the jobs that await each one.
	dependents map[job.ID]map[job.ID]struct{}
	// doubtful jobs may be waiting for something that cannot happen any more.
	doubtful map[job.ID]struct{}
	untold   map[job.ID]struct{}
	deferred deferrals
	// numbered are the arrays whose tasks have ids.
	numbered map[*Job]struct{}
	planner  *Planner // if there is one, it is told of each change
}

type ownedKey struct {
	uid uint32
	key SubmitKey
}

// NewQueue makes an empty queue that numbers its jobs from lastID + 1.
func NewQueue(lastID job.ID) *Queue {
	return &Queue{
		lastID: lastID, jobs: map[job.ID]*Job{}, keys: map[ownedKey]job.ID{}, loads: map[job.NodeName]*load{}, lanes: map[laneKey]*lane{},
		past: new(Past).clone(), dependents: map[job.ID]map[job.ID]struct{}{}, doubtful: map[job.ID]struct{}{}, numbered: map[*Job]struct{}{}, untold: map[job.ID]struct{}{},
	}
}

// Snapshot gives the changes that build the queue from nothing. They share
// nothing with it that a later change could alter.
func (q *Queue) Snapshot() []Change {
	changes := append(make([]Change, 0, len(q.jobs)+1), Change{Recall: q.past.clone()})
	// In order, each job joins the end of its lane and finds those that it awaits.
	for _, id := range slices.Sorted(maps.Keys(q.jobs)) {
		changes = append(changes, Change{Add: q.jobs[id].Clone()})
	}
	return changes
}

// LastID is the highest id ever given out.
func (q *Queue) LastID() job.ID { return q.lastID }

// Len counts the jobs.
func (q *Queue) Len() int { return len(q.jobs) }

// HasPending reports whether any task waits for nothing but its turn.
func (q *Queue) HasPending() bool { return len(q.lanes) > 0 }

// IsIdle is true if there is nothing to decide.
func (q *Queue) IsIdle() bool {
	return len(q.lanes)+len(q.doubtful)+len(q.deferred.jobs)+len(q.loads) == 0 && !q.planner.hasNews()
}

// Job returns a job for reading, or nil.
func (q *Queue) Job(id job.ID) *Job { return q.jobs[id] }

// Jobs yields every job for reading, in no order.
func (q *Queue) Jobs() iter.Seq[*Job] { return maps.Values(q.jobs) }

// Submitted finds the job that a user has already submitted under key.
func (q *Queue) Submitted(uid uint32, key SubmitKey) (job.ID, bool) {
	id, found := q.keys[ownedKey{uid, key}]
	return id, found
}

// Used is the part of a node that running attempts hold.
func (q *Queue) Used(node job.NodeName) Resources {
	if l := q.loads[node]; l != nil {
		return l.Resources
	}
	return Resources{}
}

// Running lists a node's attempts, oldest job first.
func (q *Queue) Running(node job.NodeName) []job.Attempt {
	l := q.loads[node]
	if l == nil {
		return nil
	}
	return slices.SortedFunc(maps.Keys(l.attempts), compareAttempts)
}

func compareAttempts(a, b job.Attempt) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Task, b.Task))
}

// BusyNodes lists the nodes that hold attempts, by name.
func (q *Queue) BusyNodes() []job.NodeName { return slices.Sorted(maps.Keys(q.loads)) }

// Current reports whether attempt is the one that node should be running.
func (q *Queue) Current(node job.NodeName, attempt job.Attempt) bool {
	l := q.loads[node]
	if l == nil {
		return false
	}
	_, found := l.attempts[attempt]
	return found
}

// Apply makes a change that was decided against this same state.
func (q *Queue) Apply(change Change, now time.Time) {
	switch {
	case change.Add != nil:
		q.add(change.Add.Clone())
	case change.Start != nil:
		q.alter(change.Start.Attempt.Job, now, func(j *Job) { q.start(j, change.Start, now) })
	case change.End != nil:
		q.alter(change.End.Attempt.Job, now, func(j *Job) { q.end(j, change.End, now) })
	case change.Cancel != nil:
		q.alter(change.Cancel.Job, now, func(j *Job) { q.cancel(j, *change.Cancel, change.Reason, now) })
	case change.Retry != nil:
		q.alter(change.Retry.Job, now, func(j *Job) {
			j.Ready = seconds(now)
			q.retry(j, *change.Retry, change.Afresh)
		})
	case change.Hold != 0, change.Release != 0:
		q.alter(change.Hold+change.Release, now, func(j *Job) {
			j.OnHold, j.Reason, j.Summary.Crashes, j.Ready = change.Hold != 0, change.Reason, 0, seconds(now)
			q.relistAll(j)
		})
	case change.Move != nil:
		task := q.jobs[change.Move.Job].Tasks[change.Move.Task]
		task.Moving, task.Moved = true, true
	case change.Requeue != nil:
		q.jobs[change.Requeue.Job].Tasks[change.Requeue.Task].Requeuing = true
	case change.Saved != nil:
		q.saved(change.Saved)
	case change.Due != 0:
		q.due(q.jobs[change.Due], now)
	case change.Told != nil:
		q.told(change.Told)
	case change.Pardon != "":
		delete(q.past.Streaks, change.Pardon)
		delete(q.past.Corrections, change.Pardon)
	case change.Recall != nil:
		q.past = change.Recall.clone()
	}
	for _, id := range change.Remove {
		j := q.jobs[id]
		q.stopAwaiting(j)
		delete(q.keys, ownedKey{j.Spec.Owner.UID, j.Key})
		delete(q.untold, id)
		delete(q.deferred.jobs, id)
		delete(q.jobs, id)
		delete(q.numbered, j)
	}
}

// alter keeps up all that follows from a job's state.
func (q *Queue) alter(id job.ID, now time.Time, change func(*Job)) {
	j := q.jobs[id]
	owner := q.userOf(j)
	owner.queued -= j.Count(job.Pending) + j.Count(job.Running)
	change(j)
	owner.queued += j.Count(job.Pending) + j.Count(job.Running)
	j.Summary.Changed = now
	q.informDependents(j)
	q.listUntold(j)
}

func (q *Queue) add(j *Job) {
	q.jobs[j.ID] = j
	q.lastID = max(q.lastID, j.lastID())
	if j.lastID() > j.ID {
		q.numbered[j] = struct{}{}
	}
	if j.Key != "" {
		q.keys[ownedKey{j.Spec.Owner.UID, j.Key}] = j.ID
	}
	j.next, j.profile, j.flow = 0, profileOf(j.Spec), newFlow(j)
	j.taskAwaited = len(q.dependents[j.ID]) > 0
	j.skipStored()
	q.userOf(j).queued += j.Count(job.Pending) + j.Count(job.Running)
	for _, task := range j.Tasks {
		if task.State == job.Running {
			q.occupy(j, task)
		}
	}
	q.listUntold(j)
	q.deferred.add(j)
	q.startAwaiting(j)
	q.relistAll(j)
}

func (q *Queue) occupy(j *Job, task *Task) {
	spec := j.SpecOf(task.Grant.Attempt.Task)
	for _, share := range task.Grant.Parts(spec) {
		l := q.loads[share.Node]
		if l == nil {
			l = &load{attempts: map[job.Attempt]struct{}{}}
			q.loads[share.Node] = l
		}
		l.attempts[task.Grant.Attempt] = struct{}{}
		l.Resources = l.plus(share.Resources)
	}
	q.userOf(j).hold(spec.CPUs, task.Grant.Speed, 1)
	q.planner.occupied(j, task)
}

func (q *Queue) vacate(j *Job, task *Task) {
	spec := j.SpecOf(task.Grant.Attempt.Task)
	for _, share := range task.Grant.Parts(spec) {
		l := q.loads[share.Node]
		l.Resources = l.minus(share.Resources)
		if delete(l.attempts, task.Grant.Attempt); len(l.attempts) == 0 {
			delete(q.loads, share.Node)
		}
	}
	q.userOf(j).hold(spec.CPUs, task.Grant.Speed, -1)
	q.planner.vacated(j, task)
	task.Grant = nil
}

// update is the one way to change a task's state, since that moves it between lanes.
func (q *Queue) update(j *Job, number int, outcome job.Outcome, more func(*Task)) {
	q.enlist(j, number, false)
	if j.Tasks[number].IsAsleep() {
		j.Summary.Asleep--
	}
	task := j.store(number, outcome)
	if more(task); task.State.Final() {
		task.Sleep = nil
	} else if task.IsAsleep() {
		j.Summary.Asleep++
	}
	q.relist(j, number)
	q.relist(j, unstored)
	q.informSteps(j, number)
}

func (q *Queue) start(j *Job, s *Start, now time.Time) {
	last := j.Task(s.Attempt.Task)
	// Why the last attempt ended stays on show while the next one runs.
	q.update(j, s.Attempt.Task, job.Outcome{State: job.Running, Reason: last.Reason}, func(task *Task) {
		if task.Earlier = s.Spent; task.Slept().Save != nil {
			task.Woken, task.EarlierCPU = task.Woken+1, task.EarlierCPU+last.CPUTime
		} else if task.Woken, task.EarlierCPU = 0, 0; task.Attempts > 0 {
			task.Restarts++
		}
		task.Attempts, task.Node, task.Memory, task.Grant, task.Speed = s.Attempt.Number, s.Node, s.Memory, s, float32(s.Speed)
		task.Started, task.Ended, task.Others = now, time.Time{}, nil
		for _, share := range s.Shares[min(1, len(s.Shares)):] {
			task.Others = append(task.Others, share.Node)
		}
		q.charge(j, now)
		q.occupy(j, task)
	})
	j.Summary.Attempts++
	if j.Summary.Started.IsZero() {
		j.Summary.Started = now
	}
}

func (q *Queue) end(j *Job, e *End, now time.Time) {
	q.update(j, e.Attempt.Task, e.Outcome, func(task *Task) {
		task.Ended, task.Needs, task.Outlasts = now, max(task.Needs, e.Needs), max(task.Outlasts, e.Outlasts)
		task.Shuns, task.Sleep = e.Failed || task.Moving || e.Outcome.WakeFailure == job.Unrestored, e.Sleep
		if e.Kept {
			task.Retried = task.Attempts
		}
		if e.Failed {
			task.Failures++
		}
		if e.Crashed {
			if task.Crashes++; j.isNewCrash(now) {
				j.Summary.Crashes, j.Summary.Crashed = j.Summary.Crashes+1, seconds(now)
			}
		}
		q.charge(j, now)
		q.past.book(j, task)
		q.past.learn(j, task, e.Failed)
		q.vacate(j, task)
		task.Stopping, task.Moving, task.Requeuing = false, false, false
	})
	j.Summary.CPUTime += e.Outcome.CPUTime
	j.Summary.PeakMemory = max(j.Summary.PeakMemory, e.Outcome.PeakMemory)
}

func (q *Queue) cancel(j *Job, ref job.Ref, reason string, now time.Time) {
	for _, number := range j.Numbers(ref) {
		switch state := j.stateOf(number); {
		case state == job.Running:
			// It keeps its resources until the node has emptied them.
			j.Tasks[number].Stopping = true
		case !state.Final():
			q.update(j, number, cancelled(reason), func(task *Task) { task.Ended = now })
		}
	}
	if ref.Task == nil && !j.Cancelled {
		j.Cancelled, j.OnHold, j.Reason = true, false, reason
		q.relistAll(j)
	}
}

func (q *Queue) retry(j *Job, ref job.Ref, afresh bool) {
	for _, number := range j.Numbers(ref) {
		ended := retryable(j.stateOf(number))
		if !ended && !j.Tasks[number].isRousable(afresh) {
			continue
		}
		q.update(j, number, job.Outcome{State: job.Pending}, func(task *Task) {
			sleep := task.Slept()
			if ended && task.Crashes < maxTaskCrashes && sleep.Save == nil { // or else what a lost attempt appended is still to be taken back
				task.Retried = task.Attempts
			}
			task.Outlasts, task.Failures, task.Crashes, task.Shuns, task.Sleep = 0, 0, 0, false, nil
			if sleep.Save != nil && !afresh {
				task.Sleep = &Sleep{Save: sleep.Save, Spent: sleep.Spent, At: sleep.At, PowerBack: sleep.PowerBack}
			}
		})
	}
	if ref.Task == nil && j.Cancelled {
		j.Cancelled, j.Reason = false, ""
		q.relistAll(j)
	}
	j.Summary.Retried = true
	q.doubt(j)
}
