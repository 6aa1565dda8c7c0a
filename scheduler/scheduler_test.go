package scheduler

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

func TestAWideJobKeepsOneNodeAndLeavesTheOthersInUse(t *testing.T) {
	s := newSite(Policy{}, node("a", 2, 1), node("b", 1, 1))
	s.submit(job.Spec{}, "")
	s.expect(t, "1.0.1@a")
	s.submit(job.Spec{CPUs: 2}, "")
	s.pass(time.Minute)
	s.submit(job.Spec{}, "1-3")
	s.expect(t, "3.1.1@b")
	s.finish("a", job.Completed)
	s.expect(t, "2.0.1@a")
}

func TestBackfillTakesOnlyWhatEndsInTime(t *testing.T) {
	s := newSite(Policy{}, node("a", 2, 1))
	s.submit(job.Spec{Time: time.Hour}, "")
	s.expect(t, "1.0.1@a")
	s.submit(job.Spec{CPUs: 2, Priority: 1}, "")
	s.submit(job.Spec{Time: 2 * time.Hour}, "")
	s.submit(job.Spec{}, "")
	s.expect(t)
	s.submit(job.Spec{Time: 50 * time.Minute}, "")
	s.expect(t, "5.0.1@a")
}

func TestNoJobStarvesEvenBehindAnOlderOneThatCannotRun(t *testing.T) {
	s := newSite(Policy{}, node("a", 2, 1))
	s.submit(job.Spec{Features: []job.Feature{"gone"}}, "")
	s.pass(time.Hour)
	wide := s.submit(job.Spec{CPUs: 2, Time: 100 * time.Hour, Priority: -1}, "")
	for s.now.Before(morning().Add(8*24*time.Hour)) && wide.State() == job.Pending {
		// Two short jobs always wait, and their ends never coincide.
		for s.Queued(0) < 6 {
			s.submit(job.Spec{Time: 2 * time.Hour}, "")
		}
		if s.decide(); wide.State() == job.Pending {
			s.pass(time.Hour)
			s.finish("a", job.Completed)
		}
	}
	if wide.State() != job.Running {
		t.Errorf("after eight days the wide job is %s, want running", wide.State())
	}
}

func TestBlockedJobsHideNoRunnableOne(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 1))
	for i := range 2000 {
		s.submit(job.Spec{Features: []job.Feature{"gpu"}, Time: time.Duration(1+i) * time.Second}, "")
	}
	s.expect(t)
	s.submit(job.Spec{Time: 9 * time.Hour}, "")
	s.expect(t, "2001.0.1@a")
}

func TestUsersGetTheirSharesWhateverTheirTasksTake(t *testing.T) {
	s := newSite(Policy{Users: map[string]Limits{"bob": {Share: 3}}}, node("a", 4, 1))
	s.submit(job.Spec{Owner: alice()}, "1-1000000")
	s.submit(job.Spec{Owner: bob()}, "1-1000000")
	used := s.work(12*time.Hour, map[job.ID]time.Duration{1: time.Minute, 2: 20 * time.Minute})
	if ratio := used[2] / used[1]; math.Abs(ratio-3) > 0.3 {
		t.Errorf("bob got %.2f times what alice got, want 3", ratio)
	}
}

func TestANewcomerPassesABacklogUntilItsUseHasDecayed(t *testing.T) {
	for pause, want := range map[time.Duration]string{0: "3.0.1@a", 365 * 24 * time.Hour: "2.0.1@a"} {
		s := newSite(Policy{}, node("a", 1, 1))
		s.submit(job.Spec{Owner: alice()}, "")
		s.work(time.Minute, map[job.ID]time.Duration{1: time.Minute})
		s.pass(pause)
		s.submit(job.Spec{Owner: alice()}, "")
		s.submit(job.Spec{Owner: bob(), Time: time.Hour}, "")
		s.expect(t, want)
	}
}

