package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"nightgrid/internal/job"
)

const (
	// patience is how long a call that was under way waits for the head's return.
	patience   = 5 * time.Minute
	retryPause = 100 * time.Millisecond
)

// Client calls one head.
type Client struct {
	// Away is told when a call starts to wait for a head that has gone.
	Away func()
	// Notice is told what the head wants the user to know.
	Notice  func(string)
	bearer  string
	upgrade string // the protocol that each call asks for
	http    http.Client
}

// Close ends the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// cutOffError is a reply that ended early.
type cutOffError struct{ error }

// exchange makes a request until read has had a whole reply. A head that was
// never reached is an error at once; one that went away is waited for, since
// the request may have taken effect.
func (c *Client) exchange(ctx context.Context, method string, path func() string, body []byte, read func(*http.Response) error) error {
	var lost time.Time
	for reached := false; ; {
		answered, err := c.once(ctx, method, path(), body, read)
		dial, undialled := errors.AsType[*dialError](err)
		_, cutOff := errors.AsType[*cutOffError](err)
		if refusal, refused := errors.AsType[*Error](err); refused && refusal.Status == StatusNoMajority && reached {
			cutOff, answered = true, false // only the next leader knows what became of the first try
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case undialled && !reached:
			return dial.error
		case !undialled && !cutOff:
			return err
		case !reached || answered:
			reached, lost = true, time.Now()
			c.Away()
		case time.Since(lost) > patience:
			return fmt.Errorf("the head has been away for %v; once it is back, see `nightgrid jobs --all`", patience)
		}
		time.Sleep(retryPause)
	}
}

func (c *Client) once(ctx context.Context, method, path string, body []byte, read func(*http.Response) error) (answered bool, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://head/v1"+path, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	if c.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+c.bearer)
	}
	if c.upgrade != "" {
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", c.upgrade)
	}
	response, err := c.http.Do(request)
	if err != nil {
		if _, undialled := errors.AsType[*dialError](err); !undialled {
			err = &cutOffError{err}
		}
		return false, err
	}
	defer response.Body.Close()
	if notice := response.Header.Get(NoticeHeader); notice != "" {
		c.Notice(notice)
	}
	switch response.StatusCode {
	case http.StatusOK, http.StatusSwitchingProtocols:
		return true, read(response)
	case http.StatusServiceUnavailable:
		return false, &cutOffError{errors.New(response.Status)}
	}
	refusal := &Error{Status: response.StatusCode, Message: "the head answered " + response.Status + "; check that it is the same release as this command"}
	_ = json.NewDecoder(response.Body).Decode(refusal)
	return true, refusal
}

func send[Reply any](ctx context.Context, c *Client, method, path string, body []byte) (reply Reply, err error) {
	if len(body) > MaxRequest {
		return reply, fmt.Errorf("the command and its environment are larger than %d MiB; put long lists in a file", MaxRequest>>20)
	}
	err = c.exchange(ctx, method, func() string { return path }, body, func(r *http.Response) error {
		encoded, err := io.ReadAll(r.Body)
		if err != nil {
			return &cutOffError{err}
		}
		return json.Unmarshal(encoded, &reply)
	})
	return reply, err
}

func get[Reply any](ctx context.Context, c *Client, path string) (Reply, error) {
	return send[Reply](ctx, c, http.MethodGet, path, nil)
}

func post[Reply, Request any](ctx context.Context, c *Client, path string, request Request) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	return send[Reply](ctx, c, http.MethodPost, path, body)
}

func jobPath(ref job.Ref) string { return "/jobs/" + ref.String() }

// Submit queues a job. Give it a Key, or a retry may queue a second.
func (c *Client) Submit(ctx context.Context, submission Submission) (job.ID, error) {
	submitted, err := post[Submitted](ctx, c, "/jobs", submission)
	return submitted.ID, err
}

