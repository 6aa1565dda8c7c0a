package simulator

import (
	"cmp"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

// The costs of a save or a wake, a little above what docs/benchmarks.md measures.
const (
	criuStart = time.Second
	linkUse   = 0.9
)

// transfer is a job's memory on its way over the head's link, which all share alike.
type transfer struct {
	attempt *attempt
	left    float64 // bytes
	done    func()
}

type headLink struct {
	transfers []*transfer
	since     time.Duration
	timings   int
}

// sleeps is false where no lesson ever needs a node.
func (s *simulation) sleeps(spec *job.Spec) bool {
	return s.Policy == Default && s.Without&scheduler.Sleeping == 0 && len(s.Rooms[0].Hours) > 0 && (!spec.Divisible || spec.CPUs == 1)
}

func (s *simulation) memoryOf(a *attempt) quantity.Bytes {
	return cmp.Or(s.Memory, quantity.GiB) * quantity.Bytes(s.queue.Job(a.Attempt.Job).SpecOf(a.Attempt.Task).CPUs)
}

func (s *simulation) orderSaves() (again time.Time) {
	var sleepers []scheduler.Sleeper
	for _, n := range s.nodes {
		for _, id := range s.queue.Running(n.Name) {
			if a := s.running[id]; s.queue.Job(id.Job).Spec.Sleeps && !a.waking {
				sleepers = append(sleepers, scheduler.Sleeper{
					Attempt: id, Memory: s.memoryOf(a), Bandwidth: n.Bandwidth, Leaves: n.room.windows[0].End, Ordered: a.ordered, Saving: a.still,
					Left: min(a.Limit, max(time.Millisecond, a.began+a.stood+a.Limit-s.now)),
				})
			}
		}
	}
	orders, again := s.queue.Planner().PlanSaves(s.clock(), sleepers)
	for _, order := range orders {
		s.save(s.running[order.Attempt], order.Final)
	}
	return again
}

func (s *simulation) save(a *attempt, final bool) {
	a.ordered = s.clock()
	began, ran := s.now, s.now-a.began-a.stood
	s.standStill(a, func() {
		a.saves, a.saved = a.saves+1, a.work()
		s.progress[taskOf(a)] = a.from + a.saved
		save := &job.Save{ID: job.SaveID{Attempt: a.Attempt.Number, Serial: a.saves}, Memory: s.memoryOf(a), Ran: ran, Took: s.now - began - criuStart}
		if s.queue.Apply(s.queue.Committed(a.Attempt, save, s.clock()), s.clock()); final {
			s.sums.Slept++
			s.end(a, job.Outcome{State: job.Sleeping})
		}
	})
}

func taskOf(a *attempt) job.Attempt { return job.Attempt{Job: a.Attempt.Job, Task: a.Attempt.Task} }

// standStill stops an attempt while its memory crosses the link.
func (s *simulation) standStill(a *attempt, done func()) {
	began := s.now
	a.advance(s.now)
	a.still, a.timings = true, a.timings+1
	s.at(s.now+criuStart, func() {
		if s.running[a.Attempt] != a {
			return
		}
		s.changeLink(func() {
			s.link.transfers = append(s.link.transfers, &transfer{a, float64(s.memoryOf(a)), func() {
				a.advance(s.now)
				a.still, a.waking, a.stood = false, false, a.stood+s.now-began
				s.time(a)
				done()
			}})
		})
	})
}

func (s *simulation) dropTransfer(a *attempt) {
	s.changeLink(func() {
		s.link.transfers = slices.DeleteFunc(s.link.transfers, func(t *transfer) bool { return t.attempt == a })
	})
}

func (s *simulation) changeLink(change func()) {
	l, rate := &s.link, linkUse*float64(cmp.Or(s.Rooms[0].Bandwidth, scheduler.Gigabit))
	for _, t := range l.transfers {
		t.left -= (s.now - l.since).Seconds() * rate / float64(len(l.transfers))
	}
	l.since, l.timings = s.now, l.timings+1
	if change(); len(l.transfers) == 0 {
		return
	}
	timing, first := l.timings, slices.MinFunc(l.transfers, func(a, b *transfer) int { return cmp.Compare(a.left, b.left) })
	s.at(s.now+duration(max(0, first.left)*float64(len(l.transfers))/rate), func() {
		if l.timings == timing {
			s.dropTransfer(first.attempt)
			first.done()
		}
	})
}
