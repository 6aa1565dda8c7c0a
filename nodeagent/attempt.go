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
)

const (
	// stopGrace is the time between SIGTERM and SIGKILL.
	stopGrace = 10 * time.Second
	// Memory is sampled often while a job is young, so short jobs get a figure too.
	firstSample, lastSample = 50 * time.Millisecond, time.Second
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
}

func newAttempt(r *runner, assignment link.Assignment) *attempt {
	ctx, cancel := context.WithCancel(context.Background())
	return &attempt{
		Assignment: assignment, runner: r, started: r.lease.running(), ctx: ctx, cancel: cancel, stopped: make(chan job.Outcome, 1),
		files: r.fileClient(link.Open{Purpose: link.Files, Attempt: assignment.Attempt}),
	}
}

// stop asks the job to end, and has it reported as outcome.
func (a *attempt) stop(outcome job.Outcome) {
	select {
	case a.stopped <- outcome:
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
	var notes []string
	if a.Rerun {
		setAside, err := a.files.RollBack()
		if _, ok := errors.AsType[*mount.AppendedError](err); ok {
			return job.Outcome{State: job.Held, Reason: fmt.Sprintf("%v; check the file, then run `nightgrid retry %d`", err, a.Attempt.Job)}
		} else if err != nil {
			return cannotStart(fmt.Errorf("look for an earlier attempt's appends: %w", err))
		}
		if setAside != "" {
			notes = append(notes, "what an interrupted attempt appended was moved to "+setAside)
		}
	}
	outcome, err := a.execute()
	if err != nil {
		return cannotStart(err)
	}
	if err := a.files.Sync(); err != nil {
		outcome = failed(outcome, fmt.Sprintf("its files may not be whole on the head: %v", err))
	}
	outcome.Hidden, outcome.Private = a.files.Noted()
	outcome.Traffic = a.files.Traffic()
	outcome.Reason = addReasons(outcome.Reason, notes...)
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
	box, err := a.runner.sandboxes.take(a.Assignment, img, a.files)
	if err != nil {
		return job.Outcome{}, err
	}
	streams, err := a.begin(box, img, group)
	if err != nil {
		box.Close()
		return job.Outcome{}, err
	}
	exit, stoppedAs := a.watch(box, group)
	outcome := a.judge(exit, stoppedAs, group.Usage())
	if img.failures() > failures {
		outcome = failed(outcome, fmt.Sprintf("part of the image %s is damaged on the head; add the image again", a.Image))
	}
	if _, private := a.files.Noted(); exit.Clean {
		a.runner.sandboxes.release(box, len(private) == 0 && stoppedAs == nil && a.ctx.Err() == nil)
	} else {
		// Its /tmp must be free before the head gives that memory to another job.
		box.Close()
	}
	if err := streams.finish(); err != nil && !strings.Contains(outcome.Reason, err.Error()) {
		outcome = failed(outcome, err.Error())
	}
	return outcome, nil
}

func (a *attempt) begin(box *box, img *image, group *cgroup.Group) (*streams, error) {
	if err := a.ctx.Err(); err != nil {
		return nil, err
	}
	streams, err := a.openStreams()
	if err != nil {
		return nil, err
	}
	defer streams.handedOver()
	command := sandbox.Command{Args: a.Spec.Args, Env: a.environment(img), Output: a.Spec.OutputPath(a.Attempt)}
	return streams, box.Begin(command, streams.stdin, streams.stdout, streams.stderr, group.Dir)
}

// watch waits for the job to end, and ends it when it must.
func (a *attempt) watch(box *box, group *cgroup.Group) (exit sandbox.Exit, stoppedAs *job.Outcome) {
	exited := make(chan sandbox.Exit, 1)
	go func() {
		exit, err := box.Wait()
		if err != nil {
			exit = sandbox.Exit{Code: job.ExitCannotStart, Failure: err.Error()}
		}
		exited <- exit
	}()
	clock := a.runner.lease.running
	started, abandoned := clock(), a.ctx.Done()
	var force <-chan time.Time
	for wait := firstSample; ; wait = min(wait*5/4, lastSample) {
		if left := a.Time - (clock() - started); a.Time > 0 && stoppedAs == nil {
			if wait = min(wait, max(left, firstSample)); left <= 0 {
				a.stop(job.Outcome{State: job.Timeout, ExitCode: job.ExitTimeout, Reason: fmt.Sprintf("it ran for its limit of %v; ask for more with --time", a.Time)})
			}
		}
		select {
		case exit = <-exited:
			return exit, stoppedAs
		case outcome := <-a.stopped:
			if stoppedAs == nil {
				stoppedAs, force, wait = &outcome, time.After(stopGrace), firstSample
				a.terminate(group)
			}
		case <-force:
			box.Kill()
		case <-abandoned:
			abandoned = nil
			box.Kill()
		case <-time.After(wait):
			group.Sample()
		}
	}
}

// terminate signals the job once it exists: a stop can overtake its start.
func (a *attempt) terminate(group *cgroup.Group) {
	go func() {
		for !group.Terminate() && pause(a.ctx, firstSample) {
			continue
		}
	}()
}

func (a *attempt) judge(exit sandbox.Exit, stoppedAs *job.Outcome, usage cgroup.Usage) job.Outcome {
	outcome := job.Outcome{State: job.Failed, ExitCode: exit.Code, Reason: exit.Failure}
	switch {
	case stoppedAs != nil:
		outcome = *stoppedAs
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
	if exit.Leftover && exit.Signal == 0 && stoppedAs == nil {
		outcome.Reason = addReasons(outcome.Reason, "processes that it left in the background were killed; end a script with `wait` to let them finish")
	}
	outcome.CPUTime, outcome.PeakMemory = usage.CPUTime, cmp.Or(usage.PeakMemory, exit.MaxRSS)
	return outcome
}