// Jobs lists the caller's unfinished jobs, or all of them.
func (c *Client) Jobs(ctx context.Context, all bool) ([]*Job, error) {
	return getList[Job](ctx, c, fmt.Sprintf("/jobs?all=%t", all))
}

// Job describes one job or task.
func (c *Client) Job(ctx context.Context, ref job.Ref) (Detail, error) {
	return get[Detail](ctx, c, jobPath(ref))
}

// Wait returns when a job has ended or is held.
func (c *Client) Wait(ctx context.Context, ref job.Ref) (Detail, error) {
	return get[Detail](ctx, c, jobPath(ref)+"?wait=true")
}

// Cancel returns once the cancellation is on disk. The job may take a little longer.
func (c *Client) Cancel(ctx context.Context, ref job.Ref) (Detail, error) {
	return post[Detail](ctx, c, jobPath(ref)+"/cancel", None{})
}

// Retry runs the tasks again that ended without completing.
func (c *Client) Retry(ctx context.Context, ref job.Ref, afresh bool) (Retried, error) {
	return post[Retried](ctx, c, jobPath(ref)+"/retry?afresh="+strconv.FormatBool(afresh), None{})
}

// Input passes on a piece of a job's standard input. It waits while the job is
// far behind.
func (c *Client) Input(ctx context.Context, id job.ID, offset int64, data []byte, end bool) error {
	_, err := send[None](ctx, c, http.MethodPut, fmt.Sprintf("/jobs/%d/input?offset=%d&end=%t", id, offset, end), data)
	return err
}

// DeleteOutput frees what a finished job printed.
func (c *Client) DeleteOutput(ctx context.Context, ref job.Ref) error {
	_, err := send[None](ctx, c, http.MethodDelete, jobPath(ref)+"/output", nil)
	return err
}

// ErrAgain has Output start again with the task that it is in.
var ErrAgain = errors.New("read the task's output again")

// Output passes a job's output to handle, and with follow, until the job ends.
// After a lost connection it starts again with the task that it was in.
func (c *Client) Output(ctx context.Context, ref job.Ref, follow bool, handle func(Event) error) (end Detail, err error) {
	from := 0
	path := func() string { return fmt.Sprintf("%s/output?follow=%t&from=%d", jobPath(ref), follow, from) }
	for err = ErrAgain; errors.Is(err, ErrAgain); {
		err = c.exchange(ctx, http.MethodGet, path, nil, func(r *http.Response) error {
			for events := json.NewDecoder(r.Body); ; {
				var event Event
				switch err := events.Decode(&event); {
				case err != nil:
					return &cutOffError{err}
				case event.End != nil:
					end = *event.End
					return nil
				case event.Begin != nil:
					from = event.Begin.Task
				}
				if err := handle(event); err != nil {
					return err
				}
			}
		})
	}
	return end, err
}

// Nodes lists the machines.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) { return get[[]Node](ctx, c, "/nodes") }

// ChangeNode acts on a machine, given by name or MAC address.
func (c *Client) ChangeNode(ctx context.Context, node string, action NodeAction, change NodeChange) (Node, error) {
	return post[Node](ctx, c, "/nodes/"+url.PathEscape(node)+"/"+string(action), change)
}

// NodeLog gives a machine's latest boot stages and messages.
func (c *Client) NodeLog(ctx context.Context, node string) ([]LogLine, error) {
	return get[[]LogLine](ctx, c, "/nodes/"+url.PathEscape(node)+"/log")
}

// Token makes a token for `nightgrid agent --join`.
func (c *Client) Token(ctx context.Context) (Token, error) {
	return post[Token](ctx, c, "/tokens", None{})
}

// Import approves the machines of an inventory: all of them, or none.
func (c *Client) Import(ctx context.Context, machines []Listed) error {
	_, err := post[None](ctx, c, "/inventory", machines)
	return err
}

// Doctor looks for what is wrong. It takes a few seconds.
func (c *Client) Doctor(ctx context.Context) ([]Finding, error) {
	return get[[]Finding](ctx, c, "/doctor")
}
