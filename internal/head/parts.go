package head

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

// maxJobCPUs bounds a job on several nodes.
const maxJobCPUs = 1 << 16

func checkShape(shape job.Shape, cpus int) error {
	numbers := []int{shape.Nodes, shape.Tasks, shape.TasksPerNode, shape.CPUsPerTask, cpus}
	if slices.Min(numbers) < 0 || slices.Max(numbers) > maxJobCPUs || shape.CPUs() > maxJobCPUs {
		return fmt.Errorf("a job can have from 1 to %d CPUs; ask for fewer with --cpus or --nodes", maxJobCPUs)
	}
	if shape.Nodes > 0 && shape.TasksPerNode > 0 && shape.Tasks > shape.Nodes*shape.TasksPerNode {
		return fmt.Errorf("%d tasks do not fit on %d nodes with %d on each; leave out one of the three numbers", shape.Tasks, shape.Nodes, shape.TasksPerNode)
	}
	return nil
}

// divide lets a job take several nodes if it asks for them, or if no node could hold all its tasks.
func divide(j *scheduler.Job, nodes []scheduler.Node, now time.Time) error {
	spec, shape := j.Spec, &j.Spec.Shape
	tasks := min(spec.CPUs, shape.CPUs()) / shape.Grain()
	if shape.Nodes == 0 && shape.TasksPerNode > 0 {
		shape.Nodes = (tasks + shape.TasksPerNode - 1) / shape.TasksPerNode
	}
	shape.Nodes = min(shape.Nodes, tasks)
	switch {
	case j.Workflow != nil && shape.Nodes > 1:
		return errors.New("a workflow's tasks each run on one node; leave out --nodes")
	case j.Workflow != nil || shape.Nodes == 1 || max(shape.Nodes, shape.Tasks) < 2:
	case spec.CPUs%shape.Grain() != 0:
		return fmt.Errorf("%d CPUs cannot be shared among tasks of %d each; leave out the total", spec.CPUs, shape.Grain())
	default:
		spec.Divisible = shape.Nodes > 1 || len(nodes) == 0 || scheduler.Feasible(spec, nodes, now) != nil
	}
	spec.Sleeps = spec.Sleeps && !spec.Divisible
	return nil
}

func partsOf(state *journal.State, j *scheduler.Job, grant *scheduler.Start) (parts []job.Part) {
	spec := j.SpecOf(grant.Attempt.Task)
	for _, share := range grant.Parts(spec) {
		part := job.Part{Node: share.Node, CPUs: share.CPUs, Memory: share.Memory}
		if spec.Exclusive {
			part.CPUs = max(part.CPUs, state.Machines[share.Node].Hardware.CPUs)
		}
		if part.Tasks = max(1, part.CPUs/spec.Shape.Grain()); spec.Shape.Tasks+spec.Shape.TasksPerNode > 0 {
			// The job may have more CPUs than its tasks need.
			part.Tasks = max(1, share.CPUs*spec.Shape.CPUs()/spec.CPUs/spec.Shape.Grain())
		}
		parts = append(parts, part)
	}
	return parts
}

func nodesOf(grant *scheduler.Start) []job.NodeName {
	nodes := []job.NodeName{grant.Node}
	for _, share := range grant.Shares[min(1, len(grant.Shares)):] {
		nodes = append(nodes, share.Node)
	}
	return nodes
}

// partIndex is 0 for the node that runs a task's command.
func partIndex(task scheduler.Task, node job.NodeName) int {
	return slices.Index(nodesOf(task.Grant), node)
}

// ending is an attempt on several nodes, of which some have ended. It is only in memory, since
// nodes repeat their reports until the whole has ended, and a lost node stays lost.
type ending struct {
	outcomes map[job.NodeName]job.Outcome
	crashed  bool
}

type endings map[job.Attempt]ending

func (h *Head) hasEnded(attempt job.Attempt, node job.NodeName) bool {
	_, ended := h.endings[attempt].outcomes[node]
	return ended
}

// endOn takes the outcome of a current attempt on one node. The first stops the others, and the last ends the attempt.
func (h *Head) endOn(tx *journal.Tx, node job.NodeName, attempt job.Attempt, outcome job.Outcome, crashed bool) {
	task := tx.Queue.Job(attempt.Job).Tasks[attempt.Task]
	if nodes := nodesOf(task.Grant); len(nodes) > 1 {
		e, begun := h.endings[attempt]
		if !begun {
			e.outcomes = map[job.NodeName]job.Outcome{}
			h.stopAttempt(tx, task)
		}
		if !h.hasEnded(attempt, node) {
			e.outcomes[node], e.crashed = outcome, e.crashed || crashed
		}
		if h.endings == nil {
			h.endings = endings{}
		}
		if h.endings[attempt] = e; len(e.outcomes) < len(nodes) {
			return
		}
		outcome, crashed = e.whole(nodes, task.IsTold()), e.crashed
	}
	if !crashed {
		h.end(tx, attempt, outcome)
		return
	}
	end, hold := h.scheduler(tx).JudgeCrash(attempt, outcome.Reason, tx.Now)
	if h.record(tx, end, job.Outcome{State: job.Lost}); hold != nil {
		tx.DoQueue(*hold)
	}
}

// closeEnding lets the nodes forget their reports, once the whole has ended.
func (h *Head) closeEnding(tx *journal.Tx, attempt job.Attempt) {
	if e, begun := h.endings[attempt]; begun {
		delete(h.endings, attempt)
		tx.After(func() {
			for node := range e.outcomes {
				h.roster.send(node, link.FromHead{Acknowledged: []job.Attempt{attempt}})
			}
		})
	}
}

func (e ending) whole(nodes []job.NodeName, told bool) job.Outcome {
	var others []job.Outcome
	used := false
	for _, node := range nodes[1:] {
		outcome := e.outcomes[node]
		if outcome.State != job.Lost {
			outcome.Reason = fmt.Sprintf("on %s: %s", node, outcome.Reason)
		}
		others, used = append(others, outcome), used || outcome.Entered
	}
	whole := scheduler.JudgeParts(e.outcomes[nodes[0]], others)
	switch {
	case whole.State == job.Cancelled && !told: // by an earlier head
		whole.State, whole.Reason = job.Lost, "one of its nodes was lost"
	case whole.State == job.Completed && whole.Reason == "" && !used && !e.outcomes[nodes[0]].Entered:
		whole.Reason = fmt.Sprintf("it used only the first of its %d nodes; reach the others with srun or mpirun", len(nodes))
	}
	return whole
}
