package job

import (
	"cmp"

	"nightgrid/internal/quantity"
)

// Program is the one of Slurm's programs that a job came through.
type Program string

// The programs.
const (
	Sbatch Program = "sbatch"
	Salloc Program = "salloc"
	Srun   Program = "srun" // the job's command is the one task of its one step
)

// Shape is how a job's CPUs make up processes, which Slurm calls tasks, and how
// those lie on nodes. What is zero was left open.
type Shape struct {
	Nodes        int `cbor:"1,keyasint,omitempty" json:"nodes,omitempty"`
	Tasks        int `cbor:"2,keyasint,omitempty" json:"tasks,omitempty"`
	TasksPerNode int `cbor:"3,keyasint,omitempty" json:"tasks_per_node,omitempty"`
	CPUsPerTask  int `cbor:"4,keyasint,omitempty" json:"cpus_per_task,omitempty"`
	// MemoryPerNode gives each of the job's nodes all of its memory, and not a part.
	MemoryPerNode bool `cbor:"5,keyasint,omitempty" json:"memory_per_node,omitempty"`
}

// Grain is the CPUs that must stay on one node.
func (s Shape) Grain() int { return max(1, s.CPUsPerTask) }

// CPUs is what the tasks need.
func (s Shape) CPUs() int {
	return cmp.Or(s.Tasks, max(1, s.Nodes)*max(1, s.TasksPerNode)) * s.Grain()
}

// Part is what an attempt holds of one node.
type Part struct {
	Node   NodeName       `cbor:"1,keyasint" json:"node"`
	CPUs   int            `cbor:"2,keyasint" json:"cpus"`
	Memory quantity.Bytes `cbor:"3,keyasint" json:"memory_bytes"`
	// Tasks is how many a step has there, unless it says otherwise.
	Tasks int `cbor:"4,keyasint" json:"tasks"`
}

// Audience is the processes of a job that get a signal.
type Audience string

// The audiences.
const (
	Everyone Audience = "all"
	Script   Audience = "script" // the job's first process
	Steps    Audience = "steps"  // all that srun has started
)
