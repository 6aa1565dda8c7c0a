package api

import (
	"context"
	"net/url"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// The limits on what a submission asks of the scheduler.
const (
	MaxSteps        = 10_000
	MaxLinks        = 200_000 // between the steps of one workflow
	MaxDependencies = 1000
	MaxRetries      = 100
	MaxPriority     = 100
)

// Scheduling is the part of a Submission that says when it may run.
type Scheduling struct {
	After    []string      `json:"after,omitempty"` // each like ok:12
	Hold     bool          `json:"hold,omitempty"`
	Priority int           `json:"priority,omitempty"`
	Retries  int           `json:"retries,omitempty"`
	Features []job.Feature `json:"features,omitempty"`
	// NoSleep keeps a job from being saved. Signal, like USR1@60, is for one that saves itself.
	NoSleep bool   `json:"no_sleep,omitempty"`
	Signal  string `json:"signal,omitempty"`
	Requeue bool   `json:"requeue,omitempty"`
	// Workflow takes the place of the command.
	Workflow []Step `json:"workflow,omitempty"`
}

// Step is one task of a workflow. What it leaves out, it has from the submission.
type Step struct {
	Name       string             `json:"name"`
	Command    []Text             `json:"command"`
	After      []string           `json:"after,omitempty"`
	CPUs       int                `json:"cpus,omitempty"`
	Memory     quantity.Bytes     `json:"memory_bytes,omitempty"`
	Seconds    float64            `json:"time_seconds,omitempty"`
	IO         quantity.Bytes     `json:"io_bytes_per_second,omitempty"`
	Retries    int                `json:"retries,omitempty"`
	Features   []job.Feature      `json:"features,omitempty"`
	Estimate   float64            `json:"estimate_seconds,omitempty"`
	EstimateOn map[string]float64 `json:"estimate_on_seconds,omitempty"`
}

// Why explains a job that waits.
type Why struct {
	Job
	// Waits is what it waits for, and empty if it does not.
	Waits string `json:"waits_for"`
	// Ahead counts the tasks that come before it.
	Ahead    int       `json:"tasks_ahead"`
	Refused  []Refused `json:"refused"`
	Start    time.Time `json:"expected_start,omitzero"`
	Seconds  float64   `json:"expected_run_seconds,omitempty"` // on the reference machine
	Priority int       `json:"priority"`
	Overdue  bool      `json:"overdue,omitempty"`
}

// Refused is the nodes that do not run a job for one reason.
type Refused struct {
	Reason string         `json:"reason"`
	Nodes  []job.NodeName `json:"nodes"`
}

// Usage is what one user's attempts have asked of one room, and used.
type Usage struct {
	User     string       `json:"user"`
	Room     job.RoomName `json:"room"`
	Attempts int          `json:"attempts"`
	// CPUAsked is CPUs times run time. CPUCharged weighs that by the nodes'
	// speeds, and CPULost is the part that had to be done again.
	CPUAsked   float64 `json:"cpu_hours_asked"`
	CPUUsed    float64 `json:"cpu_hours_used"`
	CPUCharged float64 `json:"cpu_hours_charged"`
	CPULost    float64 `json:"cpu_hours_lost"`
	// TimeAsked and TimeUsed are of the attempts with a limit.
	TimeAsked   float64        `json:"hours_asked"`
	TimeUsed    float64        `json:"hours_used"`
	MemoryAsked float64        `json:"gib_hours_asked"`
	MemoryUsed  float64        `json:"gib_hours_used"`
	Traffic     quantity.Bytes `json:"traffic_bytes"`
}

// Ran is a task that has had a result, as far as a simulation needs it.
type Ran struct {
	Submitted time.Time `json:"submitted"`
	UID       uint32    `json:"uid"`
	Name      string    `json:"name"`
	CPUs      int       `json:"cpus"`
	Limit     float64   `json:"time_seconds,omitempty"`
	Seconds   float64   `json:"run_seconds"` // on the reference machine
}

// Why explains a job, or one task.
func (c *Client) Why(ctx context.Context, ref job.Ref) (Why, error) {
	return get[Why](ctx, c, jobPath(ref)+"/why")
}

// Hold keeps a job's waiting tasks from starting, or with false lets them.
func (c *Client) Hold(ctx context.Context, ref job.Ref, hold bool) error {
	_, err := post[None](ctx, c, jobPath(ref)+map[bool]string{true: "/hold", false: "/release"}[hold], None{})
	return err
}

// Usage sums the days from one up to another, which may be left empty.
func (c *Client) Usage(ctx context.Context, from, to string) ([]Usage, error) {
	return get[[]Usage](ctx, c, "/usage?"+url.Values{"from": {from}, "to": {to}}.Encode())
}

// History lists the latest tasks of the jobs that the caller may see.
func (c *Client) History(ctx context.Context) ([]Ran, error) { return get[[]Ran](ctx, c, "/history") }
