package scheduler

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

const modelBandwidth = 100 * quantity.MiB

// model does to a queue whatever users and nodes can. A twin has the same events.
type model struct {
	s, twin   *site
	nodes, up []Node
	policy    Policy
	completed map[job.Attempt]bool // by task, with no number
	// unmet is the dependencies that have never been seen to hold.
	unmet map[job.ID][]job.Dependency
}

func newModel(t *rapid.T) *model {
	m := &model{completed: map[job.Attempt]bool{}, unmet: map[job.ID][]job.Dependency{}, policy: Policy{Users: map[string]Limits{"bob": {CPUs: 6, Running: 3}}}}
	m.nodes = []Node{node("a", 1, 3), node("b", 4, 1), node("c", 2, 0.5), node("d", 2, 2)}
	// A large site takes shortcuts that a small one does not.
	for i := range rapid.SampledFrom([]int{0, 0, 0, fewHosts}).Draw(t, "others") {
		m.nodes = append(m.nodes, node(job.NodeName(fmt.Sprint("x", i)), 1, 1))
		m.nodes[len(m.nodes)-1].Lacks = []job.Image{job.DefaultImage}
	}
	for i := range m.nodes {
		m.nodes[i].Room, m.nodes[i].Bandwidth = []job.RoomName{"one", "two"}[min(1, i/2)], modelBandwidth
	}
	m.up, m.s, m.twin = m.nodes, newSite(m.policy, m.nodes...), newSite(m.policy, m.nodes...)
	return m
}

func (m *model) do(change Change) {
	m.s.do(change)
	m.twin.do(change)
	m.noteDependencies()
}

func (m *model) noteDependencies() {
	for id, list := range m.unmet {
		m.unmet[id] = slices.DeleteFunc(list, func(d job.Dependency) bool {
			state := m.s.Job(d.Ref.Job).StateOf(d.Ref)
			return state.Final() && (d.On == job.AfterAny || d.On == job.AfterOK && state == job.Completed || d.On == job.AfterFailed && state != job.Completed)
		})
	}
}

func (m *model) someRef(t *rapid.T) job.Ref {
	if m.s.Len() == 0 {
		t.Skip("no job")
	}
	j := m.s.Job(job.ID(rapid.IntRange(1, m.s.Len()).Draw(t, "job")))
	if rapid.Bool().Draw(t, "one task") {
		return job.Ref{Job: j.ID, Task: new(j.Array.At(rapid.IntRange(0, j.Array.Len()-1).Draw(t, "position")))}
	}
	return job.Ref{Job: j.ID}
}

func (m *model) Submit(t *rapid.T) {
	hours := rapid.SampledFrom([]time.Duration{0, time.Hour, 9 * time.Hour})
	spec := &job.Spec{
		Owner: rapid.SampledFrom([]job.Owner{alice(), bob()}).Draw(t, "owner"), Priority: rapid.IntRange(0, 1).Draw(t, "priority"),
		CPUs: rapid.IntRange(1, 4).Draw(t, "cpus"), Memory: quantity.Bytes(rapid.IntRange(0, 4).Draw(t, "GiB")) * quantity.GiB,
		Time: hours.Draw(t, "limit"), Estimate: hours.Draw(t, "estimate"), Retries: rapid.IntRange(0, 1).Draw(t, "retries"),
		IO: quantity.Bytes(rapid.IntRange(0, 2).Draw(t, "io")) * 60 * quantity.MiB, Divisible: rapid.Bool().Draw(t, "divisible"),
	}
	if spec.Divisible && spec.CPUs%2 == 0 {
		spec.Shape = rapid.SampledFrom([]job.Shape{{}, {Nodes: 2}, {Nodes: 2, MemoryPerNode: true}, {CPUsPerTask: 2}}).Draw(t, "shape")
	}
	j := &Job{Spec: spec}
	if array := rapid.SampledFrom([]string{"", "1-5", "0-20:4%2", "7", "workflow"}).Draw(t, "array"); array == "workflow" {
		steps := make(job.Workflow, 4)
		for i := range steps {
			steps[i].EstimateOn = rapid.SampledFrom([]map[string]time.Duration{nil, {"c": time.Minute}}).Draw(t, "estimates")
			if from := rapid.IntRange(-2, i-1).Draw(t, "after"); from >= 0 {
				steps[i].After = []job.Edge{{From: from}}
			}
		}
		j = NewWorkflow(spec, steps)
	} else if array != "" {
		j.Array, _ = job.ParseArray(array)
	}
	if rapid.Bool().Draw(t, "depends") && m.s.Len() > 0 {
		j.Awaits = []job.Dependency{{Ref: m.someRef(t), On: rapid.SampledFrom([]job.Condition{job.AfterOK, job.AfterFailed, job.AfterAny}).Draw(t, "on")}}
	}
	if Feasible(spec, m.nodes, m.s.now) != nil {
		t.Skip("no node could run it")
	}
	j.ID, j.Submitted = m.s.LastID()+1, m.s.now
	m.unmet[j.ID] = slices.Clone(j.Awaits)
	m.do(Change{Add: j})
}