func TestLimitsAndHolds(t *testing.T) {
	s := newSite(Policy{Everyone: Limits{Running: 1}, Users: map[string]Limits{"bob": {Running: 9, CPUs: 4}}}, node("a", 16, 1))
	s.submit(job.Spec{Owner: alice()}, "1-5")
	s.expect(t, "1.1.1@a")
	s.do(Change{Hold: s.submit(job.Spec{Owner: bob(), CPUs: 2}, "1-5").ID})
	s.expect(t)
	s.do(Change{Release: 2})
	s.expect(t, "2.1.1@a", "2.2.1@a")
}

func TestALimitStretchesAndTheChargeFollowsSpeed(t *testing.T) {
	for speed, limit := range map[float64]time.Duration{0.5: 2 * time.Hour, 2: time.Hour} {
		s := newSite(Policy{}, node("a", 1, speed))
		s.submit(job.Spec{Time: time.Hour}, "")
		if got := s.decide()[0].Start.Limit; got != limit {
			t.Errorf("at speed %v an hour's limit is %v, want %v", speed, got, limit)
		}
		s.pass(100 * time.Second)
		s.finish("a", job.Completed)
		var sum Usage
		for _, usage := range s.Ledger() {
			sum = sum.Plus(usage)
		}
		if sum.CPUAsked != 100 || sum.CPUCharged != 100*speed {
			t.Errorf("100 s at speed %v are booked as %+v", speed, sum)
		}
	}
}

func TestWeightsOverruleSpeed(t *testing.T) {
	favoured := node("slow", 1, 1)
	favoured.Priority = 5
	s := newSite(Policy{Weights: Weights{Speed: 1, Priority: 1}}, node("fast", 1, 3), favoured)
	s.submit(job.Spec{}, "")
	s.expect(t, "1.0.1@slow")
}

func TestNoTaskWaitsForAnAttemptOfUnknownLength(t *testing.T) {
	s := newSite(Policy{}, node("fast", 1, 4), node("slow", 1, 1))
	s.submit(job.Spec{Name: "unknown"}, "")
	s.expect(t, "1.0.1@fast")
	s.submit(job.Spec{Time: time.Hour}, "")
	s.expect(t, "2.0.1@slow")
}

func TestAStragglerMovesOnceItsLengthIsKnown(t *testing.T) {
	for estimate, moves := range map[time.Duration]int{0: 0, time.Hour: 1} {
		s := newSite(Policy{}, node("slow", 1, 1))
		j := s.submit(job.Spec{Estimate: estimate}, "")
		s.expect(t, "1.0.1@slow")
		s.pass(10 * time.Second)
		s.Planner().Survey([]Node{node("slow", 1, 1), node("fast", 1, 4)}, Policy{})
		if got := len(s.decide()); got != moves || j.Task(0).Moving != (moves == 1) {
			t.Fatalf("with an estimate of %v there are %d changes, want %d moves", estimate, got, moves)
		} else if moves == 1 {
			s.finish("slow", job.Cancelled)
			s.expect(t, "1.0.2@fast")
		}
	}
}

func TestRepeatedWorkCorrectsASpeed(t *testing.T) {
	s := newSite(Policy{}, node("good", 1, 1), node("hot", 1, 1))
	s.submit(job.Spec{}, "1-1000")
	for tick := 1; tick <= 60; tick++ {
		s.decide()
		s.pass(time.Minute)
		if tick%2 == 0 {
			s.end(s.Running("good")[0], job.Outcome{State: job.Completed, CPUTime: 2 * time.Minute})
		}
		if tick%3 == 0 {
			s.end(s.Running("hot")[0], job.Outcome{State: job.Completed, CPUTime: 3 * time.Minute})
		}
	}
	if good, hot := s.Correction("good"), s.Correction("hot"); good/hot < 1.3 {
		t.Errorf("the corrections are %.2f and %.2f for a node that is 1.5 times as fast as the other", good, hot)
	}
}

func TestBandwidthIsSharedOutAndOtherWorkFillsTheCPUs(t *testing.T) {
	a := node("a", 4, 1)
	a.Bandwidth = 100 * quantity.MiB
	s := newSite(Policy{}, a)
	s.submit(job.Spec{IO: 40 * quantity.MiB}, "1-9")
	s.expect(t, "1.1.1@a", "1.2.1@a")
	s.submit(job.Spec{}, "1-9")
	s.expect(t, "2.1.1@a", "2.2.1@a")
}

