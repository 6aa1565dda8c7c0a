package scheduler

import (
	"slices"

	"nightgrid/internal/job"
	"nightgrid/scheduler/balance"
)

// maxBag bounds tasks times CPUs, and with that the work of one round.
const maxBag = 1 << 18

// bag is the plan for independent steps that each suit other nodes. Giving each
// in turn its best node would waste the nodes on tasks that others do as well.
type bag struct {
	round int
	cpus  []job.NodeName // one for each
	// costs and cpuOf are by step. They outlast the round, so that a plan only gets better.
	costs [][]float64
	cpuOf []int
}

// plannedHost is nil for a task that is free to choose.
func (r *round) plannedHost(w *want) *host {
	if w.job.flow == nil || !w.job.flow.uneven || w.overdue || w.shuns != "" || w.needs > 0 || w.save != nil || !r.can(Waiting) {
		return nil
	}
	b := r.bags[w.job.ID]
	if b == nil || b.round != r.rounds {
		b = r.replan(w.job, b)
	}
	if b.costs == nil || b.costs[w.number-1][b.cpuOf[w.number-1]] >= balance.Unfit {
		return nil
	}
	h := r.named[b.cpus[b.cpuOf[w.number-1]]]
	if _, refusal := r.admits(h, w); refusal != "" {
		return nil
	}
	if len(h.runs) > 0 {
		r.revisit = min(r.revisit, r.slotsOf(h)[0]+1)
	}
	return h
}

func (r *round) replan(j *Job, b *bag) *bag {
	var cpus []job.NodeName
	var free []float64
	for _, h := range r.hosts {
		for _, at := range r.slotsOf(h) {
			cpus, free = append(cpus, h.Name), append(free, at-r.now)
		}
	}
	var waiting []int
	for i := range j.Workflow {
		if j.stateOf(i+1) == job.Pending {
			waiting = append(waiting, i)
		}
	}
	fresh := b == nil || !slices.Equal(b.cpus, cpus)
	if fresh {
		b = r.newBag(j, cpus)
	}
	if b.round = r.rounds; b.costs == nil {
		return b
	}
	costs, plan := make([][]float64, len(waiting)), make([]int, len(waiting))
	for at, i := range waiting {
		costs[at], plan[at] = b.costs[i], b.cpuOf[i]
	}
	if fresh {
		plan, _ = balance.MinMin(costs, free)
	}
	balance.Improve(costs, free, plan)
	for at, i := range waiting {
		b.cpuOf[i] = plan[at]
	}
	return b
}

func (r *round) newBag(j *Job, cpus []job.NodeName) *bag {
	b := &bag{cpus: cpus, cpuOf: make([]int, len(j.Workflow))}
	if r.bags == nil {
		r.bags = map[job.ID]*bag{}
	}
	if r.bags[j.ID] = b; len(j.Workflow)*len(cpus) > maxBag {
		return b
	}
	for i := range j.Workflow {
		w, row := r.want(j, i+1), make([]float64, len(cpus))
		for at, name := range cpus {
			if row[at] = balance.Unfit; r.named[name].refusal(w.spec) == "" {
				row[at] = w.takes(r.named[name])
			}
		}
		b.costs = append(b.costs, row)
	}
	return b
}
