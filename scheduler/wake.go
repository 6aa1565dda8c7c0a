package scheduler

import (
	"slices"
	"time"

	"nightgrid/internal/job"
)

// trial is a round that changes nothing, and so can run on a queue that others read.
func (q *Queue) trial(now time.Time, nodes []Node, policy Policy) *round {
	p := &Planner{queue: q}
	p.Survey(nodes, policy)
	r := p.newRound(now, nil)
	r.thorough = true
	r.rankUsers()
	return r
}

// Wake chooses as few of the sleeping nodes, in their order, as give the
// waiting tasks room. Nodes that are on their way count as awake.
func (q *Queue) Wake(now time.Time, awake, asleep []Node, policy Policy) []job.NodeName {
	r := q.trial(now, slices.Concat(awake, asleep), policy)
	return r.enlarge(awake, asleep, r.everyLane())
}

// Recall is Wake for nodes that pilots have or may get. It leaves out the pilots that wait.
func (q *Queue) Recall(now time.Time, own, lent []Node, policy Policy) []job.NodeName {
	r := q.trial(now, slices.Concat(own, lent), policy)
	for _, node := range lent {
		r.named[node.Name].runs = nil
		r.setFree(r.named[node.Name], node.Resources)
	}
	return r.enlarge(own, lent, slices.DeleteFunc(r.everyLane(), func(c *claim) bool { j, _ := c.first(); return j.Spec.Pilot }))
}

func (r *round) enlarge(awake, asleep []Node, claims []*claim) (woken []job.NodeName) {
	const lookAhead = 1 << 22 // lanes times nodes
	var on, off []*host
	for _, node := range awake {
		on = append(on, r.named[node.Name])
	}
	for _, node := range asleep {
		off = append(off, r.named[node.Name])
	}
	planned, inArray := map[*user]user{}, map[job.ID]int{}
	claims = claims[:min(len(claims), lookAhead/max(1, len(r.hosts)))]
	// Narrow tasks fill the gaps that wide ones leave.
	slices.SortStableFunc(claims, func(a, b *claim) int { return b.cpus() - a.cpus() })
	for _, c := range claims {
		w, owner := r.want(c.first()), planned[c.user]
		if w.overdue = c.urgency == overdue; owner == (user{}) {
			owner = *c.user
		}
		fits := func(h *host) bool { _, refusal := r.offerOn(h, w); return refusal == "" }
		for left, at := c.size(), 0; left > 0 && len(off) > 0 && r.users[c.user].reached(w.job, inArray[w.job.ID], w.spec.CPUs, &owner) == ""; {
			switch {
			case isDivided(w.spec):
				hosts := r.wakeFor(w, on, off)
				if left--; hosts == nil {
					left = 0
					continue
				}
				off = slices.DeleteFunc(off, func(h *host) bool {
					needed := slices.Contains(hosts, h)
					if needed {
						on, woken = append(on, h), append(woken, h.Name)
					}
					return needed
				})
				owner.hold(w.spec.CPUs, 0, 1)
				inArray[w.job.ID]++
			case at == len(on):
				first := slices.IndexFunc(off, fits)
				if first < 0 {
					r.reserve(c, w) // as a real round does, so that others need another node
					left = 0
					continue
				}
				on, woken = append(on, off[first]), append(woken, off[first].Name)
				off = slices.Delete(off, first, first+1)
			case on[at].free.CPUs >= w.spec.CPUs && fits(on[at]):
				r.setFree(on[at], on[at].free.minus(Resources{w.spec.CPUs, on[at].memoryFor(w.spec, w.spec.CPUs, w.needs)}))
				owner.hold(w.spec.CPUs, 0, 1)
				on[at].hall.io += w.ioOn(on[at].hall, on[at].Speed)
				inArray[w.job.ID]++
				left--
			default:
				at++
			}
		}
		planned[c.user] = owner
	}
	return woken
}
