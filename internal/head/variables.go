package head

import (
	"cmp"
	"slices"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

// slurmVariables describe a running task. One on several nodes always has them, as mpirun reads them.
func slurmVariables(j *scheduler.Job, number int, parts []job.Part, here int) (v job.Variables) {
	spec, task := j.SpecOf(number), j.Task(number)
	if spec.Through == "" && spec.Shape.Nodes == 0 && !spec.Divisible {
		return nil
	}
	shape := spec.Shape
	var nodes []job.NodeName
	var cpus, tasks []int
	for _, part := range parts {
		nodes, cpus, tasks = append(nodes, part.Node), append(cpus, part.CPUs), append(tasks, part.Tasks)
	}
	job.Set(&v, j.IDOf(number), "SLURM_JOB_ID", "SLURM_JOBID")
	job.Set(&v, spec.Name, "SLURM_JOB_NAME")
	job.Set(&v, spec.Owner.Name, "SLURM_JOB_USER")
	job.Set(&v, spec.Owner.UID, "SLURM_JOB_UID")
	job.Set(&v, spec.Owner.GID, "SLURM_JOB_GID")
	job.Set(&v, cmp.Or(task.Grant.Room, job.DefaultRoom), "SLURM_JOB_PARTITION")
	job.Set(&v, job.Join(nodes), "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	job.Set(&v, len(nodes), "SLURM_JOB_NUM_NODES", "SLURM_NNODES")
	job.Set(&v, job.Counts(cpus), "SLURM_JOB_CPUS_PER_NODE")
	job.Set(&v, job.Counts(tasks), "SLURM_TASKS_PER_NODE")
	job.Set(&v, nodes[here], "SLURMD_NODENAME")
	job.Set(&v, cpus[here], "SLURM_CPUS_ON_NODE")
	job.Set(&v, here, "SLURM_NODEID")
	job.Set(&v, 0, "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_PRIO_PROCESS")
	if shape.Tasks > 0 || shape.TasksPerNode > 0 {
		job.Set(&v, shape.CPUs()/shape.Grain(), "SLURM_NTASKS", "SLURM_NPROCS")
	}
	if shape.TasksPerNode > 0 {
		job.Set(&v, shape.TasksPerNode, "SLURM_NTASKS_PER_NODE")
	}
	if shape.CPUsPerTask > 0 {
		job.Set(&v, shape.CPUsPerTask, "SLURM_CPUS_PER_TASK")
	}
	if spec.Memory > 0 && (shape.MemoryPerNode || len(parts) == 1) {
		job.Set(&v, int64(spec.Memory/quantity.MiB), "SLURM_MEM_PER_NODE")
	}
	if task.Restarts > 0 {
		job.Set(&v, task.Restarts, "SLURM_RESTART_COUNT")
	}
	return slices.Concat(v, arrayVariables(j, number))
}

func arrayVariables(j *scheduler.Job, number int) (v job.Variables) {
	if !j.Array.IsArray() || j.Workflow != nil {
		return nil
	}
	step := 1
	if spans := j.Array.Spans; len(spans) == 1 {
		step = spans[0].Step
	}
	job.Set(&v, j.ID, "SLURM_ARRAY_JOB_ID")
	job.Set(&v, number, "SLURM_ARRAY_TASK_ID")
	job.Set(&v, j.Array.Len(), "SLURM_ARRAY_TASK_COUNT")
	job.Set(&v, j.Array.At(0), "SLURM_ARRAY_TASK_MIN")
	job.Set(&v, j.Array.At(j.Array.Len()-1), "SLURM_ARRAY_TASK_MAX")
	job.Set(&v, step, "SLURM_ARRAY_TASK_STEP")
	return v
}
