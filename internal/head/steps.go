package head

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

func (h *Head) stepRoutes() map[string]handler {
	return map[string]handler{"GET /v1/jobs/{job}/allocation": onJob(h.allocation), "POST /v1/jobs/{job}/steps/{step}": h.serveStep}
}

// meetings joins a caller to the stream that a node opens for it. The head keeps nothing else of a step.
type meetings struct {
	serial  atomic.Int64
	waiting sync.Map // meetingKey to chan meeting
}

type meetingKey struct {
	peer    *peer
	attempt job.Attempt
	serial  int64
}

type meeting struct {
	stream net.Conn
	over   chan struct{}
}

// soleTask finds the one task that ref stands for.
func soleTask(j *scheduler.Job, ref job.Ref) (number int, err error) {
	switch last := j.Array.At(j.Array.Len() - 1); {
	case ref.Task != nil:
		return *ref.Task, nil
	case j.Array.Len() == 1 || j.Spec.Through != "":
		return last, nil
	default:
		return 0, badRequest(fmt.Errorf("job %d has several tasks; name one, as in %[1]d_%d", j.ID, last))
	}
}

func notRunning(ref job.Ref, task scheduler.Task) error {
	state := task.State
	if task.IsAsleep() {
		state = job.Sleeping
	}
	return &api.Error{Status: http.StatusGone, Message: fmt.Sprintf("job %v is not running: it is %s", ref, state)}
}

// findTask is for those who could do as much on the head: an administrator who entered a job would be its owner.
func (h *Head) findTask(state *journal.State, who caller, ref job.Ref) (j *scheduler.Job, number int, err error) {
	ref, who.admin = state.Queue.Resolve(ref), who.admin && who.UID == 0
	if j, err = h.find(state, who, ref); err == nil {
		number, err = soleTask(j, ref)
	}
	if err == nil && who.inside != nil && (who.inside.attempt.Job != j.ID || who.inside.attempt.Task != number) {
		err = forbidden("a job can start steps only in itself; run it on the head")
	}
	return j, number, err
}

func (h *Head) allocation(r *http.Request, who caller, ref job.Ref) (a api.Allocation, err error) {
	h.journal.View(func(state *journal.State) { ref = state.Queue.Resolve(ref) })
	changed, stop := h.watchers.watch(ref.Job)
	defer stop()
	for wait := flag(r, "wait"); ; {
		h.journal.View(func(state *journal.State) {
			j, number, failure := h.findTask(state, who, ref)
			if err = failure; err != nil {
				wait = false
			} else if task := j.Task(number); task.State != job.Running {
				err, wait = notRunning(ref, task), wait && !atRest(task.State)
			} else {
				a = api.Allocation{ID: j.ID, Attempt: task.Attempts, Parts: partsOf(state, j, task.Grant)}
				if a.Variables = slurmVariables(j, number, a.Parts, 0); j.Array.IsArray() {
					a.Task = &number
				}
			}
		})
		if err == nil || !wait {
			return a, err
		}
		select {
		case <-changed:
		case <-r.Context().Done():
			return a, journal.ErrClosed
		}
	}
}

// serveStep passes bytes between a step's launcher and its host.
func (h *Head) serveStep(w http.ResponseWriter, r *http.Request, who caller) error {
	met := make(chan meeting)
	key, err := h.orderStep(r, who, met)
	if err != nil {
		return err
	}
	defer h.meetings.waiting.Delete(key)
	select {
	case m := <-met:
		defer close(m.over)
		return upgrade(key.peer.ctx, w, m.stream)
	case <-key.peer.ctx.Done():
	case <-r.Context().Done():
	case <-time.After(link.Heartbeat):
	}
	return errNodeAway
}

func (h *Head) orderStep(r *http.Request, who caller, met chan meeting) (key meetingKey, err error) {
	ref, err := job.ParseRef(r.PathValue("job"))
	if err != nil {
		return key, badRequest(err)
	} else if len(r.PathValue("step")) > maxKey {
		return key, badRequest(fmt.Errorf("a step's key can have %d bytes", maxKey))
	}
	node := job.NodeName(r.URL.Query().Get("node"))
	attempt, _ := strconv.Atoi(r.URL.Query().Get("attempt"))
	// In a transaction, so that the order follows the one that starts the attempt.
	err = h.journal.Update(func(tx *journal.Tx) error {
		j, number, err := h.findTask(tx.State, who, ref)
		if err != nil {
			return err
		}
		switch task := j.Task(number); {
		case task.State != job.Running:
			return notRunning(ref, task)
		case task.Attempts != attempt || h.hasEnded(task.Grant.Attempt, node):
			return &api.Error{Status: http.StatusGone, Message: fmt.Sprintf("job %v has been interrupted", ref)}
		case !slices.Contains(nodesOf(task.Grant), node):
			return badRequest(fmt.Errorf("job %v has no node %.70q; it runs on %s", ref, node, job.Join(nodesOf(task.Grant))))
		}
		if key = (meetingKey{h.roster.presence(node).peer, j.Task(number).Grant.Attempt, h.meetings.serial.Add(1)}); key.peer == nil {
			return errNodeAway
		}
		tx.After(func() {
			h.meetings.waiting.Store(key, met)
			key.peer.send(link.FromHead{Steps: []link.StepOrder{{Attempt: key.attempt, Step: link.StepKey(r.PathValue("step")), Serial: key.serial}}})
		})
		return nil
	})
	return key, err
}

// meet lends a node's stream to the caller that waits for it.
func (h *Head) meet(ctx context.Context, key meetingKey, stream net.Conn) {
	waiting, _ := h.meetings.waiting.LoadAndDelete(key)
	met, _ := waiting.(chan meeting)
	m := meeting{stream, make(chan struct{})}
	select {
	case met <- m:
		<-m.over
	case <-ctx.Done():
	case <-time.After(link.Heartbeat):
	}
}

// hijacked reads first what the server has already taken from the connection.
type hijacked struct {
	net.Conn
	buffered io.Reader
}

func (c hijacked) Read(into []byte) (int, error) { return c.buffered.Read(into) }

func upgrade(ctx context.Context, w http.ResponseWriter, stream net.Conn) error {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+api.StepProtocol+"\r\n\r\n")
	splice(ctx, hijacked{conn, buffered}, stream) // after a failure either end calls again
	return nil
}