func (m *model) Decide(t *rapid.T) {
	var changes []Change
	m.s.Planner().Decide(m.s.now, func(change Change) {
		if change.Start != nil {
			m.checkStart(t, change.Start)
		}
		m.s.do(change)
		m.noteDependencies()
		changes = append(changes, change)
	})
	if twins := m.twin.decide(); !reflect.DeepEqual(changes, twins) {
		t.Fatalf("the same events gave other decisions:\n%s", gocmp.Diff(changes, twins))
	}
}

func (m *model) checkStart(t *rapid.T, start *Start) {
	j := m.s.Job(start.Attempt.Job)
	if j.OnHold || len(m.unmet[j.ID]) > 0 || j.Task(start.Attempt.Task).State != job.Pending {
		t.Fatalf("%v starts although it is on hold (%v), awaits %v, or is %s", start.Attempt, j.OnHold, m.unmet[j.ID], j.Task(start.Attempt.Task).State)
	}
	if j.Workflow != nil && slices.ContainsFunc(j.Workflow[start.Attempt.Task-1].After, func(e job.Edge) bool { return j.Task(e.From+1).State != job.Completed }) {
		t.Fatalf("%v starts before a step that it comes after has completed", start.Attempt)
	}
	cpus := 0
	for _, share := range start.Parts(j.Spec) {
		if cpus += share.CPUs; !slices.ContainsFunc(m.up, func(n Node) bool { return n.Name == share.Node && n.Room == start.Room }) {
			t.Fatalf("%v starts on %s, which is down or in another room", start.Attempt, share.Node)
		}
	}
	if cpus != j.Spec.CPUs {
		t.Fatalf("%v gets %d CPUs, want %d", start.Attempt, cpus, j.Spec.CPUs)
	}
}

func (m *model) pass(span time.Duration) {
	m.s.pass(span)
	m.twin.pass(span)
}

func (m *model) Wait(t *rapid.T) {
	m.pass(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Minute, time.Hour, 100 * time.Hour}).Draw(t, "span"))
	m.Decide(t)
}

func (m *model) survey(up []Node) {
	m.up = up
	m.s.Planner().Survey(up, m.policy)
	m.twin.Planner().Survey(up, m.policy)
}

// ComeAndGo leaves the attempts of a node that goes, as a drain does.
func (m *model) ComeAndGo(t *rapid.T) { m.survey(m.nodes[rapid.IntRange(0, 4).Draw(t, "down"):]) }

