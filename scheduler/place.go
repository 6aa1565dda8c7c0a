package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Node is a machine and its whole size.
type Node struct {
	Name job.NodeName
	Resources
	Room  job.RoomName
	Lacks []job.Image // that it cannot run
}

// vacancy is what is left of a node during one round of placement.
type vacancy struct {
	Node
	free     Resources
	reserved bool
}

// Place chooses the attempts to start on the nodes that take work now.
//
// Jobs are served in the order they came. The first one that must wait keeps
// younger jobs off one node that suits it, so it cannot starve, and the other
// nodes stay in use.
func (q *Queue) Place(nodes []Node) []Start {
	vacancies := make([]vacancy, len(nodes))
	for i, node := range nodes {
		used := q.Used(node.Name)
		vacancies[i] = vacancy{Node: node, free: Resources{node.CPUs - used.CPUs, node.Memory - used.Memory}}
	}
	var starts []Start
	for _, id := range q.waiting {
		if !slices.ContainsFunc(vacancies, func(v vacancy) bool { return !v.reserved && v.free.CPUs > 0 }) {
			break
		}
		starts = placeJob(q.jobs[id], vacancies, starts, largestMemory(nodes, q.jobs[id].Spec))
	}
	return starts
}

func placeJob(j *Job, vacancies []vacancy, starts []Start, largest quantity.Bytes) []Start {
	running := j.Count(job.Running)
	for number := range j.pending() {
		if j.Array.Limit > 0 && running >= j.Array.Limit {
			break
		}
		task := j.Task(number)
		best, memory, fits := choose(vacancies, j.Spec, min(task.Needs, largest))
		if !fits {
			if best != nil {
				best.reserved = true
			}
			break
		}
		best.free.CPUs -= j.Spec.CPUs
		best.free.Memory -= memory
		running++
		starts = append(starts, Start{job.Attempt{Job: j.ID, Task: number, Number: task.Attempts + 1}, best.Name, memory})
	}
	return starts
}

// choose prefers a node where the task fits now, then the emptiest, so that
// jobs share a node's caches and network only when they must.
func choose(vacancies []vacancy, spec *job.Spec, needs quantity.Bytes) (best *vacancy, memory quantity.Bytes, fits bool) {
	for i := range vacancies {
		v := &vacancies[i]
		if v.reserved || !v.suits(spec) || needs > v.Memory {
			continue
		}
		grant := spec.Memory
		if grant == 0 {
			grant = max(needs, v.Memory/quantity.Bytes(v.CPUs)*quantity.Bytes(spec.CPUs))
		}
		fitsHere := spec.CPUs <= v.free.CPUs && grant <= v.free.Memory
		if best == nil || fitsHere && !fits || fitsHere == fits && v.free.CPUs > best.free.CPUs {
			best, memory, fits = v, grant, fitsHere
		}
	}
	return best, memory, fits
}

func (n Node) suits(spec *job.Spec) bool {
	return spec.CPUs <= n.CPUs && spec.Memory <= n.Memory && n.isOfKind(spec)
}

func (n Node) isOfKind(spec *job.Spec) bool {
	return (spec.Room == "" || spec.Room == n.Room) && !slices.Contains(n.Lacks, spec.Image)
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
		return fmt.Errorf("no node can run the image %s; nodes of another architecture than the head's need --image debian", cmp.Or(spec.Image, job.HostImage))
	}
	if memory := largestMemory(nodes, &job.Spec{CPUs: spec.CPUs, Image: spec.Image}); memory > 0 {
		return fmt.Errorf("no node has %v of memory for a job with --cpus %d: the most is %v; ask for less with --mem", spec.Memory, spec.CPUs, memory)
	}
	most := slices.MaxFunc(nodes, func(a, b Node) int { return a.CPUs - b.CPUs })
	return fmt.Errorf("no node has %d CPUs: the most is %d; ask for fewer with --cpus", spec.CPUs, most.CPUs)
}
