package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

func node(name job.NodeName, cpus int) Node {
	return Node{Name: name, Resources: Resources{CPUs: cpus, Memory: quantity.Bytes(cpus) * quantity.GiB}}
}

func (q *Queue) submit(spec job.Spec, array string) job.ID {
	j := &Job{ID: q.LastID() + 1, Spec: &spec}
	if array != "" {
		j.Array, _ = job.ParseArray(array)
	}
	q.Apply(Change{Add: j}, time.Time{})
	return j.ID
}

func (q *Queue) startAll(nodes ...Node) (started []string) {
	for _, start := range q.Place(nodes) {
		q.Apply(Change{Start: &start}, time.Time{})
		started = append(started, fmt.Sprint(start.Attempt, "@", start.Node))
	}
	return started
}

func (q *Queue) finish(attempt job.Attempt, state job.State, nodes ...Node) {
	q.Apply(Change{End: new(q.Judge(attempt, job.Outcome{State: state}, nodes))}, time.Time{})
}

func TestAWideJobKeepsOneNodeAndLeavesTheOthersInUse(t *testing.T) {
	q, a, b := NewQueue(0), node("a", 2), node("b", 1)
	q.submit(job.Spec{CPUs: 1}, "")
	q.submit(job.Spec{CPUs: 2}, "")
	q.submit(job.Spec{CPUs: 1}, "1-3")
	if diff := gocmp.Diff([]string{"1.0.1@a", "3.1.1@b"}, q.startAll(a, b)); diff != "" {
		t.Fatal(diff)
	}
	q.finish(job.Attempt{Job: 1, Number: 1}, job.Completed)
	if diff := gocmp.Diff([]string{"2.0.1@a"}, q.startAll(a, b)); diff != "" {
		t.Fatal(diff)
	}
}

func TestMemoryDoublesUpToAWholeNode(t *testing.T) {
	q, a := NewQueue(0), node("a", 3)
	j := q.Job(q.submit(job.Spec{CPUs: 1}, ""))
	var granted []quantity.Bytes
	for len(q.startAll(a)) > 0 {
		granted = append(granted, j.Task(0).Memory/quantity.GiB)
		q.finish(q.Running("a")[0], job.OutOfMemory, a)
	}
	if !slices.Equal(granted, []quantity.Bytes{1, 2, 3}) || j.State() != job.OutOfMemory {
		t.Errorf("it got %d GiB and is %s, want 1, 2 and 3 and out_of_memory", granted, j.State())
	}
}

// model does to a queue whatever users and nodes can.
type model struct {
	q         *Queue
	nodes     []Node
	completed map[job.Attempt]bool // by task, with no number
}

func (m *model) Submit(t *rapid.T) {
	spec := job.Spec{CPUs: rapid.IntRange(1, 4).Draw(t, "cpus"), Memory: quantity.Bytes(rapid.IntRange(0, 4).Draw(t, "GiB")) * quantity.GiB}
	m.q.submit(spec, rapid.SampledFrom([]string{"", "1-5", "0-20:4%2", "7"}).Draw(t, "array"))
}

func (m *model) Place(t *rapid.T) {
	nodes := m.nodes[:rapid.IntRange(0, len(m.nodes)).Draw(t, "nodes")]
	// A queue that is read back from a snapshot must decide alike.
	restored := NewQueue(0)
	for j := range m.q.Jobs() {
		restored.Apply(Change{Add: j}, time.Time{})
	}
	if diff := gocmp.Diff(m.q.startAll(nodes...), restored.startAll(nodes...)); diff != "" {
		t.Fatal(diff)
	}
}

func (m *model) End(t *rapid.T) {
	running := m.q.Running(rapid.SampledFrom(m.nodes).Draw(t, "node").Name)
	if len(running) == 0 {
		return
	}
	attempt := rapid.SampledFrom(running).Draw(t, "attempt")
	state := rapid.SampledFrom([]job.State{job.Completed, job.Failed, job.Lost, job.OutOfMemory, job.Held}).Draw(t, "state")
	stopping := m.q.Job(attempt.Job).Task(attempt.Task).Stopping
	m.q.finish(attempt, state, m.nodes...)
	if now := m.q.Job(attempt.Job).Task(attempt.Task).State; state == job.Lost && !stopping && now != job.Pending {
		t.Fatalf("promise 5: a lost attempt left its task %s", now)
	}
	m.completed[job.Attempt{Job: attempt.Job, Task: attempt.Task}] = state == job.Completed
}

