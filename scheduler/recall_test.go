package scheduler

import (
	"slices"
	"testing"

	"nightgrid/internal/job"
)

func TestRecallTakesAsFewLentNodesAsOurOwnTasksNeed(t *testing.T) {
	nodes := []Node{node("a", 2, 1), node("b", 2, 1), node("c", 2, 1)}
	s := newSite(Policy{}, nodes...)
	for _, name := range []job.NodeName{"a", "b", "c", "c"} {
		s.submit(job.Spec{CPUs: 2, Only: []job.NodeName{name}, Exclusive: true, Pilot: true}, "")
	}
	s.decide()
	for _, step := range []struct {
		array string
		want  []job.NodeName
	}{{"1-2", []job.NodeName{"a"}}, {"1", []job.NodeName{"a", "b"}}} {
		s.submit(job.Spec{}, step.array)
		if got := s.Recall(s.now, nil, nodes, Policy{}); !slices.Equal(got, step.want) {
			t.Errorf("Recall = %v, want %v", got, step.want)
		}
	}
}
