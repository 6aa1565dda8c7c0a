package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/sandbox"
	"nightgrid/nodeagent/saved"
)

// attempt is one run of one task.
type attempt struct {
	link.Assignment
	runner  *runner
	cores   []int
	started time.Duration
	report  *link.Report // guarded by runner.mu

	ctx     context.Context //nolint:containedctx // ends when the attempt is abandoned or over
	cancel  context.CancelFunc
	files   *mount.Client
	group   atomic.Pointer[cgroup.Group]
	stopped chan job.Outcome // the first reason to stop it
	signals chan link.SignalOrder
	notes   []string // for its owner
	visits  visits

	woke        bool
	saveOrdered chan struct{}
	// final is true if the job is to end with its save.
	final    atomic.Bool
	yielding atomic.Bool                  // to someone at the PC
	sleeper  atomic.Pointer[link.Sleeper] // nil while it cannot be saved
}

// execution is an attempt that has its sandbox.
type execution struct {
	*attempt
	group   *cgroup.Group
	image   *image
	box     *box
	streams *streams

	saves  int
	stood  time.Duration // still, for those
	last   *saved.State  // nil until there is a save to go back to
	lastID job.SaveID
}

func newAttempt(r *runner, assignment link.Assignment) *attempt {
	ctx, cancel := context.WithCancel(context.Background())
	return &attempt{
		Assignment: assignment, runner: r, started: r.lease.running(), ctx: ctx, cancel: cancel, stopped: make(chan job.Outcome, 1), saveOrdered: make(chan struct{}, 1),
		signals: make(chan link.SignalOrder, maxSignals), files: r.fileClient(link.Open{Purpose: link.Files, Attempt: assignment.Attempt}),
		visits: visits{open: make(chan struct{})},
	}
}

// stop asks the job to end, and has it reported as outcome.
func (a *attempt) stop(outcome job.Outcome) {
	select {
	case a.stopped <- outcome:
	default:
	}
}

func (a *attempt) eviction() job.Outcome {
	return job.Outcome{State: job.Lost, Reason: "its room was needed", EvictedAfter: a.runner.lease.running() - a.started}
}

func (a *attempt) orderSave(final bool) {
	if final {
		a.final.Store(true)
	}
	select {
	case a.saveOrdered <- struct{}{}:
	default:
	}
}

// kill has sent SIGKILL when it returns, so that a stale job cannot thaw.
func (a *attempt) kill() {
	a.cancel()
	if group := a.group.Load(); group != nil {
		_ = group.Kill() // the group may be gone, and watch kills the init too
	}
	// A process that waits for FUSE does not die until it has its answer.
	a.files.Close()
}

func (a *attempt) run() job.Outcome {
	defer a.cancel()
	defer a.files.Close()
	a.files.Limit(a.IO)
	if a.Rerun {
		setAside, err := a.files.RollBack()
		if _, ok := errors.AsType[*mount.AppendedError](err); ok {
			return job.Outcome{State: job.Held, Reason: fmt.Sprintf("%v; check the file, then run `nightgrid retry %d`", err, a.Attempt.Job)}
		} else if err != nil {
			return cannotStart(fmt.Errorf("look for an earlier attempt's appends: %w", err))
		}
		if setAside != "" {
			a.notes = append(a.notes, "what an interrupted attempt appended was moved to "+setAside)
		}
	}
	outcome, err := a.execute()
	switch {
	case err != nil && a.Save != nil:
		return unwoken(err)
	case err != nil:
		return cannotStart(err)
	}
	if err := a.files.Sync(); err != nil && outcome.State.Final() && (a.Save == nil || a.woke) {
		outcome = failed(outcome, fmt.Sprintf("its files may not be whole on the head: %v", err))
	}
	outcome.Hidden, outcome.Private = a.files.Noted()
	outcome.Traffic = a.files.Traffic()
	outcome.Reason = addReasons(outcome.Reason, a.notes...)
	return outcome
}

func cannotStart(err error) job.Outcome {
	return job.Outcome{State: job.Failed, ExitCode: job.ExitCannotStart, Reason: err.Error()}
}

// failed takes away a success, and leaves any other end as it is.
func failed(outcome job.Outcome, reason string) job.Outcome {
	if outcome.State == job.Completed {
		outcome.State, outcome.ExitCode = job.Failed, 1
	}
	outcome.Reason = addReasons(outcome.Reason, reason)
	return outcome
}