func TestAFreeCPUGoesToTheBacklogThatBandwidthHoldsBack(t *testing.T) {
	for without, want := range map[Ability]string{0: "2.3.1@a", IOAwareness: "1.5.1@a"} {
		a := node("a", 6, 1)
		a.Bandwidth = 100 * quantity.MiB
		s := newSite(Policy{Without: without}, a)
		s.do(Change{Hold: s.submit(job.Spec{}, "1-9").ID})
		s.submit(job.Spec{IO: 50 * quantity.MiB}, "1-99%2")
		s.decide()
		s.do(Change{Release: 1})
		s.decide()
		s.end(job.Attempt{Job: 2, Task: 1, Number: 1}, job.Outcome{State: job.Completed})
		s.expect(t, want)
	}
}

func TestTrafficIsLearntAndEnforced(t *testing.T) {
	a := node("a", 4, 1)
	a.Bandwidth = 100 * quantity.MiB
	s := newSite(Policy{}, a)
	s.submit(job.Spec{}, "")
	s.decide()
	s.pass(100 * time.Second)
	s.end(s.Running("a")[0], job.Outcome{State: job.Completed, Traffic: 4000 * quantity.MiB})
	s.submit(job.Spec{}, "1-9")
	if starts := s.decide(); len(starts) != 2 || starts[0].Start.IOLimit != 80*quantity.MiB {
		t.Errorf("%d tasks start, the first as %+v; want 2 that are held to twice 40 MiB/s", len(starts), starts[0].Start)
	}
}

func TestATaskGoesWhereItsDataIs(t *testing.T) {
	nodes := []Node{node("a", 1, 1), node("b", 1, 1)}
	nodes[0].Bandwidth, nodes[1].Bandwidth = Gigabit, Gigabit
	s := newSite(Policy{}, nodes[1])
	s.submit(job.Spec{}, "")
	s.expect(t, "1.0.1@b")
	s.pass(time.Hour)
	s.end(s.Running("b")[0], job.Outcome{State: job.Completed, Traffic: 2 * quantity.GiB})
	s.Planner().Survey(nodes, Policy{})
	s.submit(job.Spec{}, "")
	s.expect(t, "2.0.1@b")
}

func TestADividedJobTakesTheRoomThatFinishesFirst(t *testing.T) {
	nodes := []Node{node("a1", 2, 1), node("a2", 2, 1), node("b1", 2, 2), node("b2", 2, 2), node("c1", 2, 2.1), node("c2", 2, 2.1), node("d1", 2, 9)}
	for i := range nodes {
		nodes[i].Room, nodes[i].Bandwidth = job.RoomName(nodes[i].Name[:1]), Gigabit
	}
	nodes[4].Bandwidth, nodes[5].Bandwidth = Gigabit/10, Gigabit/10
	s := newSite(Policy{}, nodes...)
	s.submit(job.Spec{CPUs: 4, Divisible: true}, "")
	want := []Share{{"b1", nodes[2].Resources}, {"b2", nodes[3].Resources}}
	if diff := cmp.Diff(want, s.decide()[0].Start.Shares); diff != "" {
		t.Error(diff)
	}
}

func TestMemoryDoublesUpToAWholeNode(t *testing.T) {
	s := newSite(Policy{}, node("a", 3, 1))
	j := s.submit(job.Spec{}, "")
	var granted []quantity.Bytes
	for len(s.decide()) > 0 {
		granted = append(granted, j.Task(0).Memory/quantity.GiB)
		s.finish("a", job.OutOfMemory)
	}
	if !slices.Equal(granted, []quantity.Bytes{1, 2, 3}) || j.State() != job.OutOfMemory {
		t.Errorf("it got %d GiB and is %s, want 1, 2 and 3 and out_of_memory", granted, j.State())
	}
}

