package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Node is a machine and its whole size.
type Node struct {
	Name job.NodeName
	Resources
	Room  job.RoomName
	Arch  job.Arch
	Lacks []job.Image // that it cannot run
	// Left is how long a job may run before the room is needed. Zero is no limit.
	Left time.Duration
}

func (n Node) suits(spec *job.Spec) bool {
	return spec.CPUs <= n.CPUs && spec.Memory+spec.Scratch <= n.Memory && n.isOfKind(spec) && n.lasts(spec.Time)
}

func (n Node) isOfKind(spec *job.Spec) bool {
	_, built := spec.Builds[n.Arch]
	return (spec.Room == "" || spec.Room == n.Room) && (built || spec.Builds == nil) && !slices.Contains(n.Lacks, spec.Image)
}

func (n Node) lasts(span time.Duration) bool { return n.Left == 0 || span <= n.Left }

// vacancy is what is left of a node during one round of placement.
type vacancy struct {
	Node
	free     Resources
	reserved bool
}

// round is one pass over the waiting jobs.
type round struct {
	nodes     []Node
	vacancies []vacancy
	asleep    []Node
	starts    []Start
	woken     []job.NodeName
}

// Place chooses the attempts to start on the nodes that take work now.
//
// Jobs are served in the order they came. The first one that must wait keeps
// younger jobs off one node that suits it, so it cannot starve, and the other
// nodes stay in use.
func (q *Queue) Place(nodes []Node) []Start { return q.fill(nodes, nil, q.waiting).starts }

// Wake chooses as few of the sleeping nodes, in their order, as give the
// waiting jobs room. Nodes that are on their way count as awake.
func (q *Queue) Wake(awake, asleep []Node) []job.NodeName {
	const lookAhead = 10_000
	return q.fill(awake, slices.Clone(asleep), q.waiting[:min(len(q.waiting), lookAhead)]).woken
}

func (q *Queue) fill(nodes, asleep []Node, waiting []job.ID) *round {
	r := &round{nodes: slices.Concat(nodes, asleep), vacancies: make([]vacancy, len(nodes)), asleep: asleep}
	for i, node := range nodes {
		used := q.Used(node.Name)
		r.vacancies[i] = vacancy{Node: node, free: Resources{node.CPUs - used.CPUs, node.Memory - used.Memory}}
	}
	for _, id := range waiting {
		if len(r.asleep) == 0 && !slices.ContainsFunc(r.vacancies, func(v vacancy) bool { return !v.reserved && v.free.CPUs > 0 }) {
			break
		}
		r.place(q.jobs[id])
	}
	return r
}

func (r *round) place(j *Job) {
	running, largest := j.Count(job.Running), largestMemory(r.nodes, j.Spec)
	for number := range j.pending() {
		if j.Array.Limit > 0 && running >= j.Array.Limit {
			return
		}
		task := j.Task(number)
		task.Needs = min(task.Needs, largest)
		best, memory, fits := r.choose(j.Spec, task)
		if !fits && r.wake(j.Spec, task) {
			best, memory, fits = r.choose(j.Spec, task)
		}
		switch {
		case fits:
			best.free.CPUs -= j.Spec.CPUs
			best.free.Memory -= memory
			running++
			r.starts = append(r.starts, Start{job.Attempt{Job: j.ID, Task: number, Number: task.Attempts + 1}, best.Name, memory})
		case best != nil:
			best.reserved = true
			return
		case task.Outlasts == 0: // or else the array's other tasks may still fit
			return
		}
	}
}

func (n Node) takes(spec *job.Spec, task Task) bool {
	return n.suits(spec) && task.Needs <= n.Memory && n.lasts(task.Outlasts)
}

func (r *round) wake(spec *job.Spec, task Task) bool {
	at := slices.IndexFunc(r.asleep, func(n Node) bool { return n.takes(spec, task) })
	if at >= 0 {
		node := r.asleep[at]
		r.vacancies, r.woken = append(r.vacancies, vacancy{Node: node, free: node.Resources}), append(r.woken, node.Name)
		r.asleep = slices.Delete(r.asleep, at, at+1)
	}
	return at >= 0
}

// choose prefers a node where the task fits now, then the emptiest, so that
// jobs share a node's caches and network only when they must.
func (r *round) choose(spec *job.Spec, task Task) (best *vacancy, memory quantity.Bytes, fits bool) {
	for i := range r.vacancies {
		v := &r.vacancies[i]
		if v.reserved || !v.takes(spec, task) {
			continue
		}
		grant := spec.Memory + spec.Scratch
		if spec.Memory == 0 {
			grant = max(task.Needs, min(v.Memory, v.Memory/quantity.Bytes(v.CPUs)*quantity.Bytes(spec.CPUs)+spec.Scratch))
		}
		fitsHere := spec.CPUs <= v.free.CPUs && grant <= v.free.Memory
		if best == nil || fitsHere && !fits || fitsHere == fits && v.free.CPUs > best.free.CPUs {
			best, memory, fits = v, grant, fitsHere
		}
	}
	return best, memory, fits
}

// largestMemory is the most that the job could get on any of the nodes.
func largestMemory(nodes []Node, spec *job.Spec) (largest quantity.Bytes) {
	for _, node := range nodes {
		if node.suits(spec) {
			largest = max(largest, node.Memory)
		}
	}
	return largest
}

// Feasible explains why none of the nodes could ever run the job. With no
// nodes there is nothing to judge by, and every job is feasible.
func Feasible(spec *job.Spec, nodes []Node) error {
	if len(nodes) == 0 || largestMemory(nodes, spec) > 0 {
		return nil
	}
	if !slices.ContainsFunc(nodes, func(n Node) bool { return spec.Room == "" || spec.Room == n.Room }) {
		return fmt.Errorf("no node is in the room %s; see `nightgrid nodes`, or leave out --room", spec.Room)
	}
	if nodes = slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return !n.isOfKind(spec) }); len(nodes) == 0 {
		if spec.Builds != nil {
			return fmt.Errorf("the image %s is for %v, and no node is; add it for their architecture too, with `nightgrid image add`", spec.Image, slices.Sorted(maps.Keys(spec.Builds)))
		}
		return fmt.Errorf("no node can run the image %s; nodes of another architecture than the head's need --image debian", cmp.Or(spec.Image, job.HostImage))
	}
	untimed := *spec
	untimed.Time = 0
	var longest time.Duration
	for _, node := range nodes {
		if node.suits(&untimed) {
			longest = max(longest, node.Left)
		}
	}
	if longest > 0 {
		return fmt.Errorf("no room is free for %v in one go: the most is %v; ask for less with --time, or split the job", spec.Time, longest.Truncate(time.Second))
	}
	if memory := largestMemory(nodes, &job.Spec{CPUs: spec.CPUs, Image: spec.Image, Builds: spec.Builds}); memory > 0 {
		return fmt.Errorf("no node has %v of memory for a job with --cpus %d: the most is %v; ask for less with --mem", spec.Memory+spec.Scratch, spec.CPUs, memory)
	}
	most := slices.MaxFunc(nodes, func(a, b Node) int { return a.CPUs - b.CPUs })
	return fmt.Errorf("no node has %d CPUs: the most is %d; ask for fewer with --cpus", spec.CPUs, most.CPUs)
}