// Restart reads both queues back from snapshots, of which one has been on disk.
func (m *model) Restart(t *rapid.T) {
	for _, s := range []*site{m.s, m.twin} {
		snapshot := s.Snapshot()
		if s == m.s {
			stored, err := wire.Marshal(snapshot)
			if err == nil {
				snapshot, err = wire.Unmarshal[[]Change](stored)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		s.Queue = NewQueue(0)
		for _, change := range snapshot {
			s.do(change)
		}
	}
	m.survey(m.up)
}

func (m *model) end(attempt job.Attempt, state job.State) {
	m.do(Change{End: new(m.s.Planner().Judge(attempt, job.Outcome{State: state}, m.s.now))})
	m.completed[job.Attempt{Job: attempt.Job, Task: attempt.Task}] = state == job.Completed
}

func (m *model) End(t *rapid.T) {
	if len(m.s.BusyNodes()) == 0 {
		t.Skip("nothing runs")
	}
	attempt := rapid.SampledFrom(m.s.Running(rapid.SampledFrom(m.s.BusyNodes()).Draw(t, "node"))).Draw(t, "attempt")
	state := rapid.SampledFrom([]job.State{job.Completed, job.Failed, job.Lost, job.OutOfMemory, job.Held}).Draw(t, "state")
	stopping := m.s.Job(attempt.Job).Task(attempt.Task).Stopping
	m.end(attempt, state)
	if now := m.s.Job(attempt.Job).Task(attempt.Task).State; state == job.Lost && !stopping && now != job.Pending {
		t.Fatalf("promise 5: a lost attempt left its task %s", now)
	}
	m.Decide(t)
}

func (m *model) Command(t *rapid.T) {
	ref := m.someRef(t)
	m.do(rapid.SampledFrom([]Change{{Cancel: &ref}, {Retry: &ref}, {Hold: ref.Job}, {Release: ref.Job}}).Draw(t, "change"))
}

func (m *model) Explain(t *rapid.T) {
	ref := m.someRef(t)
	j := m.s.Job(ref.Job)
	if number, waits := j.FirstPending(ref); waits {
		if e := m.s.Explain(j, number, m.s.now, m.nodes, m.policy); e.Waits == "" && e.Start.Before(m.s.now) || e.Ahead < 0 {
			t.Fatalf("Explain(%v) = %+v, want an obstacle or a start to come", ref, e)
		}
	}
}

func (m *model) Check(t *rapid.T) {
	used, io, bobs := map[job.NodeName]Resources{}, map[job.RoomName]quantity.Bytes{}, Limits{}
	for j := range m.s.Jobs() {
		counts := map[job.State]int{}
		for position := range j.Array.Len() {
			task := j.Task(j.Array.At(position))
			if counts[task.State]++; task.State == job.Running {
				for _, share := range task.Grant.Parts(j.Spec) {
					used[share.Node] = used[share.Node].plus(share.Resources)
				}
				io[task.Grant.Room] += task.Grant.IO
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
		if j.Spec.Owner.Name == "bob" {
			bobs.Running, bobs.CPUs = bobs.Running+counts[job.Running], bobs.CPUs+counts[job.Running]*j.Spec.CPUs
		}
		if limits := m.policy.LimitsOf("bob"); counts[job.Running] > cmp.Or(j.Array.Limit, job.MaxTasks) || bobs.CPUs > limits.CPUs || bobs.Running > limits.Running {
			t.Fatalf("job %d runs more than its own limit or its owner's allows", j.ID)
		}
	}
	for _, n := range m.nodes[:4] {
		if u := used[n.Name]; u != m.s.Used(n.Name) || !n.covers(u) || io[n.Room] > n.Bandwidth {
			t.Fatalf("%v runs %v, is booked for %v, and its room moves %v", n, u, m.s.Used(n.Name), io[n.Room])
		}
	}
}

// drain lets all that is left run to its end.
func (m *model) drain(t *rapid.T) {
	m.survey(m.nodes)
	for id := range m.s.LastID() {
		if m.do(Change{Release: id + 1}); m.s.Job(id+1).Count(job.Held) > 0 {
			m.do(Change{Retry: &job.Ref{Job: id + 1}})
		}
	}
	for m.Decide(t); len(m.s.BusyNodes()) > 0; m.Decide(t) {
		m.pass(time.Minute)
		m.end(m.s.Running(m.s.BusyNodes()[0])[0], job.Completed)
	}
	for j := range m.s.Jobs() {
		if !j.State().Final() {
			t.Fatalf("job %d is %s although every node is empty", j.ID, j.State())
		}
	}
}

func TestAnyHistoryKeepsTheRulesAndDrains(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		t.Repeat(rapid.StateMachineActions(m))
		m.drain(t)
	})
}
