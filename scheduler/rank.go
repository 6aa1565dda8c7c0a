package scheduler

import (
	"cmp"
	"math"
	"slices"

	"nightgrid/internal/job"
)

// claim is a lane's place in the order.
type claim struct {
	*lane
	urgency  urgency
	priority int
	asleep   bool // which is as good as running, and holds disk besides
	score    float64
	backlog  float64 // the work that is left of one, or zero
	job      job.ID
	number   int
	rank     float64 // within its workflow

	wait, run float64
	// deserving is false while its user or its array is well served.
	deserving, served bool
	// hopeless is true once no node that works now has been found to suit it.
	hopeless bool
	// booked counts its tasks that wait for a faster node.
	booked, bookedIn int
	blockedIn        int // a round
	// reserved is where it last held a place, if it has looked for one.
	reserved   *host
	reservedIn int
}

// urgency is above calm only for the lane that has waited longest.
type urgency uint8

const (
	calm    urgency = iota
	late            // it is first within its priority
	overdue         // it is first of all, and its reservation is hard
)

func compareClaims(a, b *claim) int {
	switch {
	case a.urgency != b.urgency && (a.priority == b.priority || max(a.urgency, b.urgency) == overdue):
		return cmp.Compare(b.urgency, a.urgency)
	case a.priority != b.priority:
		return b.priority - a.priority
	case a.asleep != b.asleep:
		return map[bool]int{true: -1, false: 1}[a.asleep]
	case a.score != b.score:
		return cmp.Compare(b.score, a.score)
	}
	return cmp.Or(cmp.Compare(a.backlog, b.backlog), cmp.Compare(a.job, b.job), cmp.Compare(b.rank, a.rank), cmp.Compare(a.number, b.number))
}

// standing is what fair share goes by in one round.
type standing struct {
	Limits
	used float64 // for each of its shares
}

// commitment has running tasks count as if they had run this much longer, so
// that users take turns before their usage shows.
const commitment = hour

func (r *round) rankUsers() {
	for _, u := range r.queue.users {
		if u.lanes > 0 || u.cpus > 0 {
			limits := r.policy.LimitsOf(u.name)
			s := standing{limits, r.queue.used(u, r.now) / limits.Share}
			r.users[u], r.shares, r.cpus = s, r.shares+s.Share, r.cpus+u.cpus
			r.used += s.committed(u)
		}
	}
	r.cpus += r.free
}

func (s standing) committed(u *user) float64 {
	return s.used + float64(u.power)/1000*commitment/s.Share
}

// rank puts short and long-waiting tasks first, which keeps the mean slowdown
// low. Backlogs would gain nothing by that, and take turns by fair share alone.
func (r *round) rank(c *claim) {
	j, number := c.first()
	spec, s := j.SpecOf(number), r.users[c.user]
	c.priority, c.job, c.number, c.asleep = spec.Priority, j.ID, number, j.Tasks[number].IsAsleep()
	begun, since := j.Array.IsArray() && j.Summary.Attempts > 0, j.Submitted
	if begun || c.asleep {
		since = j.Summary.Changed
	}
	c.wait = max(0, r.now-max(seconds(since), j.Ready))
	held := float64(c.user.cpus) / float64(max(1, r.cpus))
	// An old backlog must not lock out the users who come after it.
	c.deserving = (!begun || j.Count(job.Running) == 0) && held <= mostShares*s.Share/r.shares
	if j.flow == nil {
		c.run, _ = r.queue.past.predict(spec, j.kind)
	} else {
		c.rank, c.run = j.flow.steps[number-1].rank, j.flow.length
	}
	wait, run, limit, cpus := c.wait, max(c.run, 10), max(c.run, 10, spec.Time.Seconds()), float64(spec.CPUs)
	if c.backlog = 0; begun || j.flow != nil || len(c.entries) >= backlogJobs && c.run*cpus*float64(len(c.entries)) > backlogWork*r.power {
		c.backlog, wait, run, limit, cpus, held = c.run*float64(c.size()), 0, backlogRun, backlogRun, 1, 0
	}
	// It grows without bound as one user's part of all recent use nears the whole.
	greed := -math.Log(max(0, 1-s.committed(c.user)/max(r.used, 1e-3)) + 1e-9)
	c.score = math.Log(wait+headStart) - runWeight*math.Log(run) - limitWeight*math.Log(limit) - widthWeight*math.Log(cpus) - heldWeight*held - greedWeight*greed
	if c.backlog > 0 && r.isBoundByBandwidth(j, number) {
		c.score += mixingBonus
	}
}

// isBoundByBandwidth is true of tasks that would fill the rooms' networks with
// less than half of the CPUs. They leave the others room, and cannot catch up
// on bandwidth that has lain idle.
func (r *round) isBoundByBandwidth(j *Job, number int) bool {
	if r.bandwidth == 0 || !r.can(IOAwareness) {
		return false
	}
	spec := j.SpecOf(number)
	rate := cmp.Or(spec.IO, r.queue.past.record(j.profileOf(number).kind).Rate)
	return float64(rate)*float64(r.cpus)/float64(spec.CPUs) > 2*float64(r.bandwidth)
}

func (r *round) rankAll(claims []*claim) []*claim {
	claims = slices.DeleteFunc(claims, (*claim).closed)
	work, demand := 0.0, 0
	for _, c := range claims {
		r.rank(c)
		cpus := c.cpus() * c.size()
		c.urgency, demand, work = calm, demand+cpus, work+math.Round(c.run*float64(cpus)) // whole numbers sum alike in any order
	}
	if r.thorough {
		r.demand, r.patience = demand, min(basePatience+queuePatience*work/max(r.power, 1e-3), 7*day)
	}
	if oldest := r.oldestLate(claims); oldest != nil {
		if oldest.urgency = late; oldest.wait > r.patience {
			oldest.urgency = overdue
		}
	}
	slices.SortFunc(claims, compareClaims)
	return claims
}

// oldestLate passes over the lanes that no reservation would help, so that they hide no other.
func (r *round) oldestLate(claims []*claim) *claim {
	const mostTries = 1 << 20 // lanes times hosts
	var lateClaims []*claim
	for _, c := range claims {
		if c.deserving && !c.hopeless && c.wait > r.patience*lateAfter {
			lateClaims = append(lateClaims, c)
		}
	}
	slices.SortFunc(lateClaims, func(a, b *claim) int {
		if a.wait != b.wait {
			return cmp.Compare(b.wait, a.wait)
		}
		return compareClaims(a, b)
	})
	for _, c := range lateClaims[:min(len(lateClaims), mostTries/max(1, len(r.hosts)))] {
		if j, _ := c.first(); r.users[c.user].reached(j, 0, c.cpus(), c.user) != "" {
			continue
		}
		if c.hopeless = !r.fitsWhenEmpty(r.want(c.first())); !c.hopeless {
			return c
		}
	}
	return nil
}

func (r *round) fitsWhenEmpty(w *want) bool {
	for _, hall := range r.halls {
		cpus := 0
		for _, h := range hall.hosts {
			if _, refusal := r.admits(h, w); refusal != "" {
				continue
			}
			if cpus += h.cpusFor(w.spec, h.Resources); cpus >= w.spec.CPUs {
				return true
			}
		}
	}
	return false
}
