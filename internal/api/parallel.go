package api

import (
	"context"

	"nightgrid/internal/job"
)

// Parallel is the part of a Submission that says how it lies on nodes.
type Parallel struct {
	// Shape gives the number of CPUs too, if the submission names none.
	job.Shape
	// Through has the job get the SLURM_ variables that only the head knows.
	Through job.Program `json:"through,omitempty"`
}

// Signal is for a running job, or for all running tasks of an array.
type Signal struct {
	Number int          `json:"number"`
	To     job.Audience `json:"to"`
}

// Reached counts the running tasks that a call has acted on.
type Reached struct {
	Tasks int `json:"tasks"`
}

// Signal returns once the signal is on its way to the nodes.
func (c *Client) Signal(ctx context.Context, ref job.Ref, signal Signal) (Reached, error) {
	return post[Reached](ctx, c, jobPath(ref)+"/signal", signal)
}

// Requeue stops what runs of a job, to run it again from its beginning with its files as they are.
func (c *Client) Requeue(ctx context.Context, ref job.Ref) (Reached, error) {
	return post[Reached](ctx, c, jobPath(ref)+"/requeue", None{})
}