func (m *model) CancelOrRetry(t *rapid.T) {
	if m.q.LastID() == 0 {
		return
	}
	j := m.q.Job(job.ID(rapid.IntRange(1, m.q.Len()).Draw(t, "job")))
	ref := job.Ref{Job: j.ID}
	if rapid.Bool().Draw(t, "one task") {
		ref.Task = new(j.Array.At(rapid.IntRange(0, j.Array.Len()-1).Draw(t, "position")))
	}
	m.q.Apply(rapid.SampledFrom([]Change{{Cancel: &ref}, {Retry: &ref}}).Draw(t, "change"), time.Time{})
}

func (m *model) Check(t *rapid.T) {
	used := map[job.NodeName]Resources{}
	for j := range m.q.Jobs() {
		counts := map[job.State]int{}
		for position := range j.Array.Len() {
			task := j.Task(j.Array.At(position))
			if counts[task.State]++; task.State == job.Running {
				used[task.Node] = Resources{used[task.Node].CPUs + j.Spec.CPUs, used[task.Node].Memory + task.Memory}
			}
			if m.completed[job.Attempt{Job: j.ID, Task: j.Array.At(position)}] != (task.State == job.Completed) {
				t.Fatalf("job %d has a task that is %s against its last outcome", j.ID, task.State)
			}
		}
		for _, state := range States() {
			if j.Count(state) != counts[state] {
				t.Fatalf("job %d counts %d %s tasks, and has %d", j.ID, j.Count(state), state, counts[state])
			}
		}
		if counts[job.Running] > cmp.Or(j.Array.Limit, job.MaxTasks) {
			t.Fatalf("job %d runs more tasks than its limit", j.ID)
		}
	}
	for _, n := range m.nodes {
		if u := used[n.Name]; u != m.q.Used(n.Name) || u.CPUs > n.CPUs || u.Memory > n.Memory {
			t.Fatalf("%v runs %v, and is booked for %v", n, u, m.q.Used(n.Name))
		}
	}
}

func TestAnyHistoryKeepsTheBooksAndDrains(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{q: NewQueue(0), nodes: []Node{node("a", 1), node("b", 4), node("c", 2)}, completed: map[job.Attempt]bool{}}
		t.Repeat(rapid.StateMachineActions(m))
		for m.q.startAll(m.nodes...); len(m.q.BusyNodes()) > 0; m.q.startAll(m.nodes...) {
			m.q.finish(m.q.Running(m.q.BusyNodes()[0])[0], job.Completed)
		}
		if m.q.HasPending() {
			t.Fatal("tasks wait although every node is empty")
		}
	})
}

func TestOnlyWhatCanFinishStarts(t *testing.T) {
	q, a := NewQueue(0), node("a", 2)
	a.Left = time.Hour
	q.submit(job.Spec{CPUs: 2, Time: 2 * time.Hour}, "")
	q.submit(job.Spec{CPUs: 2}, "1-2")
	if diff := gocmp.Diff([]string{"2.1.1@a"}, q.startAll(a)); diff != "" {
		t.Fatal(diff)
	}
	// What was evicted after an hour waits for more than an hour, and holds up nothing.
	q.Apply(Change{End: new(q.Judge(q.Running("a")[0], job.Outcome{State: job.Lost, EvictedAfter: time.Hour}, nil))}, time.Time{})
	if diff := gocmp.Diff([]string{"2.2.1@a"}, q.startAll(a)); diff != "" {
		t.Fatal(diff)
	}
	if diff := gocmp.Diff([]string{"1.0.1@b", "2.1.2@b"}, q.startAll(a, node("b", 4))); diff != "" {
		t.Fatal(diff)
	}
}

func TestWakeTakesTheFewest(t *testing.T) {
	q, awake, asleep := NewQueue(0), []Node{node("on", 2)}, []Node{node("a", 2), node("b", 2), node("c", 4), node("d", 2)}
	for _, step := range []struct {
		cpus  int
		array string
		want  []job.NodeName
	}{{1, "1-2", nil}, {1, "1-50%2", []job.NodeName{"a"}}, {3, "", []job.NodeName{"a", "c"}}, {1, "", []job.NodeName{"a", "c"}}, {9, "", []job.NodeName{"a", "c"}}} {
		q.submit(job.Spec{CPUs: step.cpus}, step.array)
		if got := q.Wake(awake, asleep); !slices.Equal(got, step.want) {
			t.Fatalf("after job %d it wakes %v, want %v", q.LastID(), got, step.want)
		}
	}
}
