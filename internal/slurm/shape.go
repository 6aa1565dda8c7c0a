package slurm

import (
	"cmp"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// shape turns nodes, tasks and memory into what the scheduler grants.
func (r *request) shape(s *api.Submission) {
	s.Shape = job.Shape{Nodes: cmp.Or(r.nodes, len(s.Only)), Tasks: r.tasks, TasksPerNode: r.tasksPerNode, CPUsPerTask: r.cpusPerTask, MemoryPerNode: r.memory > 0}
	if r.nodes == 1 && r.maxNodes > 1 && r.tasks > 1 {
		s.Nodes = 0 // as many as the tasks need
	}
	// Whole tasks' worth on each node.
	s.CPUs = max(s.Shape.CPUs(), (r.minCPUs+s.Grain()-1)/s.Grain()*s.Grain()*max(1, s.Nodes))
	s.Memory = r.memory + r.memoryPerCPU*quantity.Bytes(s.CPUs)
}
