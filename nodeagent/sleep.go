package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"nightgrid/internal/files"
	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/criu"
	"nightgrid/nodeagent/saved"
)

// freezePatience is for a job that waits for its files, which it may while the head is away.
const freezePatience = time.Minute

func (a *attempt) remote(ctx context.Context) *saved.Remote {
	return saved.NewRemote(ctx, func(ctx context.Context) (net.Conn, error) {
		return a.runner.uplink.open(ctx, link.Open{Purpose: link.Saves, Attempt: a.Attempt})
	})
}

// withCRIU lends the place where CRIU can work on a state.
func (e *execution) withCRIU(state *saved.State, work func(criu.Site) error) error {
	images := &e.runner.sandboxes.images
	e.runner.loadSleepDrivers()
	tools, err := images.use(imageKey{name: link.SleepTools})
	if err != nil {
		return fmt.Errorf("mount CRIU: %w", err)
	}
	defer images.release(tools)
	tree, err := state.Mount()
	if err != nil {
		return err
	}
	defer tree.Close()
	err = work(criu.Site{Tools: tools.dir, State: tree, Group: e.group, Init: e.box.PID()})
	if err != nil {
		return cmp.Or(state.Failure(), err)
	}
	return nil
}

type saveResult struct {
	id     job.SaveID
	state  *saved.State // nil if it failed
	asleep bool         // the job has been killed
	stood  time.Duration
}

// save must be given up only once the job is dead.
func (e *execution) save(ctx context.Context, ran time.Duration, memory quantity.Bytes) (result saveResult) {
	defer e.visits.hangUp(ctx)()
	remote, began := e.remote(ctx), e.runner.lease.running()
	var state *saved.State
	dump := func(site criu.Site) error {
		freezing, cancel := context.WithTimeout(ctx, freezePatience)
		defer cancel()
		defer e.group.Thaw()
		if err := e.group.Freeze(freezing, site.Init); err != nil {
			return fmt.Errorf("stop it: %w", err)
		}
		frozen := criu.Job{Pipes: e.streams.inodes, Locks: e.files.Locks(), Copied: e.last.Kept(), Unchanging: e.image.added != nil}
		return site.Dump(ctx, frozen, func(dumped *criu.Dumped) error {
			sealing := time.Now()
			save, err := e.seal(ctx, state, dumped)
			if err != nil {
				return err
			}
			save.Ran, save.Took, save.Memory, save.Processor = ran, dumped.Took+time.Since(sealing), memory, e.runner.hardware.Processor
			if err := remote.Commit(save); err != nil {
				return err
			}
			if result.state, result.asleep = state, e.final.Load(); result.asleep {
				return e.group.Kill()
			}
			return nil
		})
	}
	var err error
	for try := 0; try == 0 || try < 3 && result.state == nil && criu.MissedAnExit(err); try++ {
		e.saves++
		result.id = job.SaveID{Attempt: e.Attempt.Number, Serial: e.saves}
		state = saved.New(remote, result.id)
		err = e.withCRIU(state, dump)
	}
	result.stood = e.runner.lease.running() - began
	if result.state == nil && ctx.Err() == nil && !errors.Is(err, cgroup.ErrEmpty) {
		_, own := errors.AsType[criu.Error](err)
		e.runner.log.Warn("a job could not be saved", "attempt", e.Attempt, "error", err)
		_ = remote.GiveUp(result.id, job.Trouble{Reason: fmt.Sprint(err), Own: own}) // or else the attempt is over
	}
	return result
}

// seal adds to CRIU's images all that belongs to the same moment.
func (e *execution) seal(ctx context.Context, state *saved.State, dumped *criu.Dumped) (*job.Save, error) {
	var kept []string
	for _, file := range dumped.Outside.Kept {
		kept = append(kept, file.Name)
	}
	state.Share(e.last, kept)
	notes, err := wire.Marshal(dumped.Outside)
	if err != nil {
		return nil, err
	}
	save, err := state.Seal(notes)
	if err != nil {
		return nil, err
	}
	if save.Input, save.Output, err = e.streams.settle(ctx); err != nil {
		return nil, err
	}
	return save, e.files.Mark(files.Marking{Save: save.ID, Last: e.lastID, Held: dumped.Held})
}

// wake puts the saved job in the place of the empty sandbox, or gives the attempt's outcome.
func (e *execution) wake() *job.Outcome {
	woken := make(chan error, 1)
	go func() { woken <- e.restore() }()
	select {
	case outcome := <-e.stopped:
		e.cancel()
		e.files.Close()
		<-woken //nolint:errcheck // it was given up
		return &outcome
	case err := <-woken:
		if e.woke = err == nil; e.woke {
			return nil
		}
		return new(unwoken(err))
	}
}

func unwoken(err error) job.Outcome {
	if _, changed := errors.AsType[mount.UntrueError](err); changed || errors.Is(err, saved.ErrDamaged) {
		return job.Outcome{State: job.Lost, WakeFailure: job.Untrue, Reason: err.Error()}
	}
	return job.Outcome{State: job.Lost, WakeFailure: job.Unrestored, Reason: "it could not be woken: " + err.Error()}
}

func (e *execution) restore() error {
	state, notes, err := saved.Open(e.remote(e.ctx), e.Save)
	if err != nil {
		return err
	}
	defer state.Rest()
	outside, err := wire.Unmarshal[criu.Outside](notes)
	if err != nil {
		return err
	}
	setAside, err := e.files.Resume(files.Marking{Save: e.Save.ID})
	if err != nil {
		return err
	} else if setAside != "" {
		e.notes = append(e.notes, "what it had written after its save was moved to "+setAside)
	}
	e.files.Reopening(true)
	err = e.group.WithRoomForCRIU(func() error {
		return e.withCRIU(state, func(site criu.Site) error {
			return e.box.Replace(func(control *os.File) (int, error) {
				return site.Restore(e.ctx, outside, e.streams.descriptors(control), func() error {
					e.files.Reopening(false)
					_, err := e.files.Resume(files.Marking{Save: e.Save.ID, CheckOnly: true}) // now that it has its locks again
					return err
				})
			})
		})
	})
	e.last, e.lastID = state, e.Save.ID
	return err
}
