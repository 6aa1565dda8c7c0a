package scheduler

import (
	"iter"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// SubmitKey is chosen by the submitter, so that a repeated request makes one job.
type SubmitKey string

// Job is a submission and what has become of it. An array stays one small
// record: a task is stored only once something has happened to it.
type Job struct {
	ID        job.ID        `cbor:"1,keyasint"`
	Key       SubmitKey     `cbor:"2,keyasint,omitempty"`
	Spec      *job.Spec     `cbor:"3,keyasint"`
	Array     job.Array     `cbor:"4,keyasint"`
	Submitted time.Time     `cbor:"5,keyasint"`
	Tasks     map[int]*Task `cbor:"6,keyasint,omitempty"`
	Cancelled bool          `cbor:"7,keyasint,omitempty"` // covers the tasks not in Tasks
	Summary   Summary       `cbor:"8,keyasint,omitzero"`

	next  int   // every position below this one is in Tasks
	again []int // stored tasks that are pending, in rising order
}

// Summary totals the stored tasks, so that a listing never walks them.
type Summary struct {
	States     map[job.State]int `cbor:"1,keyasint,omitempty"`
	Attempts   int               `cbor:"2,keyasint,omitempty"`
	Started    time.Time         `cbor:"3,keyasint,omitzero"`
	Changed    time.Time         `cbor:"4,keyasint,omitzero"`
	CPUTime    time.Duration     `cbor:"5,keyasint,omitempty"`
	PeakMemory quantity.Bytes    `cbor:"6,keyasint,omitempty"`
	Retried    bool              `cbor:"7,keyasint,omitempty"`
}

// Task is one task's latest attempt.
type Task struct {
	job.Outcome `cbor:"1,keyasint"`
	Attempts    int `cbor:"2,keyasint,omitempty"`
	// Retried is the number of attempts before the owner's last retry. Their
	// work is the owner's to keep, and is never rolled back.
	Retried  int            `cbor:"3,keyasint,omitempty"`
	Node     job.NodeName   `cbor:"4,keyasint,omitempty"`
	Memory   quantity.Bytes `cbor:"5,keyasint,omitempty"` // granted to the latest attempt
	Needs    quantity.Bytes `cbor:"6,keyasint,omitempty"` // learnt by running out
	Started  time.Time      `cbor:"7,keyasint,omitzero"`
	Ended    time.Time      `cbor:"8,keyasint,omitzero"`
	Stopping bool           `cbor:"9,keyasint,omitempty"` // cancelled, and its node has not yet confirmed
	// Outlasts is the least that it takes, learnt by being evicted.
	Outlasts time.Duration `cbor:"10,keyasint,omitempty"`
}

// Task gives the record of any task of the job, stored or not.
func (j *Job) Task(number int) Task {
	if task := j.Tasks[number]; task != nil {
		return *task
	}
	if j.Cancelled {
		return Task{Outcome: cancelled()}
	}
	return Task{Outcome: job.Outcome{State: job.Pending}}
}

func cancelled() job.Outcome {
	return job.Outcome{State: job.Cancelled, ExitCode: job.ExitCancelled}
}

// Count gives the number of tasks in a state.
func (j *Job) Count(state job.State) int {
	count := j.Summary.States[state]
	if state == j.Task(-1).State {
		count += j.Array.Len() - len(j.Tasks)
	}
	return count
}

// States lists the states of tasks, the one that speaks for a job first.
func States() [8]job.State {
	return [...]job.State{job.Running, job.Pending, job.Held, job.Failed, job.OutOfMemory, job.Timeout, job.Cancelled, job.Completed}
}

// State sums up the tasks: a job is completed only if all of them are.
func (j *Job) State() job.State {
	for _, state := range States() {
		if j.Count(state) > 0 {
			return state
		}
	}
	return job.Completed
}

// Retryable counts the tasks that a retry would run again.
func (j *Job) Retryable(ref job.Ref) int {
	if ref.Task != nil {
		if retryable(j.Task(*ref.Task).State) {
			return 1
		}
		return 0
	}
	return j.Array.Len() - j.Count(job.Pending) - j.Count(job.Running) - j.Count(job.Completed)
}

func retryable(state job.State) bool {
	return state == job.Held || state.Final() && state != job.Completed
}

// Clone copies everything but the Spec, which never changes.
func (j *Job) Clone() *Job {
	clone := *j
	clone.again = slices.Clone(j.again)
	clone.Summary.States = maps.Clone(j.Summary.States)
	clone.Tasks = maps.Clone(j.Tasks)
	for number, task := range clone.Tasks {
		clone.Tasks[number] = new(*task)
	}
	return &clone
}

// pending yields the tasks that wait, reruns first.
func (j *Job) pending() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, number := range j.again {
			if !yield(number) {
				return
			}
		}
		for position := j.next; position < j.Array.Len() && !j.Cancelled; position++ {
			if number := j.Array.At(position); j.Tasks[number] == nil && !yield(number) {
				return
			}
		}
	}
}

// move stores a task in a new state, and keeps the totals in step.
func (j *Job) move(number int, outcome job.Outcome) *Task {
	task := j.Tasks[number]
	if task == nil {
		if j.Tasks == nil {
			j.Tasks, j.Summary.States = map[int]*Task{}, map[job.State]int{}
		}
		task = &Task{}
		j.Tasks[number] = task
		j.skipStored()
	} else {
		j.Summary.States[task.State]--
	}
	j.Summary.States[outcome.State]++
	task.Outcome = outcome

	switch at, listed := slices.BinarySearch(j.again, number); {
	case outcome.State == job.Pending && !listed:
		j.again = slices.Insert(j.again, at, number)
	case outcome.State != job.Pending && listed && at == 0:
		j.again = j.again[1:] // the usual case, in constant time
	case outcome.State != job.Pending && listed:
		j.again = slices.Delete(j.again, at, at+1)
	}
	return task
}

func (j *Job) skipStored() {
	for j.next < j.Array.Len() && j.Tasks[j.Array.At(j.next)] != nil {
		j.next++
	}
}

// numbers lists the tasks that ref names, leaving out unstored ones if it
// names them all.
func (j *Job) numbers(ref job.Ref) []int {
	if ref.Task != nil {
		return []int{*ref.Task}
	}
	return slices.Sorted(maps.Keys(j.Tasks))
}