func addReasons(reason string, more ...string) string {
	return strings.TrimPrefix(strings.Join(append([]string{reason}, more...), "; "), "; ")
}

func (a *attempt) execute() (job.Outcome, error) {
	group, err := a.runner.tree.New(a.Attempt.String(), cgroup.Limits{CPUs: a.Spec.CPUs, Cores: a.cores, Memory: a.Memory, Processes: a.Processes})
	if err != nil {
		return job.Outcome{}, err
	}
	defer group.Remove()
	a.group.Store(group)
	images := &a.runner.sandboxes.images
	img, err := images.use(images.keyOf(a.Assignment))
	if err != nil {
		return job.Outcome{}, fmt.Errorf("mount the image %s: %w", a.Image, err)
	}
	defer images.release(img)
	failures := img.failures()
	e := &execution{attempt: a, group: group, image: img}
	if e.box, err = a.runner.sandboxes.take(a.Assignment, img, a.files); err != nil {
		return job.Outcome{}, err
	}
	e.box.tenant.Store(a)
	if unbegun, err := e.begin(); unbegun != nil || err != nil {
		e.box.Close()
		return *cmp.Or(unbegun, &job.Outcome{}), err
	}
	e.admitSteps()
	exit, stoppedAs := e.watch()
	outcome := a.judge(exit, stoppedAs, group.Usage())
	outcome.Entered = a.visits.shut()
	e.leaveWord(outcome)
	if img.failures() > failures {
		outcome = failed(outcome, fmt.Sprintf("part of the image %s is damaged on the head; add the image again", a.Image))
	}
	if _, private := a.files.Noted(); exit.Clean && e.saves == 0 && a.Save == nil {
		a.runner.sandboxes.release(e.box, len(private) == 0 && stoppedAs == nil && a.ctx.Err() == nil)
	} else {
		// Its /tmp must be free before the head gives that memory to another job.
		e.box.Close()
	}
	if err := e.streams.finish(); err != nil && !strings.Contains(outcome.Reason, err.Error()) {
		outcome = failed(outcome, err.Error())
	}
	return outcome, nil
}

// begin gives an outcome if the job was to wake, and has not.
func (e *execution) begin() (_ *job.Outcome, err error) {
	if err := e.ctx.Err(); err != nil {
		return nil, err
	}
	if e.streams, err = e.openStreams(); err != nil {
		return nil, err
	}
	defer e.streams.handedOver()
	if e.Save != nil {
		return e.wake(), nil
	}
	return nil, e.box.Begin(e.command(), e.streams.stdin, e.streams.stdout, e.streams.stderr, e.group.Dir)
}

func (a *attempt) judge(exit sandbox.Exit, stoppedAs *job.Outcome, usage cgroup.Usage) job.Outcome {
	outcome := job.Outcome{State: job.Failed, ExitCode: exit.Code, Reason: exit.Failure}
	switch {
	case stoppedAs != nil:
		if outcome = *stoppedAs; outcome.State == job.Lost && exit.Code == job.ExitAgain {
			outcome.ExitCode = exit.Code
		}
	case usage.OutOfMemory:
		outcome = job.Outcome{State: job.OutOfMemory, ExitCode: job.ExitOutOfMemory,
			Reason: fmt.Sprintf("it needed more than its %v of memory, which includes /tmp; ask for more with --mem", a.Memory)}
	case exit.Signal != 0:
		outcome.Reason = "it was killed by " + cmp.Or(unix.SignalName(exit.Signal), exit.Signal.String())
	case exit.Code == 0:
		outcome.State = job.Completed
	}
	if usage.HitProcessLimit {
		outcome.Reason = addReasons(outcome.Reason, fmt.Sprintf("it reached its limit of %d processes", a.Processes))
	}
	if exit.Leftover && exit.Signal == 0 && stoppedAs == nil && !a.Spec.Pilot {
		outcome.Reason = addReasons(outcome.Reason, "processes that it left in the background were killed; end a script with `wait` to let them finish")
	}
	outcome.CPUTime, outcome.PeakMemory = usage.CPUTime, cmp.Or(usage.PeakMemory, exit.MaxRSS)
	return outcome
}
