package nodeagent

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"nightgrid/internal/line"
	"nightgrid/internal/link"
	"nightgrid/internal/step"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/sandbox"
)

const (
	// A node takes this many steps of one attempt from other machines: in all, and at once.
	maxSteps, maxLiveSteps = 100_000, 1024
	// stepPatience is how long a step outlives the connection to whoever launched it.
	stepPatience = 30 * time.Second
	// hangUpPatience is how long a save waits for the steps that it has cut off.
	hangUpPatience = 2 * time.Second
)

// visits are the steps that other machines have started in an attempt's sandbox.
// The head only joins their two ends, so they outlive it.
type visits struct {
	open chan struct{} // closed once the attempt has begun

	mu     sync.Mutex
	start  func(socket *os.File) error // nil while none can
	lines  map[link.StepKey]*line.Line // nil for one that is over, so that it never runs twice
	live   int
	saving bool
}

func (e *execution) admitSteps() {
	e.visits.mu.Lock()
	defer e.visits.mu.Unlock()
	e.visits.start = func(socket *os.File) error {
		return e.box.Join(sandbox.Command{Args: step.HostCommand(), Env: e.environment(e.image)}, socket, e.group.Dir)
	}
	close(e.visits.open)
}

// shut makes sure that no step reaches the sandbox's next job, and reports whether there was any.
func (v *visits) shut() (entered bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.start = nil
	return len(v.lines) > 0
}

// enter serves one connection of a step.
func (a *attempt) enter(order link.StepOrder) {
	stream, err := a.runner.uplink.open(a.ctx, link.Open{Purpose: link.Steps, Attempt: a.Attempt, Offset: order.Serial})
	if err != nil {
		return
	}
	defer stream.Close()
	select {
	case <-a.visits.open:
		a.lineOf(order.Step).Carry(link.Closing{Conn: stream})
	case <-a.ctx.Done():
	}
}

func (a *attempt) lineOf(key link.StepKey) *line.Line {
	v := &a.visits
	v.mu.Lock()
	defer v.mu.Unlock()
	l, known := v.lines[key]
	if l != nil {
		return l
	}
	l = line.New()
	if known || v.saving || v.start == nil || v.live >= maxLiveSteps || len(v.lines) >= maxSteps {
		l.Break(line.ErrBroken)
		return l
	}
	socket, err := v.startHost()
	if err != nil {
		l.Break(err)
		return l
	}
	if v.lines == nil {
		v.lines = map[link.StepKey]*line.Line{}
	}
	v.lines[key], v.live = l, v.live+1
	go a.relay(key, l, socket)
	return l
}

func (v *visits) startHost() (*net.UnixConn, error) {
	ours, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := v.start(theirs); err != nil {
		ours.Close()
		return nil, err
	}
	return ours, nil
}

// relay joins a line to the step's host process, which kills its tasks when its input ends.
func (a *attempt) relay(key link.StepKey, l *line.Line, socket *net.UnixConn) {
	ctx, over := context.WithCancel(a.ctx)
	go func() {
		_, _ = io.Copy(socket, l)
		_ = socket.CloseWrite()
	}()
	go func() {
		for heard := a.runner.lease.running(); pause(ctx, time.Second) && a.runner.lease.running()-heard < stepPatience; {
			if l.IsCarried() {
				heard = a.runner.lease.running()
			}
		}
		over()
		l.Break(line.ErrBroken)
		a.visits.mu.Lock()
		defer a.visits.mu.Unlock()
		a.visits.lines[key] = nil
	}()
	_, _ = io.Copy(l, socket)
	_, _ = io.Copy(io.Discard, socket) // after a break
	socket.Close()
	// What follows the step, on any machine, must find its files.
	a.files.Flush()
	l.Close()
	a.visits.mu.Lock()
	defer a.visits.mu.Unlock()
	a.visits.live--
}

func (v *visits) areLive() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.live > 0
}

// hangUp ends the steps, whose sockets CRIU could not save, and admits none until resume.
func (v *visits) hangUp(ctx context.Context) (resume func()) {
	v.mu.Lock()
	v.saving = true
	for _, l := range v.lines {
		if l != nil {
			l.Break(line.ErrBroken)
		}
	}
	v.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, hangUpPatience)
	defer cancel()
	for v.areLive() && pause(ctx, firstSample) {
		continue
	}
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.saving = false
	}
}
