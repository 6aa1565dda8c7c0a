package simulator

import (
	"maps"

	"nightgrid/internal/job"
)

// fullQueue is the account of the time for which the queue was full.
type fullQueue struct {
	capacity, useful, thrownAway float64
	// begun is the reference seconds that each unfinished task had done by then. They count once their fate is known.
	begun map[job.Attempt]float64
}

// fillQueue keeps three tasks in the queue for each CPU.
func (s *simulation) fillQueue() {
	cpus := 0
	for _, n := range s.nodes {
		cpus += n.CPUs
	}
	for ; s.submitted < len(s.work.Jobs) && s.queued-s.done < 3*cpus; s.submitted++ {
		s.submit(&s.work.Jobs[s.submitted])
	}
	if s.submitted < len(s.work.Jobs) {
		return
	}
	s.full = &fullQueue{s.capacity(), s.useful, s.sums.ThrownAway, maps.Clone(s.progress)}
	for _, a := range s.running {
		a.advance(s.now)
		s.full.begun[taskOf(a)] = a.from + a.work()
	}
}

// settle follows an attempt's end, after which its task has kept some of its work.
func (f *fullQueue) settle(task job.Attempt, cpus int, kept float64, final bool) {
	if f == nil {
		return
	}
	begun := f.begun[task]
	if f.begun[task] = min(begun, kept); final {
		f.useful += begun * float64(cpus)
	} else {
		f.thrownAway += max(0, begun-kept) * float64(cpus)
	}
}
