package scheduler

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// nightly is free for 12 hours from now, again the next day, and then for three days.
func nightly(cpus int) Node {
	n, at := node("a", cpus, 1), func(hours time.Duration) time.Time { return morning().Add(hours * time.Hour) }
	n.Windows = []Window{{at(0), at(12)}, {at(24), at(36)}, {at(48), at(120)}}
	return n
}

func (s *site) sleep(node job.NodeName, save job.Save) {
	attempt := s.Running(node)[0]
	save.ID, save.Ran = job.SaveID{Attempt: attempt.Number, Serial: 1}, s.now.Sub(s.Job(attempt.Job).Tasks[attempt.Task].Started)
	s.do(s.Committed(attempt, &save, s.now))
	s.end(attempt, job.Outcome{State: job.Sleeping})
}

func TestASleepingJobGoesFirstWithWhatIsLeftOfItsLimit(t *testing.T) {
	s := newSite(Policy{}, nightly(1))
	long := s.submit(job.Spec{Time: 200 * time.Hour, Sleeps: true}, "")
	s.expect(t, "1.0.1@a")
	s.pass(12 * time.Hour)
	s.sleep("a", job.Save{})
	s.submit(job.Spec{Time: time.Minute}, "")
	s.pass(12 * time.Hour)
	if s.expect(t, "1.0.2@a"); long.Tasks[0].Grant.Limit != 188*time.Hour {
		t.Errorf("its limit is %v, want 188h", long.Tasks[0].Grant.Limit)
	}
	for _, usage := range s.Ledger() {
		if usage.CPULost != 0 || usage.CPUAsked != 12*hour {
			t.Errorf("the night is booked as %+v", usage)
		}
	}
}

func TestAStateWakesOnlyOnACPUThatCanRunIt(t *testing.T) {
	newer, older := node("newer", 1, 1), node("older", 1, 2)
	newer.Processor, older.Processor = job.Processor{Instructions: "avx2 sse"}, job.Processor{Instructions: "sse"}
	s := newSite(Policy{}, newer)
	s.submit(job.Spec{Sleeps: true}, "")
	s.expect(t, "1.0.1@newer")
	s.sleep("newer", job.Save{Processor: newer.Processor})
	s.Planner().Survey([]Node{older}, Policy{})
	s.expect(t)
	s.Planner().Survey([]Node{older, newer}, Policy{})
	s.expect(t, "1.0.2@newer")
}

func TestWhatCannotSleepWaitsForTheWeekend(t *testing.T) {
	for name, c := range map[string]struct {
		limit  time.Duration
		own    bool
		nights int
	}{"with a limit": {20 * time.Hour, true, 1}, "with none": {0, true, 1}, "when the head is at fault": {20 * time.Hour, false, 2}} {
		s := newSite(Policy{}, nightly(1))
		j, nights := s.submit(job.Spec{Time: c.limit, Sleeps: true}, ""), 0
		for range 2 {
			s.decide()
			s.pass(12 * time.Hour)
			for _, attempt := range s.Running("a") {
				nights++
				s.do(s.Troubled(attempt, job.Trouble{Reason: "it has a connection", Own: c.own}))
				s.end(attempt, job.Outcome{State: job.Lost, EvictedAfter: 12 * time.Hour})
			}
			s.pass(12 * time.Hour)
		}
		reason := j.Task(0).Reason
		if s.decide(); nights != c.nights || j.State() != job.Running || !strings.Contains(reason, "could not sleep: it has a connection") {
			t.Errorf("%s it loses %d nights and is then %s, after %q; want %d and running", name, nights, j.State(), reason, c.nights)
		}
	}
}

func TestAStateIsGivenUpWhenItIsUntrueOrHasFailedTwice(t *testing.T) {
	for failure, tries := range map[job.WakeFailure]int{job.Untrue: 1, job.Unrestored: 2} {
		s := newSite(Policy{}, node("a", 1, 1))
		j := s.submit(job.Spec{Sleeps: true}, "")
		s.decide()
		s.sleep("a", job.Save{})
		for s.decide(); j.Tasks[0].Woken > 0; s.decide() {
			s.end(s.Running("a")[0], job.Outcome{State: job.Lost, WakeFailure: failure, Reason: "of this"})
		}
		if s.finish("a", job.Completed); j.Tasks[0].Attempts != 2+tries || j.Tasks[0].Restarts != 1 || j.Tasks[0].Reason != "it started afresh because of this" {
			t.Errorf("after failure %d the task is %+v", failure, j.Tasks[0])
		}
	}
}

