// Package scheduler holds the jobs and decides where they run.
//
// It is pure: it owns no clock, socket, goroutine or randomness, and no
// decision depends on map order. Place and Judge only read the queue and return
// decisions. Apply alone changes it, and makes no decisions, so a journal of
// changes replays alike under a later policy.
package scheduler

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Change is one step of the queue. Exactly one field is set.
type Change struct {
	// Add brings in a new job, or one from the history that is to be retried.
	Add    *Job     `cbor:"1,keyasint,omitempty"`
	Start  *Start   `cbor:"2,keyasint,omitempty"`
	End    *End     `cbor:"3,keyasint,omitempty"`
	Cancel *job.Ref `cbor:"4,keyasint,omitempty"`
	Retry  *job.Ref `cbor:"5,keyasint,omitempty"`
	// Remove drops finished jobs that the history now holds.
	Remove []job.ID `cbor:"6,keyasint,omitempty"`
}

// Start gives an attempt its node.
type Start struct {
	Attempt job.Attempt    `cbor:"1,keyasint"`
	Node    job.NodeName   `cbor:"2,keyasint"`
	Memory  quantity.Bytes `cbor:"3,keyasint"`
}

// End closes an attempt. A pending outcome means that the task runs again.
type End struct {
	Attempt  job.Attempt    `cbor:"1,keyasint"`
	Outcome  job.Outcome    `cbor:"2,keyasint"`
	Needs    quantity.Bytes `cbor:"3,keyasint,omitempty"`
	Outlasts time.Duration  `cbor:"4,keyasint,omitempty"`
}

// Resources is an amount of a node.
type Resources struct {
	CPUs   int
	Memory quantity.Bytes
}

type load struct {
	Resources
	attempts map[job.Attempt]struct{}
}

// Queue is every job that is not yet in the history.
type Queue struct {
	lastID  job.ID
	jobs    map[job.ID]*Job
	keys    map[ownedKey]job.ID
	waiting []job.ID // jobs with pending tasks, oldest first
	loads   map[job.NodeName]*load
}

type ownedKey struct {
	uid uint32
	key SubmitKey
}

// NewQueue makes an empty queue that numbers its jobs from lastID + 1.
func NewQueue(lastID job.ID) *Queue {
	return &Queue{lastID: lastID, jobs: map[job.ID]*Job{}, keys: map[ownedKey]job.ID{}, loads: map[job.NodeName]*load{}}
}

// LastID is the highest id ever given out.
func (q *Queue) LastID() job.ID { return q.lastID }

// Len counts the jobs.
func (q *Queue) Len() int { return len(q.jobs) }

// HasPending reports whether any task waits.
func (q *Queue) HasPending() bool { return len(q.waiting) > 0 }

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
	return slices.SortedFunc(maps.Keys(l.attempts), func(a, b job.Attempt) int {
		return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Task, b.Task))
	})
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
	var changed *Job
	switch {
	case change.Add != nil:
		q.add(change.Add.Clone())
	case change.Start != nil:
		changed = q.start(*change.Start, now)
	case change.End != nil:
		changed = q.end(*change.End, now)
	case change.Cancel != nil:
		changed = q.cancel(*change.Cancel, now)
	case change.Retry != nil:
		changed = q.retry(*change.Retry)
	}
	if changed != nil {
		changed.Summary.Changed = now
		q.list(changed)
	}
	for _, id := range change.Remove {
		delete(q.keys, ownedKey{q.jobs[id].Spec.Owner.UID, q.jobs[id].Key})
		delete(q.jobs, id)
	}
}

func (q *Queue) add(j *Job) {
	q.jobs[j.ID] = j
	q.lastID = max(q.lastID, j.ID)
	if j.Key != "" {
		q.keys[ownedKey{j.Spec.Owner.UID, j.Key}] = j.ID
	}
	j.next, j.again = 0, nil
	j.skipStored()
	for number, task := range j.Tasks {
		if task.State == job.Pending {
			j.again = append(j.again, number)
		}
		if task.State == job.Running {
			q.occupy(j, job.Attempt{Job: j.ID, Task: number, Number: task.Attempts})
		}
	}
	slices.Sort(j.again)
	q.list(j)
}

// list keeps a job in q.waiting exactly while it has pending tasks.
func (q *Queue) list(j *Job) {
	at, listed := slices.BinarySearch(q.waiting, j.ID)
	switch waits := j.Count(job.Pending) > 0; {
	case waits && !listed:
		q.waiting = slices.Insert(q.waiting, at, j.ID)
	case !waits && listed && at == 0:
		q.waiting = q.waiting[1:]
	case !waits && listed:
		q.waiting = slices.Delete(q.waiting, at, at+1)
	}
}

func (q *Queue) occupy(j *Job, attempt job.Attempt) {
	task := j.Tasks[attempt.Task]
	l := q.loads[task.Node]
	if l == nil {
		l = &load{attempts: map[job.Attempt]struct{}{}}
		q.loads[task.Node] = l
	}
	l.attempts[attempt] = struct{}{}
	l.CPUs += j.Spec.CPUs
	l.Memory += task.Memory
}

func (q *Queue) start(s Start, now time.Time) *Job {
	j := q.jobs[s.Attempt.Job]
	// Why the last attempt ended stays on show while the next one runs.
	task := j.move(s.Attempt.Task, job.Outcome{State: job.Running, Reason: j.Task(s.Attempt.Task).Reason})
	task.Attempts, task.Node, task.Memory = s.Attempt.Number, s.Node, s.Memory
	task.Started, task.Ended = now, time.Time{}
	j.Summary.Attempts++
	if j.Summary.Started.IsZero() {
		j.Summary.Started = now
	}
	q.occupy(j, s.Attempt)
	return j
}

func (q *Queue) end(e End, now time.Time) *Job {
	j := q.jobs[e.Attempt.Job]
	task := j.move(e.Attempt.Task, e.Outcome)
	task.Ended, task.Stopping, task.Needs = now, false, max(task.Needs, e.Needs)
	task.Outlasts = max(task.Outlasts, e.Outlasts)
	j.Summary.CPUTime += e.Outcome.CPUTime
	j.Summary.PeakMemory = max(j.Summary.PeakMemory, e.Outcome.PeakMemory)

	l := q.loads[task.Node]
	l.CPUs -= j.Spec.CPUs
	l.Memory -= task.Memory
	if delete(l.attempts, e.Attempt); len(l.attempts) == 0 {
		delete(q.loads, task.Node)
	}
	return j
}

func (q *Queue) cancel(ref job.Ref, now time.Time) *Job {
	j := q.jobs[ref.Job]
	for _, number := range j.numbers(ref) {
		switch state := j.Task(number).State; {
		case state == job.Running:
			// It keeps its resources until the node has emptied them.
			j.Tasks[number].Stopping = true
		case !state.Final():
			j.move(number, cancelled()).Ended = now
		}
	}
	j.Cancelled = j.Cancelled || ref.Task == nil
	return j
}

func (q *Queue) retry(ref job.Ref) *Job {
	j := q.jobs[ref.Job]
	for _, number := range j.numbers(ref) {
		if retryable(j.Task(number).State) {
			task := j.move(number, job.Outcome{State: job.Pending})
			task.Retried, task.Outlasts = task.Attempts, 0
		}
	}
	j.Cancelled = j.Cancelled && ref.Task != nil
	j.Summary.Retried = true
	return j
}