func TestARetryTakesAnotherNode(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 2), node("b", 1, 1))
	j := s.submit(job.Spec{Retries: 1}, "")
	s.expect(t, "1.0.1@a")
	s.finish("a", job.Failed)
	s.expect(t, "1.0.2@b")
	if s.finish("b", job.Failed); j.State() != job.Failed {
		t.Errorf("after its one retry it is %s, want failed", j.State())
	}
}

func TestAJobThatKeepsKillingNodesIsStopped(t *testing.T) {
	for array, want := range map[string]int{"": maxTaskCrashes, "1-100": maxArrayCrashes} {
		s := newSite(Policy{}, node("a", 1, 1))
		s.submit(job.Spec{}, array)
		crashes := 0
		for ; len(s.decide()) > 0 && crashes < 100; crashes++ {
			s.pass(5 * time.Minute)
			end, hold := s.Planner().JudgeCrash(s.Running("a")[0], "its node was lost", s.now)
			if s.do(Change{End: &end}); hold != nil {
				s.do(*hold)
			}
		}
		if crashes != want {
			t.Errorf("the array %q killed %d nodes, want %d", array, crashes, want)
		}
	}
}

func TestOnlyANodeThatFailsWhatOthersCompleteIsFaulty(t *testing.T) {
	for failsElsewhere, want := range map[bool][]job.NodeName{false: {"bad"}, true: nil} {
		s := newSite(Policy{}, node("bad", 1, 1), node("good", 1, 1))
		s.submit(job.Spec{}, "1-100")
		var faulty []job.NodeName
		for round := range 7 {
			s.decide()
			s.pass(time.Minute)
			if s.finish("bad", job.Failed); failsElsewhere && round%2 == 1 {
				s.finish("good", job.Failed)
				continue
			}
			faulty = s.Faulty(s.Running("good")[0])
			s.finish("good", job.Completed)
		}
		if !slices.Equal(faulty, want) {
			t.Errorf("Faulty() = %v, want %v", faulty, want)
		}
	}
}

func TestOnlyWhatCanFinishStarts(t *testing.T) {
	a := node("a", 2, 1)
	a.Windows = []Window{{End: morning().Add(time.Hour)}}
	s := newSite(Policy{}, a)
	s.submit(job.Spec{CPUs: 2, Time: 2 * time.Hour}, "")
	s.submit(job.Spec{CPUs: 2}, "1-2")
	s.expect(t, "2.1.1@a")
	// What was evicted after an hour waits for more than an hour, and holds up nothing.
	s.end(s.Running("a")[0], job.Outcome{State: job.Lost, EvictedAfter: time.Hour})
	s.expect(t, "2.2.1@a")
	s.Planner().Survey([]Node{a, node("b", 4, 1)}, Policy{})
	s.expect(t, "1.0.1@b", "2.1.2@b")
}

func TestExplainNamesEachRefusalAndTheStart(t *testing.T) {
	nodes := []Node{node("busy", 2, 1), node("small", 1, 1), node("taught", 2, 1)}
	nodes[2].Windows = []Window{{Start: morning().Add(5 * time.Hour)}}
	s := newSite(Policy{}, nodes...)
	s.submit(job.Spec{CPUs: 2, Time: time.Hour}, "")
	s.expect(t, "1.0.1@busy")
	j := s.submit(job.Spec{CPUs: 2, Time: 10 * time.Minute}, "")
	want := Explanation{
		Refused: map[job.NodeName]Refusal{"busy": BusyCPUs, "small": FewCPUs, "taught": NeededSoon},
		Start:   morning().Add(time.Hour), Run: 10 * time.Minute,
	}
	if diff := cmp.Diff(want, s.Explain(j, 0, s.now, nodes, Policy{})); diff != "" {
		t.Error(diff)
	}
	j = s.add(&Job{Spec: &job.Spec{}, Awaits: []job.Dependency{{Ref: job.Ref{Job: 1}, On: job.AfterFailed}}})
	if got := s.Explain(j, 0, s.now, nodes, Policy{}); !strings.Contains(got.Waits, "job 1 to fail") || !got.Start.IsZero() {
		t.Errorf("Explain() = %+v, want a wait for job 1 and no forecast", got)
	}
}

