package api

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Wait is what a pending task waits for.
type Wait string

// The waits.
const (
	ForNodes      Wait = ""
	ForRelease    Wait = "release"
	ForRetry      Wait = "retry"
	ForOthers     Wait = "dependency"
	ForTime       Wait = "time"
	ForArrayLimit Wait = "array_limit"
	ForUserLimit  Wait = "user_limit"
)

// Task is a plain job, one task of an array, or all of an array's tasks that have never started.
type Task struct {
	Job job.ID `json:"job"`
	// OwnID is an array's task's in Slurm's terms, unless that is the job's.
	OwnID job.ID `json:"own_id,omitempty"`
	// Numbers is like 3, or like 4-9 for those that have never started. AtOnce is the array's limit.
	Numbers  string         `json:"numbers,omitempty"`
	AtOnce   int            `json:"at_once,omitempty"`
	Name     string         `json:"name"`
	User     string         `json:"user"`
	State    job.State      `json:"state"`
	Stopping bool           `json:"stopping,omitempty"`
	Waits    Wait           `json:"waits_for,omitempty"`
	Room     job.RoomName   `json:"room,omitempty"`
	Nodes    []job.NodeName `json:"nodes,omitempty"`
	// Asked is the number of nodes that it has asked for, Limit its time limit and Elapsed its run time.
	Asked   int   `json:"nodes_asked,omitempty"`
	Limit   int64 `json:"time_seconds,omitempty"`
	Elapsed int64 `json:"elapsed_seconds,omitempty"`
	// More is left out of a brief list.
	More *TaskMore `json:"more,omitempty"`
}

// TaskMore is the rest of a Task. Its paths are absolute, and their patterns filled in.
type TaskMore struct {
	UID        uint32         `json:"uid"`
	GID        uint32         `json:"gid"`
	Through    job.Program    `json:"through,omitempty"`
	CPUs       int            `json:"cpus"`
	Shape      job.Shape      `json:"shape,omitzero"`
	Memory     quantity.Bytes `json:"memory_bytes,omitempty"`
	Granted    quantity.Bytes `json:"granted_memory_bytes,omitempty"`
	PeakMemory quantity.Bytes `json:"peak_memory_bytes,omitempty"`
	CPUSeconds float64        `json:"cpu_seconds,omitempty"`
	Submitted  time.Time      `json:"submitted"`
	NotBefore  time.Time      `json:"not_before,omitzero"`
	Started    time.Time      `json:"started,omitzero"`
	Ended      time.Time      `json:"ended,omitzero"`
	ExitCode   int            `json:"exit_code,omitempty"`
	Reason     string         `json:"reason,omitempty"`
	Restarts   int            `json:"restarts,omitempty"`
	Priority   int            `json:"priority,omitempty"`
	Awaits     []string       `json:"after,omitempty"`
	Features   []job.Feature  `json:"features,omitempty"`
	Placement  Placement      `json:"placement,omitzero"`
	Program    Text           `json:"program,omitempty"`
	Dir        Text           `json:"dir"`
	Output     Text           `json:"output,omitempty"`
	Batch      Batch          `json:"batch,omitzero"`
}

// TaskFilter picks from the tasks that the caller may see. An empty list lets all pass.
type TaskFilter struct {
	Jobs         []job.Ref
	Users, Names []string
	// Since adds to the unfinished tasks those that have ended since then.
	Since time.Time
	Brief bool
}

// Tasks lists tasks. A job that does not exist has none.
func (c *Client) Tasks(ctx context.Context, f TaskFilter) (tasks []*Task, err error) {
	const inOneRequest = 400
	query := url.Values{"user": f.Users, "name": f.Names, "brief": {strconv.FormatBool(f.Brief)}}
	if !f.Since.IsZero() {
		query.Set("since", f.Since.UTC().Format(time.RFC3339))
	}
	for jobs := f.Jobs; err == nil; {
		query.Del("job")
		for _, ref := range jobs[:min(len(jobs), inOneRequest)] {
			query.Add("job", ref.String())
		}
		var more []*Task
		more, err = getList[Task](ctx, c, "/tasks?"+query.Encode())
		if tasks, jobs = slices.Concat(tasks, more), jobs[min(len(jobs), inOneRequest):]; len(jobs) == 0 {
			break
		}
	}
	return tasks, err
}
