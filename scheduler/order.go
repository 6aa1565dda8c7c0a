package scheduler

import "slices"

const (
	// A site within these sizes has every lane ranked, and every host tried, in every round.
	fewLanes, fewHosts = 256, 128
	// nearLanes is how many lanes a larger one keeps trying while they are blocked.
	nearLanes = 64
)

// agenda is the order of the lanes between one thorough round and the next.
type agenda struct {
	// near lanes are tried in every round, and unseen ones when those leave CPUs
	// free. A parked one was blocked, and comes back when near has room.
	near, unseen, parked []*claim
	due                  float64 // the next thorough round
	partial              bool    // since the last one, a round has passed over something
}

func (c *claim) closed() bool { return len(c.entries) == 0 }

func (p *Planner) opened(l *lane) {
	if p != nil {
		p.near = append(p.near, &claim{lane: l})
	}
}

func (r *round) everyLane() []*claim {
	claims, pointers := make([]claim, 0, len(r.queue.lanes)), make([]*claim, 0, len(r.queue.lanes))
	for _, l := range r.queue.lanes {
		claims = append(claims, claim{lane: l})
		pointers = append(pointers, &claims[len(claims)-1])
	}
	return r.rankAll(pointers)
}

// order brings the agenda up to date. Thorough rounds take a bounded part of the time.
func (r *round) order() {
	const interval, intervalPerLane = 0.5, 20e-6
	wait := max(interval, intervalPerLane*float64(len(r.queue.lanes)))
	r.thorough = len(r.queue.lanes) <= fewLanes && len(r.hosts) <= fewHosts || r.now >= r.due || r.now+2*wait < r.due
	if r.partial = !r.thorough; r.thorough {
		r.agenda = agenda{unseen: r.everyLane(), due: r.now + wait}
	}
	r.near = slices.DeleteFunc(r.near, (*claim).closed)
	for len(r.near) < nearLanes && (r.takeNear(&r.parked) || r.takeNear(&r.unseen)) {
		continue
	}
	if !r.thorough {
		r.near = r.rankAll(r.near)
	}
}

func (r *round) takeNear(from *[]*claim) bool {
	for len(*from) > 0 {
		c := (*from)[0]
		if *from = (*from)[1:]; !c.closed() {
			r.near = append(r.near, c)
			return true
		}
	}
	return false
}

// serveInTurn goes through the lanes for as long as any CPU is free.
func (r *round) serveInTurn() {
	for at := 0; r.free > 0 && (at < len(r.near) || r.takeNear(&r.unseen)); {
		c := r.near[at]
		if !r.serve(c) || c.closed() {
			at++
			continue
		}
		// It may have lost its place to another user.
		r.rank(c)
		c.urgency = calm
		for i := at; i+1 < len(r.near) && compareClaims(r.near[i+1], c) < 0; i++ {
			r.near[i], r.near[i+1] = r.near[i+1], c
		}
	}
	r.park()
}

// park keeps the first lanes near, and those further back that find nodes.
func (r *round) park() {
	kept := r.near[:0]
	for _, c := range r.near {
		switch {
		case c.closed():
		case len(kept) < nearLanes || c.served && len(kept) < fewLanes:
			kept = append(kept, c)
		case c.blockedIn == r.rounds:
			r.parked = append(r.parked, c)
		default:
			r.unseen = append(r.unseen, c)
		}
	}
	clear(r.near[len(kept):])
	r.near = kept
}