func TestWakeTakesTheFewest(t *testing.T) {
	s, awake, asleep := newSite(Policy{}), []Node{node("on", 2, 1)}, []Node{node("a", 2, 1), node("b", 2, 1), node("c", 4, 1), node("d", 2, 1)}
	for _, step := range []struct {
		cpus  int
		array string
		want  []job.NodeName
	}{{1, "1-2", nil}, {1, "1-50%2", []job.NodeName{"a"}}, {3, "", []job.NodeName{"c", "a"}}, {1, "", []job.NodeName{"c", "a"}}, {9, "", []job.NodeName{"c", "a"}}} {
		s.submit(job.Spec{CPUs: step.cpus}, step.array)
		if got := s.Wake(s.now, awake, asleep, Policy{}); !slices.Equal(got, step.want) {
			t.Fatalf("after job %d it wakes %v, want %v", s.LastID(), got, step.want)
		}
	}
}

func TestMendingAScriptDrainsNoNode(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 1), node("b", 1, 1))
	for range 6 {
		s.submit(job.Spec{}, "")
		s.decide()
		s.pass(time.Minute)
		s.finish("a", job.Failed)
	}
	s.pass(time.Minute)
	s.submit(job.Spec{}, "1-100")
	for range 10 {
		s.decide()
		s.pass(time.Second)
		if faulty := s.Faulty(s.Running("b")[0]); faulty != nil {
			t.Fatalf("Faulty() = %v, want none", faulty)
		}
		s.finish("b", job.Completed)
	}
}

func TestWakeMindsReservationsAndBandwidth(t *testing.T) {
	server, pcs := []Node{node("server", 16, 1)}, []Node{node("a", 2, 1), node("b", 2, 1)}
	s := newSite(Policy{}, server...)
	s.submit(job.Spec{Time: time.Hour}, "")
	s.expect(t, "1.0.1@server")
	s.submit(job.Spec{CPUs: 16, Priority: 1}, "")
	s.submit(job.Spec{}, "")
	s.expect(t)
	if got := s.Wake(s.now, server, pcs, Policy{}); !slices.Equal(got, []job.NodeName{"a"}) {
		t.Errorf("behind a reservation it wakes %v, want a", got)
	}
	s, pcs[0].Bandwidth = newSite(Policy{}), Gigabit
	s.submit(job.Spec{IO: Gigabit / 2}, "1-100")
	if got := s.Wake(s.now, nil, pcs, Policy{}); !slices.Equal(got, []job.NodeName{"a"}) {
		t.Errorf("for two tasks at a time it wakes %v, want a", got)
	}
}

func TestARetryTakesTheNodeThatIsFree(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 1), node("b", 1, 1))
	s.submit(job.Spec{Time: 72 * time.Hour}, "")
	s.expect(t, "1.0.1@a")
	s.submit(job.Spec{Retries: 1}, "")
	s.expect(t, "2.0.1@b")
	s.finish("b", job.Failed)
	s.expect(t, "2.0.2@b")
}

func TestTimeOnHoldIsNoWait(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 1))
	s.do(Change{Hold: s.submit(job.Spec{}, "").ID})
	s.pass(10 * 24 * time.Hour)
	s.do(Change{Release: 1})
	s.submit(job.Spec{Priority: 1}, "")
	s.expect(t, "2.0.1@a")
}

func TestARetryAfterCrashesStillRollsBack(t *testing.T) {
	s := newSite(Policy{}, node("a", 1, 1))
	j := s.submit(job.Spec{}, "")
	for len(s.decide()) > 0 {
		end, _ := s.Planner().JudgeCrash(s.Running("a")[0], "its node was lost", s.now)
		s.do(Change{End: &end})
	}
	if s.do(Change{Retry: &job.Ref{Job: j.ID}}); j.State() != job.Pending || j.Task(0).Retried != 0 {
		t.Errorf("it is %s, and keeps the appends of %d attempts", j.State(), j.Task(0).Retried)
	}
}
