package slurm

import (
	"errors"

	"nightgrid/internal/api"
	"nightgrid/internal/quantity"
)

// shape turns nodes, tasks and memory into what the scheduler grants.
func (r *request) shape(s *api.Submission) error {
	if r.nodes > 1 {
		return errors.New("--nodes: a job runs on one node")
	}
	s.CPUs = max(max(r.tasks, r.tasksPerNode, 1)*max(r.cpusPerTask, 1), r.minCPUs)
	s.Memory = r.memory + r.memoryPerCPU*quantity.Bytes(s.CPUs)
	return nil
}
