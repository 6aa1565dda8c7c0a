package head

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sort"
	"strconv"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/spool"
	"nightgrid/scheduler"
)

const (
	// explainAfter keeps `run` quiet about a wait that nobody would notice.
	explainAfter = 2 * time.Second
	// inputAhead is how much input the head takes that the job has not.
	inputAhead = 4 << 20
)

// outputStream sends one caller a job's output.
type outputStream struct {
	jobReader
	follow  bool
	changed <-chan struct{}
	events  *json.Encoder
	flush   func() error
	spooled spool.Job
	waiting string // the last explanation sent
}

func (h *Head) serveOutput(w http.ResponseWriter, r *http.Request, who caller, ref job.Ref) error {
	changed, stop := h.watchers.watch(ref.Job)
	defer stop()
	s := &outputStream{
		jobReader: jobReader{Head: h, who: who, ref: ref}, follow: flag(r, "follow"), changed: changed,
		events: json.NewEncoder(w), flush: http.NewResponseController(w).Flush,
	}
	var array job.Array
	if err := s.read(func(_ *journal.State, j *scheduler.Job) {
		array, s.spooled = j.Array, h.spool.Job(j.Spec.Owner.UID, j.ID)
	}); err != nil {
		return err
	}
	defer h.attached.follow(ref.Job)()
	w.Header().Set("Content-Type", "application/x-ndjson")
	from, _ := strconv.Atoi(r.FormValue("from"))
	position, end := sort.Search(array.Len(), func(i int) bool { return array.At(i) >= from }), array.Len()
	if ref.Task != nil {
		position, _ = array.Position(*ref.Task)
		end = position + 1
	}
	var err error
	for ; position < end && err == nil; position++ {
		err = s.sendTask(r.Context(), array.At(position))
	}
	var last api.Detail
	if err == nil && s.read(func(state *journal.State, j *scheduler.Job) { last = h.detail(state, j, ref) }) == nil {
		_ = s.events.Encode(api.Event{End: &last})
	}
	return nil // a stream without its last line tells the client to ask again
}

func (s *outputStream) sendTask(ctx context.Context, number int) error {
	var reader *spool.Reader
	var patience <-chan time.Time
	for attempt, explain := 0, false; ; {
		var task scheduler.Task
		var waiting string
		// The state is read first: if it is final, all the output is there.
		if err := s.read(func(state *journal.State, j *scheduler.Job) {
			if task = j.Task(number); explain && j.State() == job.Pending && task.State == job.Pending {
				waiting = s.planner(state).whyWaiting(j, number)
			}
		}); err != nil {
			return err
		}
		var err error
		if task.Attempts != attempt && (task.State != job.Pending || !s.follow) {
			attempt, reader = task.Attempts, s.spooled.Reader(job.Attempt{Task: number, Number: task.Began()})
			err = s.events.Encode(api.Event{Begin: &api.Begin{Task: number, Attempt: attempt, Woken: task.Woken > 0, Reason: printable(task.Reason, maxReason)}})
		}
		if reader != nil && err == nil {
			err = reader.Drain(s.sendChunk)
		}
		if done := atRest(task.State) || !s.follow; done && reader != nil && err == nil {
			return s.events.Encode(api.Event{Finished: true})
		} else if done || err != nil {
			return err
		}
		if waiting != "" && waiting != s.waiting {
			s.waiting, err = waiting, s.events.Encode(api.Event{Waiting: waiting})
		}
		if err = errors.Join(err, s.flush()); err != nil {
			return err
		}
		if patience == nil && task.State == job.Pending {
			patience = time.After(explainAfter)
		}
		select {
		case <-s.changed:
			explain = false
		case <-patience:
			explain, patience = true, nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *outputStream) sendChunk(descriptor link.Descriptor, data []byte) error {
	if descriptor == link.Stderr {
		return s.events.Encode(api.Event{Stderr: data})
	}
	return s.events.Encode(api.Event{Stdout: data})
}

// spoolOf finds a job's part of the spool, and whether the job has ended.
func (h *Head) spoolOf(who caller, ref job.Ref) (spooled spool.Job, spec *job.Spec, over bool, err error) {
	err = (&jobReader{Head: h, who: who, ref: ref}).read(func(_ *journal.State, j *scheduler.Job) {
		spooled, spec, over = h.spool.Job(j.Spec.Owner.UID, j.ID), j.Spec, j.State().Final()
	})
	return spooled, spec, over, err
}

func (h *Head) deleteOutput(who caller, ref job.Ref) error {
	switch spooled, _, over, err := h.spoolOf(who, ref); {
	case err != nil:
		return err
	case ref.Task != nil:
		return badRequest(fmt.Errorf("an array's logs are deleted together; write just %d", ref.Job))
	case !over:
		return badRequest(fmt.Errorf("job %v has not ended; cancel it first", ref))
	default:
		return spooled.Delete()
	}
}

func (h *Head) putInput(w http.ResponseWriter, r *http.Request, who caller, ref job.Ref) error {
	offset, err := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	misused := badRequest(fmt.Errorf("send at most %d bytes of input at a time, with their offset", api.MaxInput))
	if err != nil {
		return misused
	}
	// The body is read last, so that a job which takes no input holds none of the head's memory.
	defer io.Copy(io.Discard, r.Body) //nolint:errcheck // only so that the caller hears a refusal
	changed, stop := h.watchers.watch(ref.Job)
	defer stop()
	for {
		spooled, spec, over, err := h.spoolOf(who, ref)
		if err != nil {
			return err
		}
		if over || !spec.Stdin {
			return &api.Error{Status: http.StatusGone, Message: "the job takes no more input"}
		}
		read := offset
		if h.attached.with(ref.Job, func(entry *attachment) { read = entry.read }); offset-read < inputAhead {
			data, err := io.ReadAll(io.LimitReader(r.Body, api.MaxInput+1))
			if err != nil || len(data) > api.MaxInput {
				return misused
			}
			defer h.watchers.notify(ref.Job)
			err = spooled.PutInput(offset, data, flag(r, "end"))
			if _, _, over, _ := h.spoolOf(who, ref); over { // meanwhile, and its earlier input went with it
				return spooled.DeleteInput()
			} else if err != nil {
				return fmt.Errorf("the job's input could not be kept: %w", err)
			}
			return nil
		}
		select {
		case <-changed:
		case <-time.After(api.DetachAfter):
			w.WriteHeader(http.StatusContinue) // with its body unread, only a write shows that a caller has gone
		case <-r.Context().Done():
			return journal.ErrClosed
		}
	}
}
