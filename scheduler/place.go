package scheduler

import (
	"cmp"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// round is one pass over the waiting tasks.
type round struct {
	*Planner
	users map[*user]standing
	// used and shares are those of all users, and cpus are the site's.
	used, shares float64
	cpus         int
	now          float64
	do           func(Change)
	thorough     bool
	// effort and reservations are what is left for looking ahead.
	effort, reservations int
	heldHosts            int
	revisit              float64
}

func (p *Planner) newRound(now time.Time, do func(Change)) *round {
	const effort, reservations = 16_384, 8
	p.rounds++
	return &round{Planner: p, users: map[*user]standing{}, now: seconds(now), do: do, effort: effort, reservations: reservations, revisit: never()}
}

// Decide starts, moves and abandons what it should. do must apply each change to
// the queue before it returns. Decide is to be called after other changes, and
// at the time that it returns, unless that is zero.
func (p *Planner) Decide(now time.Time, do func(Change)) (again time.Time) {
	p.queue.abandon(do)
	p.queue.deferred.release(now, do)
	r := p.newRound(now, do)
	if p.free > 0 && p.queue.HasPending() {
		r.rankUsers()
		r.order()
		r.serveInTurn()
	} else {
		r.park()
	}
	r.moveStraggler()
	if p.freed = p.freed[:0]; p.partial && p.free > 0 && p.queue.HasPending() {
		r.revisit = min(r.revisit, p.due)
	}
	if r.revisit == never() {
		return time.Time{}
	}
	return instant(r.revisit)
}

func (r *round) can(ability Ability) bool { return r.policy.Without&ability == 0 }

// offer is a way to start a task now. With no host, there is none.
type offer struct {
	host   *host
	shares []Share // if it is divided
	memory quantity.Bytes
	speed  float64
	// finish is its predicted end, and limit its latest. The lowest cost is the best.
	finish, limit, cost float64
	sure                bool
}

func (r *round) beats(o, other offer) bool {
	return o.host != nil && (other.host == nil || o.cost < other.cost || o.cost == other.cost && r.prefers(o.host, other.host))
}

// prefers the emptier host, so that jobs share a node's caches and network only when they must.
// If all will be full anyway it prefers the fuller, which leaves the other to a wider task.
func (r *round) prefers(h, other *host) bool {
	if r.demand > r.free {
		return h.free.CPUs < other.free.CPUs
	}
	return h.free.CPUs > other.free.CPUs
}

// serve starts a lane's first task, or books one for later. It is false if
// nothing more comes of the lane in this round.
func (r *round) serve(c *claim) bool {
	j, number := c.first()
	if cpus := j.SpecOf(number).CPUs; r.users[c.user].reached(j, 0, cpus, c.user) != "" || cpus > r.free && r.reservations == 0 {
		return false
	}
	w := r.want(j, number)
	w.overdue = c.urgency == overdue
	if planned := r.plannedHost(w); planned != nil {
		// The plan knows when CPUs come free, and nothing of what else is in the way.
		if o, refusal := r.offerOn(planned, w); refusal == "" || refusal == BusyCPUs {
			return r.start(c, w, o)
		}
	}
	var best offer
	if !r.thorough && c.blockedIn == r.rounds-1 && w.rate == 0 && !isDivided(w.spec) {
		best = r.bestOf(r.freed, w, best) // no other has changed
	} else {
		best = r.best(w)
	}
	switch {
	case best.host == nil:
		c.blockedIn = r.rounds
		r.reserve(c, w)
		return false
	case isShaped(w.spec):
		return r.start(c, w, best)
	case isDivided(w.spec):
		return !r.awaitFasterRoom(w, best) && r.start(c, w, best)
	}
	return !r.awaitFasterHosts(c, w, best) && r.start(c, w, best)
}

// reached names the limit that keeps a job from starting one more task, besides some planned ones.
func (limits Limits) reached(j *Job, planned, cpus int, u *user) limit {
	switch {
	case j.Array.Limit > 0 && j.Count(job.Running)+planned >= j.Array.Limit:
		return arrayLimit
	case limits.CPUs > 0 && u.cpus+cpus > limits.CPUs:
		return cpuLimit
	case limits.Running > 0 && u.tasks >= limits.Running:
		return runningLimit
	}
	return ""
}

type limit string

const (
	arrayLimit   limit = "as many of its tasks run as its array allows"
	cpuLimit     limit = "its owner's jobs use as many CPUs as the site allows"
	runningLimit limit = "its owner runs as many jobs as the site allows"
)

func (r *round) best(w *want) (best offer) {
	for _, hall := range r.halls {
		switch {
		case hall.free < w.spec.CPUs || w.spec.Room != "" && w.spec.Room != hall.name || !r.hasBandwidth(hall.hosts[len(hall.hosts)-1], w):
		case best.host != nil && !r.can(RoomChoice):
		case !isDivided(w.spec):
			best = r.bestOf(hall.hosts, w, best)
		default:
			if o := r.divide(hall, w); o.host != nil && (best.host == nil || o.cost < best.cost) {
				best = o
			}
		}
	}
	return best
}

func (r *round) hasBandwidth(h *host, w *want) bool {
	io := w.ioOn(h.hall, h.Speed)
	return io == 0 || h.hall.io+io <= h.hall.bandwidth && h.hall.ioHeldIn != r.rounds
}

func (r *round) bestOf(hosts []*host, w *want, best offer) offer {
	bySpeed := w.followsSpeed() && r.policy.Weights == Weights{}
	for _, h := range hosts {
		if h.free.CPUs < w.spec.CPUs {
			continue
		}
		if rival := best.host; bySpeed && rival != nil && best.cost == best.finish && (h.Speed < rival.Speed || h.Speed == rival.Speed && !r.prefers(h, rival)) {
			continue
		}
		if o, _ := r.offerOn(h, w); r.beats(o, best) {
			best = o
		}
	}
	return best
}

// admits goes by all but what is running. It gives the end of the present window.
func (r *round) admits(h *host, w *want) (closes float64, refusal Refusal) {
	if refusal = w.refusalOn(h); refusal != "" {
		return 0, refusal
	}
	switch opens, closes := h.opens(r.now, h.stretch(w.lasts)); {
	case opens == never():
		return 0, TooShort
	case opens > r.now || r.isPastBedtime(h, w, closes):
		return 0, NeededSoon
	default:
		return closes, ""
	}
}

// isPastBedtime keeps a task that would need saving out of a room whose saves have begun.
func (r *round) isPastBedtime(h *host, w *want, closes float64) bool {
	if !w.spec.Sleeps || closes > r.bedtimes[h.Room]+minute {
		return false
	}
	return r.now+w.limitOn(h) > closes && (w.save != nil || w.finish(h, r.now) > closes)
}

func (r *round) offerOn(h *host, w *want) (offer, Refusal) {
	closes, refusal := r.admits(h, w)
	if refusal != "" {
		return offer{}, refusal
	}
	o := offer{host: h, memory: h.memoryFor(w.spec, w.spec.CPUs, w.needs), speed: h.Speed, finish: w.finish(h, r.now), limit: r.now + w.limitOn(h), sure: w.sure}
	switch need := (Resources{w.spec.CPUs, o.memory}); {
	case h.free.CPUs < need.CPUs:
		return offer{}, BusyCPUs
	case h.free.Memory < need.Memory:
		return offer{}, BusyMemory
	case !r.hasBandwidth(h, w):
		return offer{}, BusyNetwork
	case !r.allows(&h.hold, o, need) || !r.allows(&h.hall.hold, o, Resources{CPUs: need.CPUs}):
		return offer{}, Reserved
	}
	o.cost = o.finish
	if weights := r.policy.Weights; weights != (Weights{}) {
		o.cost = -(weights.Speed*h.Speed + weights.FreeCPUs*float64(h.free.CPUs) + weights.FreeMemory*float64(h.free.Memory)/float64(quantity.GiB) +
			weights.Load*h.Load + weights.Jobs*float64(len(h.runs)) + weights.Priority*h.Priority)
	}
	o.cost += w.handicap(h, o.finish, closes)
	return o, ""
}

// divide takes a room's free CPUs, fastest first. The slowest of them sets the pace.
func (r *round) divide(hall *hall, w *want) (o offer) {
	missing, slowest, closes := newSpread(w.spec), hall.hosts[0], never()
	if !r.allows(&hall.hold, offer{finish: w.finish(slowest, r.now), limit: r.now + w.limitOn(slowest)}, Resources{CPUs: missing.cpus}) {
		return offer{}
	}
	for _, h := range hall.hosts {
		if missing.cpus == 0 || h.free.CPUs <= 0 || h.hold.round == r.rounds {
			continue
		}
		end, refusal := r.admits(h, w)
		if refusal != "" {
			continue
		}
		if share := (Share{h.Name, missing.take(&h.Node, h.free)}); share.CPUs > 0 {
			o.host, o.shares, o.memory = cmp.Or(o.host, h), append(o.shares, share), o.memory+share.Memory
			slowest, closes = h, min(closes, end)
		}
	}
	if missing.cpus > 0 || !r.hasBandwidth(slowest, w) {
		return offer{}
	}
	network := NetworkCost(len(o.shares), hall.bandwidth)
	o.speed, o.finish, o.limit = slowest.Speed/network, r.now+(w.finish(slowest, r.now)-r.now)*network, r.now+w.limitOn(slowest)*network
	o.cost = o.finish + w.handicap(o.host, o.finish, closes)
	if w.spec.Time > 0 && o.limit > closes || !r.allows(&hall.hold, o, Resources{CPUs: w.spec.CPUs}) {
		return offer{}
	}
	return o
}

func (r *round) start(c *claim, w *want, o offer) bool {
	if o.host == nil {
		return false
	}
	hall := o.host.hall
	s := &Start{
		Attempt: job.Attempt{Job: w.job.ID, Task: w.number, Number: w.job.Task(w.number).Attempts + 1}, Node: o.host.Name, Room: hall.name,
		Memory: o.memory, Shares: slices.Clip(o.shares), Speed: o.speed, Expected: span(min(o.finish, o.limit) - r.now),
		IO: w.ioOn(hall, o.speed), IOLimit: w.spec.IO, Sure: w.sure, Warm: o.host.isWarm(w.data), Spent: span(w.spent),
	}
	if w.spec.Time > 0 {
		s.Limit = span(w.limit / min(1, o.speed))
	}
	if s.IOLimit == 0 && s.IO > 0 {
		// A learnt rate is a mean, and the job's bursts must not be cut down to it.
		s.IOLimit = max(2*s.IO, hall.bandwidth/4)
	}
	r.spend(&o.host.hold, o, Resources{w.spec.CPUs, o.memory})
	r.spend(&hall.hold, o, Resources{CPUs: w.spec.CPUs})
	if o.host.slotsIn == r.rounds {
		o.host.book(w.spec.CPUs, o.finish)
	}
	r.do(Change{Start: s})
	c.served = true
	return true
}
