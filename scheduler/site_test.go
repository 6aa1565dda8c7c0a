package scheduler

import (
	"fmt"
	"slices"

	"time"

	"pgregory.net/rapid"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

func node(name job.NodeName, cpus int, speed float64) Node {
	return Node{Name: name, Speed: speed, Resources: Resources{CPUs: cpus, Memory: quantity.Bytes(cpus) * quantity.GiB}}
}

// site is a queue with a clock.
type site struct {
	*Queue
	now time.Time
}

func morning() time.Time { return time.Date(2027, time.January, 4, 8, 0, 0, 0, time.UTC) }

func newSite(policy Policy, nodes ...Node) *site {
	s := &site{NewQueue(0), morning()}
	s.Planner().Survey(nodes, policy)
	return s
}

func (s *site) do(change Change) { s.Apply(change, s.now) }

func (s *site) add(j *Job) *Job {
	j.ID, j.Submitted, j.Spec.CPUs = s.LastID()+1, s.now, max(1, j.Spec.CPUs)
	s.do(Change{Add: j})
	return s.Job(j.ID)
}

func (s *site) submit(spec job.Spec, array string) *Job {
	j := &Job{Spec: &spec}
	if array != "" {
		j.Array, _ = job.ParseArray(array)
	}
	return s.add(j)
}

func (s *site) decide() (changes []Change) {
	s.Planner().Decide(s.now, func(change Change) {
		s.do(change)
		changes = append(changes, change)
	})
	return changes
}

// expect has the planner decide, and names its starts like 1.0.1@a.
func (s *site) expect(t rapid.TB, want ...string) {
	t.Helper()
	var got []string
	for _, change := range s.decide() {
		if change.Start != nil {
			got = append(got, fmt.Sprint(change.Start.Attempt, "@", change.Start.Node))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("after %v it starts %v, want %v", s.now.Sub(morning()), got, want)
	}
}

func (s *site) pass(span time.Duration) { s.now = s.now.Add(span) }

func (s *site) end(attempt job.Attempt, outcome job.Outcome) {
	s.do(Change{End: new(s.Planner().Judge(attempt, outcome, s.now))})
}

// finish ends a node's oldest attempt.
func (s *site) finish(node job.NodeName, state job.State) {
	s.end(s.Running(node)[0], job.Outcome{State: state})
}

// work runs for a span, in which each attempt takes its job's time, and gives each user's CPU seconds.
func (s *site) work(span time.Duration, takes map[job.ID]time.Duration) map[uint32]float64 {
	const step = 10 * time.Second
	used := map[uint32]float64{}
	for range span / step {
		s.decide()
		s.pass(step)
		for _, name := range s.BusyNodes() {
			for _, attempt := range s.Running(name) {
				j := s.Job(attempt.Job)
				if used[j.Spec.Owner.UID] += step.Seconds(); s.now.Sub(j.Tasks[attempt.Task].Started) >= takes[j.ID] {
					s.end(attempt, job.Outcome{State: job.Completed})
				}
			}
		}
	}
	return used
}

func alice() job.Owner { return job.Owner{UID: 1, Name: "alice"} }
func bob() job.Owner   { return job.Owner{UID: 2, Name: "bob"} }
