package simulator

import (
	"cmp"
	"slices"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
	"nightgrid/scheduler/balance"
)

// planned gives each step of one workflow a CPU and a place in its line, once.
// Only the steps of a node that is lost are given new ones.
type planned struct {
	*simulation
	job     *scheduler.Job
	cpus    []*cpu
	places  []place // by step
	orphans []int
}

type cpu struct {
	node    *node
	line    []int // steps that have not ended, in the order of their places
	running bool  // the first of them
}

type place struct {
	cpu        *cpu
	start, end float64
	turn       int // in which it was planned
}

func (p *planned) compare(a, b int) int {
	return cmp.Or(cmp.Compare(p.places[a].start, p.places[b].start), cmp.Compare(p.places[a].turn, p.places[b].turn))
}

func (p *planned) estimate(step int, c *cpu) float64 {
	if own, found := scheduler.RunTimeOn(p.job.Workflow[step].EstimateOn, &c.node.Node); found {
		return own.Seconds()
	}
	return p.job.Workflow[step].Estimate.Seconds() / c.node.Speed
}

func (p *planned) put(step int, c *cpu) {
	at, _ := slices.BinarySearchFunc(c.line, step, p.compare)
	if c.running {
		at = max(at, 1)
	}
	c.line, p.places[step].cpu = slices.Insert(c.line, at, step), c
}

func (p *planned) arrived(j *scheduler.Job) {
	p.job, p.places = j, make([]place, len(j.Workflow))
	for _, n := range p.nodes {
		for range n.CPUs {
			p.cpus = append(p.cpus, &cpu{node: n})
		}
	}
	if p.Policy == HEFT {
		p.planHEFT()
	} else {
		p.planMinMin()
	}
	p.resurvey()
}

// inputs is when a step's predecessors are planned to have their results on a CPU.
func (p *planned) inputs(step int, c *cpu) (at float64) {
	for _, edge := range p.job.Workflow[step].After {
		from := p.places[edge.From]
		if from.cpu.node != c.node {
			from.end += edge.Transfer.Seconds()
		}
		at = max(at, from.end)
	}
	return at
}

// planHEFT follows Topcuoglu, Hariri and Wu: by falling upward rank, each step
// takes the gap, on any CPU, in which it ends first.
func (p *planned) planHEFT() {
	ranks := p.job.Workflow.Ranks(func(step int) (mean float64) {
		for _, c := range p.cpus {
			mean += p.estimate(step, c) / float64(len(p.cpus))
		}
		return mean
	})
	order, _ := p.job.Workflow.Order()
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ranks[b], ranks[a]) })
	for turn, step := range order {
		var best place
		for _, c := range p.cpus {
			start, takes := p.inputs(step, c), p.estimate(step, c)
			for _, other := range c.line {
				if start+takes <= p.places[other].start {
					break
				}
				start = max(start, p.places[other].end)
			}
			if best.cpu == nil || start+takes < best.end {
				best = place{c, start, start + takes, turn}
			}
		}
		p.places[step] = best
		p.put(step, best.cpu)
	}
}

// planMinMin takes a workflow level by level.
func (p *planned) planMinMin() {
	order, _ := p.job.Workflow.Order()
	var levels [][]int
	depths, free, turn := make([]int, len(order)), make([]float64, len(p.cpus)), 0
	for _, step := range order {
		for _, edge := range p.job.Workflow[step].After {
			depths[step] = max(depths[step], depths[edge.From]+1)
		}
		if depths[step] == len(levels) {
			levels = append(levels, nil)
		}
		levels[depths[step]] = append(levels[depths[step]], step)
	}
	for _, level := range levels {
		costs := make([][]float64, len(level))
		for i, step := range level {
			for _, c := range p.cpus {
				costs[i] = append(costs[i], p.estimate(step, c))
			}
		}
		plan, taken := balance.MinMin(costs, free)
		for _, i := range taken {
			c := p.cpus[plan[i]]
			start := max(free[plan[i]], p.inputs(level[i], c))
			free[plan[i]], turn = start+costs[i][plan[i]], turn+1
			p.places[level[i]] = place{c, start, free[plan[i]], turn}
			p.put(level[i], c)
		}
	}
}

// resurvey gives each step of a lost node to the CPU that would have the least to do with it.
func (p *planned) resurvey() {
	var up []*cpu
	for _, c := range p.cpus {
		if c.node.isUp() {
			up = append(up, c)
		} else {
			p.orphans, c.line = append(p.orphans, c.line...), nil
		}
	}
	if len(up) == 0 {
		return
	}
	loads := map[*cpu]float64{}
	for _, c := range up {
		for _, step := range c.line {
			loads[c] += p.estimate(step, c)
		}
	}
	slices.SortFunc(p.orphans, p.compare)
	for _, step := range p.orphans {
		best := slices.MinFunc(up, func(a, b *cpu) int { return cmp.Compare(loads[a]+p.estimate(step, a), loads[b]+p.estimate(step, b)) })
		loads[best] += p.estimate(step, best)
		p.put(step, best)
	}
	p.orphans = nil
}

func (p *planned) ended(j *scheduler.Job, number int) {
	c := p.places[number-1].cpu
	if c.running = false; j.Task(number).State == job.Completed {
		c.line = c.line[1:]
	}
}

func (p *planned) decide() {
	for _, c := range p.cpus {
		if len(c.line) > 0 && !c.running && c.node.isUp() && isReady(task{p.job, c.line[0] + 1}) {
			c.running = true
			p.begin(task{p.job, c.line[0] + 1}, []scheduler.Share{{Node: c.node.Name}})
		}
	}
}
