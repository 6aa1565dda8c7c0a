package scheduler

import (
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
// A head has two of each, so the small fields stand together, with no padding between.
type Job struct {
	ID        job.ID        `cbor:"1,keyasint"`
	Key       SubmitKey     `cbor:"2,keyasint,omitempty"`
	Spec      *job.Spec     `cbor:"3,keyasint"`
	Array     job.Array     `cbor:"4,keyasint"`
	Submitted time.Time     `cbor:"5,keyasint"`
	Tasks     map[int]*Task `cbor:"6,keyasint,omitempty"`
	Summary   Summary       `cbor:"8,keyasint,omitzero"`
	// Workflow comes with an Array that numbers its steps from 1.
	Workflow job.Workflow `cbor:"9,keyasint,omitempty"`
	// Awaits is the dependencies that have not been met.
	Awaits []job.Dependency `cbor:"10,keyasint,omitempty"`
	// Reason says why the scheduler has cancelled it or put it on hold.
	Reason string `cbor:"12,keyasint,omitempty"`
	// NotBefore keeps it from starting, and is zero from then on.
	NotBefore time.Time `cbor:"50,keyasint,omitzero"`
	// Ready is when a retry, a release or another job's end let it start to wait.
	Ready     float64 `cbor:"13,keyasint,omitempty"`
	Cancelled bool    `cbor:"7,keyasint,omitempty"`  // covers the tasks not in Tasks
	OnHold    bool    `cbor:"11,keyasint,omitempty"` // keeps its pending tasks from starting
	// Told is the events that its owner has heard of.
	Told job.Events `cbor:"30,keyasint,omitempty"`

	// taskAwaited is true if another job may depend on a single task of it.
	taskAwaited bool
	next        int // every position below this one is in Tasks
	profile
	flow *flow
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
	// Crashes counts the times since its last release that nodes have died under it, and Crashed is the last.
	Crashes int32   `cbor:"8,keyasint,omitempty"`
	Crashed float64 `cbor:"9,keyasint,omitempty"`
	Asleep  int     `cbor:"10,keyasint,omitempty"` // of the pending tasks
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
	// Outlasts is the least that it takes on the reference machine, learnt by being evicted.
	Outlasts time.Duration `cbor:"10,keyasint,omitempty"`
	// Grant is what the attempt holds, for as long as it runs.
	Grant *Start  `cbor:"11,keyasint,omitempty"`
	Speed float32 `cbor:"12,keyasint,omitempty"` // of its node, at its start
	// Failures and Crashes count from the owner's last retry.
	Failures int16  `cbor:"13,keyasint,omitempty"`
	Crashes  int16  `cbor:"14,keyasint,omitempty"` // of its node
	Moving   bool   `cbor:"15,keyasint,omitempty"` // stopped to run elsewhere, and its node has not yet confirmed
	Moved    bool   `cbor:"16,keyasint,omitempty"` // which happens once at most
	Shuns    bool   `cbor:"17,keyasint,omitempty"` // the next attempt is better off on another node
	Sleep    *Sleep `cbor:"18,keyasint,omitempty"`
	// Woken counts the latest attempts in a row that carried on from a save, and Restarts all others but the first.
	Woken    int32 `cbor:"19,keyasint,omitempty"`
	Restarts int32 `cbor:"20,keyasint,omitempty"`
	// Earlier is the run time that the latest attempt woke with, and EarlierCPU that of those before it.
	Earlier    time.Duration `cbor:"21,keyasint,omitempty"`
	EarlierCPU time.Duration `cbor:"22,keyasint,omitempty"`
	Requeuing  bool          `cbor:"30,keyasint,omitempty"` // stopped to begin again, and its node has not yet confirmed
	// Others are the latest attempt's nodes besides Node.
	Others []job.NodeName `cbor:"50,keyasint,omitempty"`
}

// IsTold is true of a running task that its node must stop.
func (t *Task) IsTold() bool { return t.Stopping || t.Moving || t.Requeuing }

// NewWorkflow makes the job that runs steps, of which there must be some.
func NewWorkflow(spec *job.Spec, steps job.Workflow) *Job {
	return &Job{Spec: spec, Workflow: steps, Array: job.Array{Spans: []job.Span{{First: 1, Count: len(steps), Step: 1}}}}
}

// SpecOf is what one task asks for.
func (j *Job) SpecOf(number int) *job.Spec {
	switch {
	case j.flow != nil:
		return j.flow.steps[number-1].spec
	case j.Workflow != nil:
		return j.Spec.ForStep(&j.Workflow[number-1])
	}
	return j.Spec
}

// Task gives the record of any task of the job, stored or not.
func (j *Job) Task(number int) Task {
	if task := j.Tasks[number]; task != nil {
		return *task
	}
	if j.Cancelled {
		return Task{Outcome: cancelled(j.Reason)}
	}
	return Task{Outcome: job.Outcome{State: job.Pending}}
}

func cancelled(reason string) job.Outcome {
	return job.Outcome{State: job.Cancelled, ExitCode: job.ExitCancelled, Reason: reason}
}

func (j *Job) stateOf(number int) job.State {
	switch task := j.Tasks[number]; {
	case task != nil:
		return task.State
	case j.Cancelled:
		return job.Cancelled
	}
	return job.Pending
}

// StateOf is the state of the job, or of the one task that ref names.
func (j *Job) StateOf(ref job.Ref) job.State {
	if ref.Task != nil {
		return j.stateOf(*ref.Task)
	}
	return j.State()
}

// Count gives the number of tasks in a state.
func (j *Job) Count(state job.State) int {
	count := j.Summary.States[state]
	if state == j.stateOf(unstored) {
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
		if retryable(j.stateOf(*ref.Task)) {
			return 1
		}
		return 0
	}
	return j.Array.Len() - j.Count(job.Pending) - j.Count(job.Running) - j.Count(job.Completed)
}

func retryable(state job.State) bool {
	return state == job.Held || state.Final() && state != job.Completed
}

// Clone copies all that is stored and can change.
func (j *Job) Clone() *Job {
	clone := *j
	clone.flow, clone.Awaits = nil, slices.Clone(j.Awaits)
	clone.Summary.States = maps.Clone(j.Summary.States)
	clone.Tasks = maps.Clone(j.Tasks)
	for number, task := range clone.Tasks {
		clone.Tasks[number] = new(*task)
	}
	return &clone
}

// store puts a task in a new state, and keeps the totals in step.
func (j *Job) store(number int, outcome job.Outcome) *Task {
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
	return task
}

func (j *Job) skipStored() {
	for j.next < j.Array.Len() && j.Tasks[j.Array.At(j.next)] != nil {
		j.next++
	}
}

// Numbers lists the tasks that ref names, leaving out unstored ones if it
// names them all.
func (j *Job) Numbers(ref job.Ref) []int {
	if ref.Task != nil {
		return []int{*ref.Task}
	}
	return slices.Sorted(maps.Keys(j.Tasks))
}
