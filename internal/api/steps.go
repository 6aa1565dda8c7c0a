package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"nightgrid/internal/job"
	"nightgrid/internal/line"
)

// StepProtocol is what a connection is upgraded to for a step.
const StepProtocol = "nightgrid-step"

// Allocation is what a running task holds.
type Allocation struct {
	ID        job.ID     `json:"id"`
	Task      *int       `json:"task,omitempty"`
	Attempt   int        `json:"attempt"`
	Parts     []job.Part `json:"parts"`
	Variables []string   `json:"variables"` // Slurm's
}

// Ref names the task as a user would.
func (a Allocation) Ref() job.Ref { return job.Ref{Job: a.ID, Task: a.Task} }

// Allocation describes a task that runs. With wait, it waits for that.
func (c *Client) Allocation(ctx context.Context, ref job.Ref, wait bool) (Allocation, error) {
	return get[Allocation](ctx, c, fmt.Sprintf("%s/allocation?wait=%t", jobPath(ref), wait))
}

// Enter starts a step's host on one of a task's nodes, and gives a line to it that
// lasts until ctx ends, through restarts of the head too.
func (c *Client) Enter(ctx context.Context, a Allocation, node job.NodeName) io.ReadWriter {
	l, upgrading := line.New(), *c
	// A step goes on while the head is away, and a terminal is the program's.
	upgrading.upgrade, upgrading.Away = StepProtocol, func() {}
	context.AfterFunc(ctx, func() { l.Break(context.Cause(ctx)) })
	path := fmt.Sprintf("%s/steps/%s?attempt=%d&node=%s", jobPath(a.Ref()), rand.Text(), a.Attempt, url.QueryEscape(string(node)))
	go func() {
		l.Break(upgrading.exchange(ctx, http.MethodPost, func() string { return path }, nil, func(r *http.Response) error {
			if conn, upgraded := r.Body.(io.ReadWriteCloser); upgraded && l.Carry(conn) {
				return &cutOffError{errors.New("the connection was lost")}
			}
			return line.ErrBroken
		}))
	}()
	return l
}
