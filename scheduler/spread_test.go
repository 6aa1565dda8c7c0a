package scheduler

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

func onNodes(count, cpusOnEach int) job.Spec {
	return job.Spec{CPUs: count * cpusOnEach, Divisible: true, Shape: job.Shape{Nodes: count, TasksPerNode: cpusOnEach}}
}

// fitsSomehow tries every way to deal tasks to nodes that have room for so many.
func fitsSomehow(rooms []int, tasks, nodes, least, most int) bool {
	if len(rooms) == 0 {
		return tasks == 0 && nodes == 0
	}
	for taken := least; taken <= min(most, rooms[0]); taken++ {
		if fitsSomehow(rooms[1:], tasks-taken, nodes-1, least, most) {
			return true
		}
	}
	return fitsSomehow(rooms[1:], tasks, nodes, least, most)
}

func TestAShapeStartsWholeExactlyIfItCanBeDealtEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		grain, count := rapid.IntRange(1, 3).Draw(t, "cpus per task"), rapid.IntRange(2, 4).Draw(t, "nodes")
		tasks := rapid.IntRange(count, 3*count).Draw(t, "tasks")
		spec := job.Spec{
			CPUs: tasks * grain, Divisible: true, Memory: quantity.Bytes(rapid.IntRange(1, 4).Draw(t, "GiB")) * quantity.GiB,
			Shape: job.Shape{Nodes: count, Tasks: tasks, CPUsPerTask: grain, MemoryPerNode: true},
		}
		var nodes []Node
		var rooms []int
		for i, cpus := range rapid.SliceOfN(rapid.IntRange(1, 8), 2, 6).Draw(t, "sizes") {
			if nodes = append(nodes, node(job.NodeName(fmt.Sprint("n", i)), cpus, float64(rapid.IntRange(1, 3).Draw(t, "speed")))); nodes[i].Memory >= spec.Memory {
				rooms = append(rooms, cpus/grain)
			}
		}
		least, most := tasks/count, (tasks+count-1)/count
		s, want := newSite(Policy{}, nodes...), fitsSomehow(rooms, tasks, count, least, most)
		j := s.submit(spec, "")
		s.decide()
		if err := Feasible(&spec, nodes, s.now); (err == nil) != want || (j.State() == job.Running) != want {
			t.Fatalf("Feasible = %v and the job is %s, but that it fits is %t", err, j.State(), want)
		} else if !want {
			return
		}
		cpus, shares := 0, j.Task(0).Grant.Shares
		for _, share := range shares {
			if cpus += share.CPUs; share.CPUs != least*grain && share.CPUs != most*grain || share.Memory != spec.Memory {
				t.Fatalf("it gets %v, want from %d to %d tasks and all its memory on each node", shares, least, most)
			}
		}
		if cpus != spec.CPUs || len(s.BusyNodes()) != count {
			t.Fatalf("it gets %v, want %d CPUs on %d nodes", shares, spec.CPUs, count)
		}
	})
}

func TestNodesAreKeptForAJobOnSeveral(t *testing.T) {
	s := newSite(Policy{}, node("a", 2, 1), node("b", 2, 1))
	s.submit(job.Spec{CPUs: 2, Time: time.Hour}, "")
	s.expect(t, "1.0.1@a")
	wide := onNodes(2, 2)
	wide.Priority = 1
	s.submit(wide, "")
	s.submit(job.Spec{Time: 2 * time.Hour}, "")
	s.expect(t)
	s.submit(job.Spec{Time: 50 * time.Minute}, "")
	s.expect(t, "4.0.1@b")
	s.finish("b", job.Completed)
	s.finish("a", job.Completed)
	s.expect(t, "2.0.1@a")
}

func TestAJobOnSeveralNodesWakesAllOfThemOrNone(t *testing.T) {
	awake, asleep := []Node{node("a", 2, 1)}, []Node{node("b", 2, 1), node("c", 2, 1), node("d", 2, 1)}
	for count, want := range map[int][]job.NodeName{3: {"b", "c"}, 5: nil} {
		s := newSite(Policy{}, awake...)
		s.submit(onNodes(count, 1), "")
		if got := s.Wake(s.now, awake, asleep, Policy{}); !slices.Equal(got, want) {
			t.Errorf("a job on %d nodes wakes %v, want %v", count, got, want)
		}
	}
}

func TestWhatBefallsAnyNodeDecidesTheWhole(t *testing.T) {
	for _, test := range []struct{ first, other, want job.State }{
		{job.Completed, job.Cancelled, job.Completed},
		{job.Failed, job.Cancelled, job.Failed},
		{job.Completed, job.Lost, job.Lost},
		{job.Failed, job.Lost, job.Lost},
		{job.Failed, job.OutOfMemory, job.OutOfMemory},
		{job.Cancelled, job.Failed, job.Failed},
		{job.Lost, job.Timeout, job.Lost},
	} {
		got := JudgeParts(job.Outcome{State: test.first, CPUTime: time.Second}, []job.Outcome{{State: test.other, CPUTime: time.Second}})
		if got.State != test.want || got.CPUTime != 2*time.Second {
			t.Errorf("JudgeParts(%s, %s) = %s after %v, want %s after 2s", test.first, test.other, got.State, got.CPUTime, test.want)
		}
	}
}
