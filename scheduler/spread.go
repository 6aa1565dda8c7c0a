package scheduler

import (
	"cmp"
	"slices"

	"nightgrid/internal/job"
)

// spread deals a divided task out to nodes, one after the other. Whether it
// succeeds does not depend on their order.
type spread struct {
	spec *job.Spec
	// What is still missing. With no nodes, any number will do.
	cpus, nodes int
}

func newSpread(spec *job.Spec) spread { return spread{spec, spec.CPUs, spec.Shape.Nodes} }

// take gives what a node gets of the task, if it has that part free. A fixed number of nodes get equal shares.
func (s *spread) take(n *Node, part Resources) Resources {
	cpus, grain := min(s.cpus, n.cpusFor(s.spec, part)), s.spec.Shape.Grain()
	if s.nodes > 0 {
		tasks := s.cpus / grain
		if cpus < tasks/s.nodes*grain {
			return Resources{}
		}
		cpus, s.nodes = min(cpus, (tasks+s.nodes-1)/s.nodes*grain), s.nodes-1
	}
	if s.cpus -= cpus; cpus == 0 {
		return Resources{}
	}
	return Resources{cpus, n.memoryFor(s.spec, cpus, 0)}
}

// isShaped is true of a divided task for which not just any free CPUs will do.
func isShaped(spec *job.Spec) bool {
	return isDivided(spec) && (spec.Shape.Nodes > 0 || spec.Shape.Grain() > 1 || spec.Shape.MemoryPerNode || spec.Exclusive)
}

// reserveHosts holds those hosts of one room that will first have space for a shaped task.
func (r *round) reserveHosts(w *want) {
	type booking struct {
		*host
		need Resources
		next hold
	}
	var best []booking
	for _, hall := range r.halls {
		var bookings []booking
		for _, h := range hall.hosts {
			alone := newSpread(w.spec)
			need := alone.take(&h.Node, h.Resources)
			if _, refusal := r.admits(h, w); refusal != "" || need.CPUs == 0 || h.hold.round == r.rounds {
				continue
			}
			if next, found := r.holdFor(h, w, need); found {
				bookings = append(bookings, booking{h, need, next})
			}
		}
		slices.SortStableFunc(bookings, func(a, b booking) int {
			return cmp.Or(cmp.Compare(a.next.at, b.next.at), cmp.Compare(b.free.CPUs, a.free.CPUs))
		})
		missing := newSpread(w.spec)
		bookings = slices.DeleteFunc(bookings, func(b booking) bool { return missing.take(&b.Node, b.need).CPUs == 0 })
		if missing.cpus == 0 && (best == nil || bookings[len(bookings)-1].next.at < best[len(best)-1].next.at) {
			best = bookings
		}
	}
	for _, b := range best {
		b.hold = b.next
		b.hold.at = best[len(best)-1].next.at
	}
}

// wakeFor plans a divided task in the room where the fewest must be woken for it, and gives its hosts.
func (r *round) wakeFor(w *want, on, off []*host) (best []*host) {
	var shares []Resources
	all, fewest := slices.Concat(on, off), len(off)+1
	for _, hall := range r.halls {
		var hosts []*host
		var taken []Resources
		missing, woken := newSpread(w.spec), 0
		for i, h := range all {
			if h.hall != hall {
				continue
			} else if _, refusal := r.admits(h, w); refusal != "" {
				continue
			}
			if share := missing.take(&h.Node, h.free); share.CPUs > 0 {
				if hosts, taken = append(hosts, h), append(taken, share); i >= len(on) {
					woken++
				}
			}
		}
		if missing.cpus == 0 && woken < fewest {
			best, shares, fewest = hosts, taken, woken
		}
	}
	for i, h := range best {
		r.setFree(h, h.free.minus(shares[i]))
	}
	return best
}

// refusalOfShare is why a host has no part of a divided task.
func (r *round) refusalOfShare(h *host, w *want) Refusal {
	whole, free := newSpread(w.spec), newSpread(w.spec)
	switch _, refusal := r.admits(h, w); {
	case refusal != "":
		return refusal
	case whole.take(&h.Node, h.Resources).CPUs == 0:
		return SmallShare
	case free.take(&h.Node, h.free).CPUs == 0:
		return BusyCPUs
	case h.hold.round == r.rounds || h.hall.hold.round == r.rounds:
		return Reserved
	}
	return FewNeighbours
}

// JudgeParts makes one outcome of those of an attempt's nodes. The first has run its command,
// and the others were stopped when any one ended.
func JudgeParts(first job.Outcome, others []job.Outcome) job.Outcome {
	// What befalls another node explains whatever the command has made of that.
	causes := []job.State{job.Failed, job.Timeout, job.OutOfMemory, job.Lost}
	whole, gravest := first, slices.Index(causes, first.State)
	if first.State == job.Failed {
		gravest = -1
	}
	for _, other := range others {
		if gravity := slices.Index(causes, other.State); gravity > gravest {
			whole.State, whole.ExitCode, whole.Reason, whole.EvictedAfter, gravest = other.State, other.ExitCode, other.Reason, other.EvictedAfter, gravity
		}
		whole.CPUTime, whole.Traffic, whole.PeakMemory = whole.CPUTime+other.CPUTime, whole.Traffic+other.Traffic, max(whole.PeakMemory, other.PeakMemory)
		whole.Hidden = slices.Compact(slices.Sorted(slices.Values(slices.Concat(whole.Hidden, other.Hidden))))
	}
	if whole.State == job.Lost && first.ExitCode == job.ExitAgain {
		whole.ExitCode = job.ExitAgain
	}
	return whole
}
