package nodeagent

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/nodeagent/sandbox"
)

const (
	// stopGrace is the time between SIGTERM and SIGKILL.
	stopGrace = 10 * time.Second
	// yieldWithin bounds a save beside someone's session.
	yieldWithin      = 2 * time.Minute
	handlerSetWithin = 30 * time.Second
	// Memory is sampled often while a job is young, so short jobs get a figure too.
	firstSample, lastSample = 50 * time.Millisecond, time.Second
)

// watcher follows a job from its start to its end.
type watcher struct {
	*execution
	started   time.Duration
	stoppedAs *job.Outcome
	force     <-chan time.Time
	warned    bool
	// evicting is true once the job has been warned of its eviction, after which no exit is a result.
	evicting bool

	saving   chan saveResult // nil unless a save is under way
	dropSave context.CancelFunc
}

// watch waits for the job to end, saves it when the head says so, and ends it when it must.
func (e *execution) watch() (exit sandbox.Exit, stoppedAs *job.Outcome) {
	exited := make(chan sandbox.Exit, 1)
	go func() {
		exit, err := e.box.Wait()
		if err != nil {
			exit = sandbox.Exit{Code: job.ExitCannotStart, Failure: err.Error()}
		}
		exited <- exit
	}()
	w, abandoned := &watcher{execution: e, started: e.runner.lease.running(), dropSave: func() {}}, e.ctx.Done()
	for wait := firstSample; ; wait = min(wait*5/4, lastSample) {
		select {
		case exit = <-exited:
			return exit, w.finish()
		case outcome := <-e.stopped:
			w.stopAs(outcome)
			wait = firstSample
		case order := <-e.signals:
			e.signal(order)
		case <-e.saveOrdered:
			w.beginSave()
		case result := <-w.saving:
			w.endSave(result)
		case <-w.force:
			w.kill()
		case <-abandoned:
			abandoned = nil
			w.kill()
		case <-time.After(max(firstSample, min(wait, w.keepTime()))):
			w.sample()
		}
	}
}

func (w *watcher) sample() quantity.Bytes {
	sleeper := link.Sleeper{Attempt: w.Attempt, Memory: w.group.Sample(), Saving: w.saving != nil}
	if w.Time > 0 {
		sleeper.Left = max(time.Millisecond, w.Time-w.ran())
	}
	if w.Spec.Sleeps && w.stoppedAs == nil {
		w.sleeper.Store(&sleeper)
	}
	return sleeper.Memory
}

// ran leaves out the time for which the job has stood still.
func (w *watcher) ran() time.Duration { return w.runner.lease.running() - w.started - w.stood }

// keepTime acts on the limit and the warning, and says how long neither needs it.
func (w *watcher) keepTime() time.Duration {
	if w.stoppedAs != nil || w.saving != nil {
		return lastSample
	}
	left, warning := lastSample+w.Spec.Warning.Lead, w.Spec.Warning
	if w.Time > 0 {
		left = w.Time - w.ran()
	}
	if left <= 0 {
		w.stop(job.Outcome{State: job.Timeout, ExitCode: job.ExitTimeout, Reason: fmt.Sprintf("it ran for its limit of %v; ask for more with --time", w.Time+w.Spent)})
	}
	if warning.Signal == 0 {
		return left
	}
	orders, leaves := w.runner.departure.current()
	evicting := !w.Spec.Sleeps && orders.Left != 0 && leaves <= warning.Lead+farewellTime
	// Each heartbeat moves the deadline a little. If it has really moved, the job must be warned again.
	if w.evicting && (orders.Left == 0 || leaves > warning.Lead+link.Lease) {
		w.evicting, w.warned = false, false
	}
	if w.warned {
		return left
	}
	// A program that has only just started may not have set its handler yet.
	if (evicting || left <= warning.Lead) && w.warn(w.ran() > handlerSetWithin) {
		w.warned, w.evicting = true, evicting
	}
	return left - warning.Lead
}

// warn leaves a pilot's daemons and their jobs to the pilot.
func (w *watcher) warn(orAll bool) bool {
	signal := unix.Signal(w.Spec.Warning.Signal)
	if w.Spec.Pilot {
		w.box.Signal(signal)
	}
	return w.Spec.Pilot || w.group.Warn(w.box.PID(), signal, orAll)
}

func (w *watcher) stopAs(outcome job.Outcome) {
	if w.release(); w.stoppedAs != nil {
		return
	}
	orders, left := w.runner.departure.current()
	if outcome.State == job.Lost && w.yielding.Load() {
		if orders, left = (link.Orders{Then: link.Stay}), 0; w.Spec.Sleeps {
			w.final.Store(true)
			w.beginSave()
			left = yieldWithin
		}
	}
	w.stoppedAs = &outcome
	w.sleeper.Store(nil)
	switch warning := w.Spec.Warning; {
	case w.Spec.Pilot:
		w.box.Signal(unix.SIGTERM)
		if w.force = time.After(stopGrace); outcome.State == job.Lost {
			w.force = time.After(orders.Patience(left) - farewellTime)
		}
	case outcome.State != job.Lost:
		w.end()
	case w.saving != nil:
		w.final.Store(true)
		w.force = time.After(orders.Patience(left) - farewellTime)
	case warning.Signal != 0 && !w.Spec.Sleeps:
		if !w.warned {
			w.warn(true)
		}
		w.force = time.After(orders.Patience(left) - farewellTime)
	default:
		w.end()
	}
}

// end sends no SIGTERM to a job that will go on from a save, since it might clear its files away.
func (w *watcher) end() {
	if w.stoppedAs.State == job.Lost && w.last != nil {
		w.kill()
		return
	}
	w.force = time.After(stopGrace)
	go func() { // a stop can overtake the start
		for !w.group.Terminate(w.box.PID()) && pause(w.ctx, firstSample) {
			continue
		}
	}()
}

func (w *watcher) kill() {
	if w.saving != nil && w.stoppedAs != nil {
		w.stoppedAs.Late = true
	}
	w.box.Kill()
	w.dropSave()
}

func (w *watcher) beginSave() {
	if w.saving != nil || w.stoppedAs != nil {
		return
	}
	var ctx context.Context
	ctx, w.dropSave = context.WithCancel(w.ctx)
	result := make(chan saveResult, 1)
	w.saving = result
	ran, memory := w.ran(), w.sample()
	go func() { result <- w.save(ctx, ran, memory) }()
}

func (w *watcher) endSave(result saveResult) {
	w.dropSave()
	w.saving, w.stood = nil, w.stood+result.stood
	w.final.Store(false)
	if result.state != nil {
		w.last, w.lastID = result.state, result.id
	}
	switch {
	case result.asleep && (w.stoppedAs == nil || w.stoppedAs.State == job.Lost):
		w.stoppedAs = &job.Outcome{State: job.Sleeping}
	case w.stoppedAs != nil && w.stoppedAs.State == job.Lost:
		w.end()
	}
}

// finish follows the exit. A save that is under way has either caused that, or is in vain.
func (w *watcher) finish() *job.Outcome {
	if w.sleeper.Store(nil); w.saving != nil {
		w.dropSave()
		w.endSave(<-w.saving)
	}
	if w.evicting {
		return cmp.Or(w.stoppedAs, new(w.eviction()))
	}
	return w.stoppedAs
}
