package api

import (
	"context"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// The limits on a batch job.
const (
	MaxScript     = quantity.MiB
	MaxNamedNodes = 16384
)

// Batch is what a job from sbatch or qsub has besides its command. Its paths, and the submission's output, take Slurm's patterns.
type Batch struct {
	// Script is run in the place of the command's first word.
	Script  Text   `json:"script,omitempty"`
	Input   Text   `json:"input,omitempty"`
	Error   Text   `json:"error,omitempty"`
	Append  bool   `json:"append,omitempty"`
	Comment string `json:"comment,omitempty"`
	Account string `json:"account,omitempty"`
}

// Placement is the part of a Submission that narrows where and how often it starts.
type Placement struct {
	Only      []job.NodeName `json:"only_nodes,omitempty"`
	Avoid     []job.NodeName `json:"avoid_nodes,omitempty"`
	Exclusive bool           `json:"exclusive,omitempty"`
	NoRequeue bool           `json:"no_requeue,omitempty"`
	// Singleton has it wait for the owner's unfinished jobs of the same name.
	Singleton bool `json:"singleton,omitempty"`
	// NotBefore is the earliest time for its start.
	NotBefore time.Time `json:"not_before,omitzero"`
	// Trial makes every check, and queues nothing.
	Trial bool `json:"trial,omitempty"`
}

// Queue is Submit with the head's whole answer.
func (c *Client) Queue(ctx context.Context, submission Submission) (Submitted, error) {
	return post[Submitted](ctx, c, "/jobs", submission)
}
