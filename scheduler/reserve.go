package scheduler

import (
	"cmp"
	"slices"
)

// hold keeps a host or a hall for a blocked task, for one round. Others may
// still start there if they end in time, or take only what it can spare.
type hold struct {
	round int
	at    float64
	spare Resources
	// hard holds are for overdue tasks. They go by time limits and not by
	// predictions, so the time that they promise never slips.
	hard bool
	// loose holds are those of halls. A host's costs little, and yields to no guess.
	loose bool
}

func (r *round) outlasts(h *hold, o offer) bool {
	switch {
	case h.round != r.rounds:
		return false
	case !h.hard && h.loose:
		return min(o.limit, r.now+(o.finish-r.now)*passingRun) > h.at
	case !h.hard && o.sure:
		return min(o.limit, o.finish) > h.at
	}
	return o.limit > h.at || o.limit == never()
}

func (r *round) allows(h *hold, o offer, need Resources) bool {
	return !r.outlasts(h, o) || h.spare.covers(need)
}

func (r *round) spend(h *hold, o offer, need Resources) {
	if r.outlasts(h, o) {
		h.spare = h.spare.minus(need)
	}
}

type release struct {
	at float64
	Resources
}

// earliest finds when enough has been released, and what is spare by then.
func (r *round) earliest(free, need Resources, releases []release, w *want) (h hold, found bool) {
	slices.SortFunc(releases, func(a, b release) int { return cmp.Compare(a.at, b.at) })
	at := r.now
	for _, next := range releases {
		if free.covers(need) && next.at > at {
			break
		}
		at, free = next.at, free.plus(next.Resources)
	}
	return hold{round: r.rounds, at: at, spare: free.minus(need), hard: w.overdue}, free.covers(need)
}

// holdOn is the first time at which a host has room for a task, and is free for long enough.
func (r *round) holdOn(h *host, w *want) (hold, bool) {
	if w.refusalOn(h) != "" {
		return hold{}, false
	}
	return r.holdFor(h, w, Resources{w.spec.CPUs, h.memoryFor(w.spec, w.spec.CPUs, w.needs)})
}

func (r *round) holdFor(h *host, w *want, need Resources) (hold, bool) {
	releases := make([]release, 0, 16)
	for i := range h.runs {
		releases = append(releases, release{h.runs[i].releases(r.now, w.overdue), h.runs[i].Resources})
	}
	next, found := r.earliest(h.free, need, releases, w)
	return next, found && r.fitsWindow(h, w, next.at)
}

// fitsWindow is false if the task has to wait for a later window, which starts empty.
func (r *round) fitsWindow(h *host, w *want, at float64) bool {
	_, closes := h.opens(r.now, 0)
	return closes == never() || at+h.stretch(w.lasts) <= closes || w.overdue && r.now+h.stretch(w.lasts) <= closes
}

// holdIn is holdOn for a divided task, and gives its predicted end too.
func (r *round) holdIn(hall *hall, w *want) (next hold, finish float64, found bool) {
	var free Resources
	var slowest *host
	releases, cpus, nodes := make([]release, 0, 128), 0, 0
	for _, h := range hall.hosts {
		usable := h.cpusFor(w.spec, h.Resources)
		if _, refusal := r.admits(h, w); refusal != "" || usable == 0 {
			continue
		}
		if free.CPUs += max(0, h.free.CPUs); cpus < w.spec.CPUs {
			slowest, cpus, nodes = h, cpus+usable, nodes+1
		}
		for i := range h.runs {
			releases = append(releases, release{h.runs[i].releases(r.now, w.overdue), Resources{CPUs: h.runs[i].CPUs}})
		}
	}
	if next, found = r.earliest(free, Resources{CPUs: w.spec.CPUs}, releases, w); !found || cpus < w.spec.CPUs {
		return next, 0, false
	}
	next.loose = true
	return next, next.at + w.run/slowest.Speed*NetworkCost(nodes, hall.bandwidth), r.fitsWindow(slowest, w, next.at)
}

// reserve holds a place for one of the first few blocked tasks.
func (r *round) reserve(c *claim, w *want) {
	// Emptying a room delays many, so a job must first have waited for a while.
	if r.reservations == 0 || isDivided(w.spec) && c.urgency == calm && c.priority <= 0 && c.wait < holdAfter*c.run {
		return
	}
	r.reservations--
	if isShaped(w.spec) {
		r.reserveHosts(w)
		return
	} else if isDivided(w.spec) {
		r.reserveRoom(w, never())
		return
	}
	// Each host that is being emptied has idle CPUs.
	if r.heldHosts > len(r.hosts)/heldPart && !w.overdue {
		return
	}
	hosts := r.hosts
	if !r.thorough && c.reservedIn == r.rounds-1 {
		if hosts = nil; c.reserved != nil {
			hosts = []*host{c.reserved}
		}
	}
	var best hold
	c.reserved, c.reservedIn = nil, r.rounds
	bestFinish := never()
	for _, h := range hosts {
		if h.hold.round == r.rounds || h.hall.hold.round == r.rounds {
			continue
		}
		next, found := r.holdOn(h, w)
		// Where nothing has a limit, the emptiest host stays the choice as it drains.
		if finish := w.finish(h, next.at); found && (c.reserved == nil || finish < bestFinish || finish == bestFinish && h.free.CPUs > c.reserved.free.CPUs) {
			c.reserved, best, bestFinish = h, next, finish
		}
	}
	switch {
	case c.reserved == nil:
	case !r.hasBandwidth(c.reserved, w):
		if c.reserved.hall.ioHeldIn = r.rounds; w.overdue {
			c.reserved.hold = best
		}
	default:
		c.reserved.hold, r.heldHosts = best, r.heldHosts+1
	}
}

// reserveRoom holds the room in which a divided task would finish first, if that is before a time.
func (r *round) reserveRoom(w *want, before float64) bool {
	var best *hall
	var bestHold hold
	open, blocked := 0, before == never()
	for _, hall := range r.halls {
		if hall.hold.round == r.rounds {
			continue
		}
		open++
		next, finish, found := r.holdIn(hall, w)
		if !found || !blocked && next.at <= r.now {
			continue
		}
		if finish < before && (best == nil || r.can(RoomChoice)) || blocked && best == nil {
			best, bestHold, before = hall, next, finish
		}
	}
	if best == nil {
		return false
	}
	if best.hold = bestHold; !r.hasBandwidth(best.hosts[0], w) {
		best.ioHeldIn = r.rounds
	}
	if open == 1 {
		r.reservations = 0
	}
	return true
}

// awaitFasterRoom has a divided task wait, if a busy room would finish it well before a free one.
func (r *round) awaitFasterRoom(w *want, now offer) bool {
	if !r.can(RoomChoice) || !r.can(Waiting) || w.overdue || r.reservations == 0 || len(r.halls) == 1 {
		return false
	}
	if !r.reserveRoom(w, r.now+(now.cost-r.now)*worthAContest) {
		return false
	}
	r.reservations = max(0, r.reservations-1)
	r.revisit = min(r.revisit, r.now+max(1, (now.finish-r.now)/4))
	return true
}
