package scheduler

import (
	"testing"
	"time"

	"nightgrid/internal/job"
)

func TestAJobWaitsForItsTimeAndHoldsUpNoOther(t *testing.T) {
	s := newSite(Policy{}, node("a", 2, 1))
	for id, wait := range []time.Duration{3 * time.Hour, time.Minute} {
		s.do(Change{Add: &Job{ID: job.ID(id + 1), Spec: &job.Spec{CPUs: 1}, Submitted: s.now, NotBefore: s.now.Add(wait)}})
		s.expect(t)
	}
	s.submit(job.Spec{}, "")
	s.expect(t, "3.0.1@a")
	s.finish("a", job.Completed)
	for _, step := range []struct {
		wait time.Duration
		want []string
	}{{time.Minute, []string{"2.0.1@a"}}, {2 * time.Hour, nil}, {59 * time.Minute, []string{"1.0.1@a"}}} {
		if s.pass(step.wait); s.IsIdle() {
			t.Fatal("the queue is idle while a job waits for its time")
		}
		s.expect(t, step.want...)
	}
}

func TestUnstartedLeavesOutWhatHasRunOrWasCancelled(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 1))
	j := s.submit(job.Spec{}, "1-6,10-14:2")
	s.expect(t, "1.1.1@a")
	s.do(Change{Cancel: &job.Ref{Job: j.ID, Task: new(4)}})
	if got, want := j.Unstarted().String(), "2-3,5-6,10,12,14"; got != want {
		t.Errorf("Unstarted = %s, want %s", got, want)
	}
}
