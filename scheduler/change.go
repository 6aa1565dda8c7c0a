package scheduler

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Change is one step of the queue. Exactly one field is set, besides Afresh and Reason.
// The cbor field numbers in this package are on disk: never reuse one.
type Change struct {
	// Add brings in a new job, or one from the history that is to be retried.
	Add    *Job     `cbor:"1,keyasint,omitempty"`
	Start  *Start   `cbor:"2,keyasint,omitempty"`
	End    *End     `cbor:"3,keyasint,omitempty"`
	Cancel *job.Ref `cbor:"4,keyasint,omitempty"`
	Retry  *job.Ref `cbor:"5,keyasint,omitempty"`
	// Remove drops finished jobs that the history now holds.
	Remove  []job.ID `cbor:"6,keyasint,omitempty"`
	Hold    job.ID   `cbor:"7,keyasint,omitempty"`
	Release job.ID   `cbor:"8,keyasint,omitempty"`
	// Move asks for an attempt to be stopped, so that its task runs elsewhere.
	Move *job.Attempt `cbor:"9,keyasint,omitempty"`
	// Requeue asks for an attempt to be stopped, so that its task begins again whatever its outcome.
	Requeue *job.Attempt `cbor:"40,keyasint,omitempty"`
	// Pardon forgets what a node has failed, and how fast it has proved.
	Pardon job.NodeName `cbor:"10,keyasint,omitempty"`
	// Recall starts a snapshot, with what the queue knows besides its jobs.
	Recall *Past  `cbor:"11,keyasint,omitempty"`
	Saved  *Saved `cbor:"13,keyasint,omitempty"`
	Told   *Told  `cbor:"30,keyasint,omitempty"`
	Due    job.ID `cbor:"50,keyasint,omitempty"` // its NotBefore has come
	Afresh bool   `cbor:"14,keyasint,omitempty"` // goes with a Retry that drops saves
	// Reason goes with a Cancel or a Hold that no person asked for.
	Reason string `cbor:"12,keyasint,omitempty"`
}

// Start gives an attempt its node. It never changes afterwards.
type Start struct {
	Attempt job.Attempt    `cbor:"1,keyasint"`
	Node    job.NodeName   `cbor:"2,keyasint"`
	Memory  quantity.Bytes `cbor:"3,keyasint"`
	Room    job.RoomName   `cbor:"4,keyasint,omitempty"`
	Speed   float64        `cbor:"5,keyasint,omitempty"`
	// Limit is the job's time limit as stretched for this node, and Expected its predicted run time.
	Limit    time.Duration `cbor:"6,keyasint,omitempty"`
	Expected time.Duration `cbor:"7,keyasint,omitempty"`
	// IO counts against the room's bandwidth, and the node enforces IOLimit.
	IO      quantity.Bytes `cbor:"8,keyasint,omitempty"`
	IOLimit quantity.Bytes `cbor:"9,keyasint,omitempty"`
	Warm    bool           `cbor:"10,keyasint,omitempty"` // the node has lately read the same data
	Sure    bool           `cbor:"12,keyasint,omitempty"` // Expected is more than a guess
	// Spent is how much of its limit a task that wakes has used.
	Spent time.Duration `cbor:"13,keyasint,omitempty"`
	// Shares are the parts of a divisible job. The first is on Node.
	Shares []Share `cbor:"11,keyasint,omitempty"`
}

// Share is what an attempt holds of one node.
type Share struct {
	Node      job.NodeName `cbor:"1,keyasint"`
	Resources `cbor:"2,keyasint"`
}

// Resources is an amount of a node.
type Resources struct {
	CPUs   int            `cbor:"1,keyasint"`
	Memory quantity.Bytes `cbor:"2,keyasint"`
}

func (r Resources) plus(more Resources) Resources {
	return Resources{r.CPUs + more.CPUs, r.Memory + more.Memory}
}

func (r Resources) minus(less Resources) Resources {
	return Resources{r.CPUs - less.CPUs, r.Memory - less.Memory}
}

func (r Resources) covers(need Resources) bool { return r.CPUs >= need.CPUs && r.Memory >= need.Memory }

// Parts lists what the attempt holds, node by node.
func (s *Start) Parts(spec *job.Spec) []Share {
	if s.Shares != nil {
		return s.Shares
	}
	return []Share{{s.Node, Resources{spec.CPUs, s.Memory}}}
}

// End closes an attempt. A pending outcome means that the task runs again.
type End struct {
	Attempt  job.Attempt    `cbor:"1,keyasint"`
	Outcome  job.Outcome    `cbor:"2,keyasint"`
	Needs    quantity.Bytes `cbor:"3,keyasint,omitempty"`
	Outlasts time.Duration  `cbor:"4,keyasint,omitempty"`
	Failed   bool           `cbor:"5,keyasint,omitempty"` // even if it runs again
	Crashed  bool           `cbor:"6,keyasint,omitempty"` // its node did
	Sleep    *Sleep         `cbor:"7,keyasint,omitempty"` // the task's from now on
	Kept     bool           `cbor:"8,keyasint,omitempty"` // what it wrote is never taken back
}
