package head

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"nightgrid/images"
	"nightgrid/internal/files/export"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

const maxOpen = 1 << 10

// openStreams finds an attempt's streams, to fence it off when it ends.
type openStreams struct {
	mu     sync.Mutex
	fences map[job.Attempt]map[net.Conn]context.CancelFunc
}

func (o *openStreams) add(attempt job.Attempt, stream net.Conn, fence context.CancelFunc) (remove func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.fences == nil {
		o.fences = map[job.Attempt]map[net.Conn]context.CancelFunc{}
	}
	if o.fences[attempt] == nil {
		o.fences[attempt] = map[net.Conn]context.CancelFunc{}
	}
	o.fences[attempt][stream] = fence
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if delete(o.fences[attempt], stream); len(o.fences[attempt]) == 0 {
			delete(o.fences, attempt)
		}
	}
}

func (o *openStreams) fence(attempt job.Attempt) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for stream, fence := range o.fences[attempt] {
		_ = stream.SetDeadline(time.Unix(1, 0))
		fence()
	}
}

func (h *Head) serveStream(p *peer, stream net.Conn) {
	defer stream.Close()
	_ = stream.SetReadDeadline(time.Now().Add(link.Patience))
	open, _, err := wire.ReceiveAtMost[link.Open](stream, maxOpen)
	if err != nil || stream.SetReadDeadline(time.Time{}) != nil {
		return
	}
	ctx, fence := context.WithCancel(p.ctx)
	defer fence()
	// Listed before it is checked, so that the attempt cannot end in between.
	defer h.streams.add(open.Attempt, stream, fence)()
	serve, err := h.prepareStream(ctx, p, open)
	var answer link.Answer
	if errors.Is(err, errLater) {
		return
	} else if err != nil {
		answer.Refusal = err.Error()
	}
	if wire.Send(stream, answer, nil) == nil && err == nil {
		serve(h.counted(stream, p.name, open.Purpose))
	}
}

var (
	errAttemptOver = errors.New("the attempt is over")
	// errLater gets no answer, so the node asks again.
	errLater = errors.New("what it needs is on a head that is away")
)

// prepareStream returns what serves the stream. All that it opens ends with ctx.
func (h *Head) prepareStream(ctx context.Context, p *peer, open link.Open) (serve func(net.Conn), err error) {
	var spec *job.Spec
	var task scheduler.Task
	var arch images.Arch
	h.journal.View(func(state *journal.State) {
		arch = images.Arch(state.Machines[p.name].Hardware.Arch)
		if err = p.check(state); err == nil && state.Queue.Current(p.name, open.Attempt) {
			j := state.Queue.Job(open.Attempt.Job)
			spec, task = j.Spec, j.Task(open.Attempt.Task)
		}
	})
	switch {
	case err != nil:
		return nil, err
	case open.Purpose == link.Control:
		return func(stream net.Conn) { h.serveControl(p, stream) }, nil
	case open.Purpose == link.Names:
		return func(stream net.Conn) { h.serveName(ctx, stream) }, nil
	case open.Purpose == link.Furnish, open.Purpose == link.Logins, open.Purpose == link.Home, open.Purpose == link.Image && open.Image == link.DesktopDrivers:
		return h.prepareSeatStream(ctx, p, open)
	case open.Purpose == link.Image && open.Image == job.DebianImage:
		dir, _ := h.options.Cache.Debian(arch)
		trees, _ := export.DebianRoot()
		helper, err := h.files.OpenImage(dir, export.View{Image: true, Exports: trees})
		return h.relay(ctx, p, helper, err)
	case open.Purpose == link.Image && open.Image == link.SleepTools:
		dir, _ := h.options.Cache.CRIU(arch)
		helper, err := h.files.OpenImage(dir, export.View{Image: true, Exports: []string{"/"}})
		return h.relay(ctx, p, helper, err)
	case open.Purpose == link.Image:
		helper, err := h.openHostImage()
		return h.relay(ctx, p, helper, err)
	case open.Purpose == link.Chunks && !h.images.Has(open.Build):
		return nil, h.unlessElsewhere(errImageGone)
	case open.Purpose == link.Chunks:
		return func(stream net.Conn) { h.serveChunks(p, stream, open.Build) }, nil
	case spec == nil:
		return nil, errAttemptOver
	case open.Purpose == link.Files:
		view := h.settings().site.AttemptView(spec, open.Attempt)
		view.Retried, view.Woken, view.PowerBack = task.Retried, int(task.Woken), task.Slept().PowerBack
		view.Part = partIndex(task, p.name)
		helper, err := h.openFiles(ctx, spec, view)
		return h.relay(ctx, p, helper, err)
	case spec.Pilot && open.Purpose != link.Output:
		return nil, errors.New("a pilot holds another pool's keys and users, so nothing enters it and it may ask nothing")
	case open.Purpose == link.Steps:
		return func(stream net.Conn) { h.meet(ctx, meetingKey{p, open.Attempt, open.Offset}, stream) }, nil
	case p.name != task.Node && open.Purpose != link.Calls:
		return nil, errors.New("only a job's first node has its input and output")
	case open.Purpose == link.Output:
		began := job.Attempt{Job: open.Attempt.Job, Task: open.Attempt.Task, Number: task.Began()}
		return func(stream net.Conn) { h.storeOutput(ctx, stream, spec.Owner.UID, began) }, nil
	case open.Purpose == link.Saves:
		return func(stream net.Conn) { h.serveSaves(ctx, p, stream, spec.Owner.UID, open.Attempt) }, nil
	case open.Purpose == link.Calls:
		return func(stream net.Conn) { h.serveInsider(ctx, stream, &insider{open.Attempt, spec}) }, nil
	case open.Purpose == link.Input:
		return func(stream net.Conn) { h.feedInput(ctx, stream, spec.Owner.UID, open) }, nil
	}
	return nil, errors.New("this head knows no such stream; install the same release on both")
}
