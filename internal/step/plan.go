package step

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"nightgrid/internal/job"
)

// Place is a step's share of one node. Ranks run on from one place to the next.
type Place struct {
	Node        job.NodeName
	Tasks, CPUs int
}

// Request is what a step asks of its job.
type Request struct {
	job.Shape
	// Only must all be used, and Avoid not.
	Only, Avoid []job.NodeName
	// Usual has each node run the job's own number of tasks, and not one, unless the shape has a number.
	Usual bool
	// Overcommit allows more tasks than CPUs.
	Overcommit bool
}

// ErrTooLarge is in Slurm's words.
var ErrTooLarge = errors.New("More processors requested than permitted") //nolint:staticcheck // Slurm's words

// Plan spreads a step evenly over those of the job's nodes that have most CPUs free.
func (r Request) Plan(parts []job.Part, free []int) ([]Place, error) {
	const mostOnNode = 512
	type candidate struct {
		Place
		index, room, usual int
	}
	var candidates []candidate
	for _, name := range r.Only {
		if !slices.ContainsFunc(parts, func(part job.Part) bool { return part.Node == name }) {
			return nil, fmt.Errorf("Requested node configuration is not available: the job does not have the node %s", name) //nolint:staticcheck // Slurm's words
		}
	}
	for i, part := range parts {
		room := free[i] / r.Grain()
		if r.Overcommit {
			room = mostOnNode
		}
		if (r.Only == nil || slices.Contains(r.Only, part.Node)) && !slices.Contains(r.Avoid, part.Node) {
			candidates = append(candidates, candidate{Place{Node: part.Node, CPUs: part.CPUs}, i, min(room, cmp.Or(r.TasksPerNode, room)), min(part.Tasks, max(1, part.CPUs/r.Grain()))})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return b.room - a.room })
	nodes := cmp.Or(r.Nodes, len(candidates))
	if r.Tasks > 0 {
		nodes = min(nodes, r.Tasks)
	}
	if nodes > len(candidates) || nodes == 0 {
		return nil, fmt.Errorf("%w: the step needs %d nodes, and may use %d", ErrTooLarge, max(1, nodes), len(candidates))
	}
	candidates = candidates[:nodes]
	slices.SortFunc(candidates, func(a, b candidate) int { return a.index - b.index })
	for left, dealt := r.Tasks, true; left > 0; {
		if !dealt {
			return nil, ErrTooLarge
		}
		dealt = false
		for i := range candidates {
			if c := &candidates[i]; left > 0 && c.Tasks < c.room {
				c.Tasks, left, dealt = c.Tasks+1, left-1, true
			}
		}
	}
	var places []Place
	for _, c := range candidates {
		if r.Tasks == 0 && r.Usual {
			c.Tasks = cmp.Or(r.TasksPerNode, c.usual)
		} else if r.Tasks == 0 {
			c.Tasks = max(1, r.TasksPerNode)
		}
		if c.Tasks > c.room || c.Tasks == 0 && (r.Nodes > 0 || r.Only != nil) {
			return nil, ErrTooLarge
		} else if c.Tasks > 0 {
			places = append(places, c.Place)
		}
	}
	return places, nil
}

// Variables describe a step to the tasks of one of its places.
func Variables(id int, places []Place, place int) (v job.Variables) {
	var nodes []job.NodeName
	var tasks, ranks []int
	size := 0
	for i, p := range places {
		for rank := size; i == place && rank < size+p.Tasks; rank++ {
			ranks = append(ranks, rank)
		}
		nodes, tasks, size = append(nodes, p.Node), append(tasks, p.Tasks), size+p.Tasks
	}
	job.Set(&v, id, "SLURM_STEP_ID", "SLURM_STEPID")
	job.Set(&v, job.Join(nodes), "SLURM_STEP_NODELIST")
	job.Set(&v, len(nodes), "SLURM_STEP_NUM_NODES", "SLURM_NNODES")
	job.Set(&v, size, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS")
	job.Set(&v, job.Counts(tasks), "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE")
	job.Set(&v, place, "SLURM_NODEID")
	job.Set(&v, nodes[place], "SLURMD_NODENAME")
	job.Set(&v, places[place].CPUs, "SLURM_CPUS_ON_NODE")
	job.Set(&v, job.Join(ranks), "SLURM_GTIDS")
	job.Set(&v, "block", "SLURM_DISTRIBUTION")
	return v
}