// Saves take as long as predicted or a quarter more, and share the link alike.
func TestEverySaveEndsBeforeTheMorningWithTheMostValuableFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, count := newSite(Policy{SaveEvery: 99 * time.Hour}, nightly(64)), rapid.IntRange(1, 12).Draw(t, "jobs")
		leaves, rate := morning().Add(12*time.Hour), float64(Gigabit)/2/rapid.Float64Range(1, 1.25).Draw(t, "delay")
		var sleepers []Sleeper
		left, whole := map[job.ID]float64{}, 0.0
		for range count {
			id := s.submit(job.Spec{Sleeps: true}, "").ID
			s.decide()
			s.pass(time.Minute)
			memory := quantity.Bytes(rapid.IntRange(1, 4000).Draw(t, "memory")) * quantity.MiB
			sleepers, left[id], whole = append(sleepers, Sleeper{Attempt: job.Attempt{Job: id, Number: 1}, Memory: memory, Leaves: leaves}), float64(memory), whole+float64(memory)
		}
		earliest, last := leaves.Add(-span(firstSaveMargin+saveCaution*whole/(float64(Gigabit)/2)+1)), job.ID(0)
		for s.now = earliest.Add(-10 * time.Second); len(sleepers) > 0; s.pass(time.Second) {
			orders, _ := s.Planner().PlanSaves(s.now, sleepers)
			for _, order := range orders {
				if !order.Final || s.now.Before(earliest) || order.Attempt.Job < last && whole > float64(Gigabit) && left[order.Attempt.Job] > float64(Gigabit) {
					t.Fatalf("%v before the morning, and after job %d, it orders %+v", leaves.Sub(s.now), last, order)
				}
				last = order.Attempt.Job
			}
			sleepers = s.carry(sleepers, orders, left, rate)
			if s.expect(t); s.now.After(leaves) {
				t.Fatalf("these are late: %+v", sleepers)
			}
		}
	})
}

// carry lets one second of the saves pass, and gives the sleepers that are left.
func (s *site) carry(sleepers []Sleeper, orders []SaveOrder, left map[job.ID]float64, rate float64) (awake []Sleeper) {
	sharing := 0.0
	for i := range sleepers {
		for _, order := range orders {
			if order.Attempt == sleepers[i].Attempt {
				sleepers[i].Saving, sleepers[i].Ordered = true, s.now
			}
		}
		if sleepers[i].Saving {
			sharing++
		}
	}
	for _, sleeper := range sleepers {
		if sleeper.Saving {
			left[sleeper.Attempt.Job] -= rate / sharing
		}
		if left[sleeper.Attempt.Job] > 0 {
			awake = append(awake, sleeper)
			continue
		}
		s.do(s.Committed(sleeper.Attempt, &job.Save{}, s.now))
		s.end(sleeper.Attempt, job.Outcome{State: job.Sleeping})
	}
	return awake
}

func TestASaveThatCannotEndInTimeLeavesTheLinkToTheOthers(t *testing.T) {
	s := newSite(Policy{}, nightly(2))
	s.submit(job.Spec{Sleeps: true}, "1-2")
	s.decide()
	s.pass(12*time.Hour - 20*time.Second)
	sleeper := func(task int, memory quantity.Bytes) Sleeper {
		return Sleeper{Attempt: job.Attempt{Job: 1, Task: task, Number: 1}, Memory: memory, Leaves: morning().Add(12 * time.Hour)}
	}
	if orders, _ := s.Planner().PlanSaves(s.now, []Sleeper{sleeper(1, 8*quantity.GiB), sleeper(2, 500*quantity.MiB)}); len(orders) != 1 || orders[0].Attempt.Task != 2 {
		t.Errorf("it orders %+v, want only task 2", orders)
	}
}

func TestNightsOfWorkAreHeldWhenTheyCannotBeWoken(t *testing.T) {
	for _, afresh := range []bool{false, true} {
		s := newSite(Policy{}, node("a", 1, 1))
		j := s.submit(job.Spec{Sleeps: true}, "")
		s.decide()
		s.pass(12 * time.Hour)
		s.sleep("a", job.Save{})
		for s.decide(); j.State() == job.Running; s.decide() {
			s.end(s.Running("a")[0], job.Outcome{State: job.Lost, WakeFailure: job.Unrestored})
		}
		held := j.State()
		s.do(Change{Retry: &job.Ref{Job: 1}, Afresh: afresh})
		if task := j.Tasks[0]; held != job.Held || task.IsAsleep() == afresh || task.Retried != 0 {
			t.Errorf("it was %s, and after a retry with afresh %v it is %+v", held, afresh, task)
		}
	}
}

func TestAJobThatIsNeverSavedStopsLosingNightsUntilARetry(t *testing.T) {
	nights := nightly(1)
	nights.Windows[2].End = nights.Windows[2].Start.Add(12 * time.Hour)
	s := newSite(Policy{}, nights)
	s.submit(job.Spec{Sleeps: true, Time: 20 * time.Hour}, "")
	for range 2 {
		s.decide()
		s.pass(12 * time.Hour)
		s.end(s.Running("a")[0], job.Outcome{State: job.Lost, EvictedAfter: 12 * time.Hour})
		s.pass(12 * time.Hour)
	}
	s.expect(t)
	s.do(Change{Retry: &job.Ref{Job: 1}})
	s.expect(t, "1.0.3@a")
}
