package scheduler

import (
	"slices"
)

// awaitFasterHosts books a lane's tasks on busy hosts for as long as those would
// finish them sooner than the best free one. It is true if none is left to start
// now. Bookings bind nothing: each round makes them anew.
func (r *round) awaitFasterHosts(c *claim, w *want, now offer) bool {
	unrivalled := w.followsSpeed() && now.speed == r.fastest && now.cost == now.finish
	// With more tasks than this, the slowest CPU is needed whatever the others do.
	// A step may be worth a fast one even so.
	plenty := now.cost == now.finish && w.followsSpeed() && w.job.flow == nil && float64(r.demand-w.spec.CPUs) > r.power/r.slowest
	// Bandwidth that lies idle meanwhile is lost, and a faster host only needs more.
	if unrivalled || plenty || w.ioOn(now.host.hall, now.speed) > 0 || now.host.Name == w.shuns || w.overdue || !r.can(Waiting) || r.policy.Weights != (Weights{}) {
		return false
	}
	if r.effort -= len(r.hosts); r.effort < 0 {
		return false
	}
	if c.bookedIn != r.rounds {
		c.booked, c.bookedIn = 0, r.rounds
	}
	worth := worthAHost
	if w.job.flow == nil && len(r.users) > 1 {
		worth = worthAContest
	}
	before := r.now + (now.cost-r.now)*worth
	for rivals := r.rivals(w, now.host.hall, before); c.booked < c.size(); c.booked++ {
		var best *host
		finish := before
		rivals = slices.DeleteFunc(rivals, func(h rival) bool {
			// A host with CPUs to spare is short of something whose end is not known here.
			start := h.slots[w.spec.CPUs-1]
			end := max(start+h.takes, h.soonest)
			if start <= r.now || start > h.latestStart || end+w.handicap(h.host, end, h.closes) >= before {
				return true
			}
			if end < finish {
				best, finish = h.host, end
			}
			return false
		})
		if r.effort -= len(rivals); best == nil || r.effort < 0 {
			return false
		}
		r.revisit = min(r.revisit, best.slots[w.spec.CPUs-1]+1)
		best.book(w.spec.CPUs, finish)
	}
	return true
}

// rival is a busy host that might finish a task before some time.
type rival struct {
	*host
	takes, soonest, latestStart, closes float64
}

func (r *round) rivals(w *want, own *hall, before float64) (rivals []rival) {
	for _, h := range r.hosts {
		if len(h.runs) == 0 || h.hold.round == r.rounds || !r.can(RoomChoice) && h.hall != own {
			continue
		}
		if soonest := w.finish(h, r.now); soonest < before && !slices.ContainsFunc(h.runs, w.cannotForesee) {
			if closes, refusal := r.admits(h, w); refusal == "" {
				r.slotsOf(h)
				rivals = append(rivals, rival{h, w.takes(h), soonest, closes - h.stretch(w.lasts), closes})
			}
		}
	}
	return rivals
}

// cannotForesee is true of an attempt that might run for any time. One of the
// task's own kind may too, but then so will the task.
func (w *want) cannotForesee(other run) bool {
	return !other.sure && other.limit == never() && other.job.profileOf(other.task.Grant.Attempt.Task).kind != w.kind
}

func (r *round) slotsOf(h *host) []float64 {
	if h.slotsIn != r.rounds {
		h.slots, h.slotsIn = h.slots[:0], r.rounds
		for i := range h.runs {
			for range h.runs[i].CPUs {
				h.slots = append(h.slots, h.runs[i].ends(r.now))
			}
		}
		for len(h.slots) < h.CPUs {
			h.slots = append(h.slots, r.now)
		}
		slices.Sort(h.slots)
	}
	return h.slots
}

func (h *host) book(cpus int, until float64) {
	for i := range min(cpus, len(h.slots)) {
		h.slots[i] = until
	}
	slices.Sort(h.slots)
}
