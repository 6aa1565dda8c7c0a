package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Planner decides for one queue. It follows the queue's changes, so that a round
// costs what has changed and not what there is. All that it knows beyond the
// queue may be lost.
//
// The site is a tree of halls, which are rooms, and hosts, which are nodes. Only
// those with free CPUs take part in a round.
type Planner struct {
	// Pinned, if set, names the attempts that must not be started again by choice.
	Pinned func(*job.Spec, job.Attempt) bool

	queue     *Queue
	policy    Policy
	halls     []*hall
	hosts     []*host
	named     map[job.NodeName]*host
	rooms     map[job.RoomName]*hall
	free      int            // CPUs
	bandwidth quantity.Bytes // of all halls
	// power is all CPUs times their speeds.
	power, slowest, fastest float64
	// freed are the hosts on which something has ended since the last round.
	freed  []*host
	moving int
	// demand is the CPUs that all lanes asked for in the last thorough round.
	demand             int
	patience, movesDue float64
	rounds             int
	agenda
	bags map[job.ID]*bag
	// bedtimes are the deadlines for which rooms have begun to save their jobs.
	bedtimes map[job.RoomName]float64
}

type hall struct {
	name          job.RoomName
	hosts         []*host // fastest first
	free          int
	bandwidth, io quantity.Bytes
	hold          hold
	ioHeldIn      int // the round in which a task began to wait for its bandwidth
}

type host struct {
	Node
	hall *hall
	free Resources
	runs []run // in no order
	hold hold
	// warm is the data that it has read lately, latest first.
	warm [8]uint64
	// slots are the times at which its CPUs come free, as of the round slotsIn.
	slots   []float64
	slotsIn int
}

// run is an attempt's share of a host.
type run struct {
	Resources
	job                    *Job
	task                   *Task
	start, expected, limit float64 // as times
	sure                   bool
}

// ends is when it is thought to end.
func (r *run) ends(now float64) float64 {
	if r.expected > now {
		return r.expected
	}
	// What has overrun tends to go on in proportion to its age.
	overrun := unsureOverrun
	if r.sure {
		overrun = sureOverrun
	}
	return max(now+1, min(r.limit, now+(now-r.start)*overrun))
}

// releases is when a hold counts on its end. A limit is trusted before a guess.
func (r *run) releases(now float64, hard bool) float64 {
	if hard || !r.sure && r.limit != never() {
		return max(now+1, r.limit)
	}
	return r.ends(now)
}

// Planner returns the queue's planner. At first it knows no nodes.
func (q *Queue) Planner() *Planner {
	if q.planner == nil {
		q.planner = &Planner{queue: q, bedtimes: map[job.RoomName]float64{}}
	}
	return q.planner
}

// Survey names the nodes that take work now.
func (p *Planner) Survey(nodes []Node, policy Policy) {
	before, halls, hosts := p.named, map[job.RoomName]*hall{}, make([]host, len(nodes))
	p.policy, p.halls, p.hosts, p.freed, p.named = policy, nil, nil, nil, make(map[job.NodeName]*host, len(nodes))
	p.rooms, p.free, p.power, p.slowest, p.fastest, p.moving = halls, 0, 0, never(), 0, 0
	maps.DeleteFunc(p.bags, func(id job.ID, _ *bag) bool { return p.queue.jobs[id] == nil })
	p.rounds++ // so that what was blocked looks at every host again
	for i, node := range nodes {
		h := &hosts[i]
		h.Node, h.Speed, h.hall = node, cmp.Or(node.Speed, 1), halls[node.Room]
		if h.hall == nil {
			h.hall = &hall{name: node.Room, bandwidth: node.Bandwidth}
			halls[node.Room], p.halls = h.hall, append(p.halls, h.hall)
		}
		if old := before[node.Name]; old != nil {
			h.warm = old.warm
		}
		h.hall.hosts, p.named[node.Name] = append(h.hall.hosts, h), h
		p.setFree(h, node.Resources)
	}
	slices.SortFunc(p.halls, func(a, b *hall) int { return cmp.Compare(a.name, b.name) })
	p.bandwidth = 0
	for _, hall := range p.halls {
		p.bandwidth += hall.bandwidth
		slices.SortFunc(hall.hosts, func(a, b *host) int { return cmp.Or(cmp.Compare(b.Speed, a.Speed), cmp.Compare(a.Name, b.Name)) })
		p.hosts = append(p.hosts, hall.hosts...)
	}
	for _, h := range p.hosts {
		p.power, p.slowest, p.fastest = p.power+float64(h.CPUs)*h.Speed, min(p.slowest, h.Speed), max(p.fastest, h.Speed)
	}
	for name, l := range p.queue.loads {
		for attempt := range l.attempts {
			if j := p.queue.jobs[attempt.Job]; j.Tasks[attempt.Task].Node == name {
				p.occupied(j, j.Tasks[attempt.Task])
			}
		}
	}
}

func (p *Planner) hasNews() bool { return p != nil && len(p.freed)+len(p.near) > 0 }

func (p *Planner) setFree(h *host, free Resources) {
	more := max(0, free.CPUs) - max(0, h.free.CPUs) // a node may have come back smaller
	h.free, h.hall.free, p.free = free, h.hall.free+more, p.free+more
}

func (p *Planner) occupied(j *Job, task *Task) {
	if p == nil {
		return
	}
	grant, start := task.Grant, seconds(task.Started)
	r := run{job: j, task: task, sure: grant.Sure, start: start, expected: start + grant.Expected.Seconds(), limit: start + cmp.Or(grant.Limit.Seconds(), never())}
	for _, share := range grant.Parts(j.SpecOf(grant.Attempt.Task)) {
		if h := p.named[share.Node]; h != nil {
			r.Resources = share.Resources
			h.runs = append(h.runs, r)
			p.setFree(h, h.free.minus(share.Resources))
		}
	}
	p.count(task, 1)
}

// count keeps the books that an attempt is in although its node takes no more work.
func (p *Planner) count(task *Task, sign int) {
	if task.Grant.IO > 0 && p.rooms[task.Grant.Room] != nil {
		p.rooms[task.Grant.Room].io += quantity.Bytes(sign) * task.Grant.IO
	}
	if task.Moving {
		p.moving += sign
	}
}

func (p *Planner) vacated(j *Job, task *Task) {
	if p == nil {
		return
	}
	grant := task.Grant
	for _, share := range grant.Parts(j.SpecOf(grant.Attempt.Task)) {
		if h := p.named[share.Node]; h != nil {
			h.remove(task)
			p.setFree(h, h.free.plus(share.Resources))
			p.freed = append(p.freed, h)
		}
	}
	if j.flow != nil && j.Count(job.Pending) == 0 {
		delete(p.bags, j.ID)
	}
	p.count(task, -1)
	if h, data := p.named[grant.Node], j.profileOf(grant.Attempt.Task).data; h != nil && task.Traffic > 0 && !h.isWarm(data) {
		copy(h.warm[1:], h.warm[:])
		h.warm[0] = data
	}
}

func (h *host) remove(task *Task) {
	for i := range h.runs {
		if last := len(h.runs) - 1; h.runs[i].task == task {
			h.runs[i], h.runs[last], h.runs = h.runs[last], run{}, h.runs[:last]
			return
		}
	}
}

func (h *host) isWarm(data uint64) bool { return slices.Contains(h.warm[:], data) }
