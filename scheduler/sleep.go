package scheduler

import (
	"cmp"
	"fmt"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

const (
	// A task stops counting on sleep after this many mornings or wakes in a row have failed.
	maxFailedSaves, maxFailedWakes = 2, 2
	// precious is more work than is ever thrown away unasked or unremarked.
	precious = time.Hour
	// A program that asks to run again this often in a row, each time within hasty, never will get anywhere.
	maxHasty, hasty = 100, 5 * time.Second
)

// Sleep is what has become of a task's saves. It is replaced whole, and never changed.
type Sleep struct {
	Save *job.Save `cbor:"1,keyasint,omitempty"` // nil if it starts from the beginning
	// Spent is how much of its limit it had used by then.
	Spent time.Duration `cbor:"2,keyasint,omitempty"`
	At    time.Time     `cbor:"3,keyasint,omitzero"`
	// Trouble is why its latest save failed, if it did.
	Trouble job.Trouble `cbor:"4,keyasint,omitzero"`
	// Wakeful tasks start only where they fit, until a save succeeds.
	Wakeful     bool `cbor:"5,keyasint,omitempty"`
	FailedSaves int  `cbor:"6,keyasint,omitempty"`
	FailedWakes int  `cbor:"7,keyasint,omitempty"`
	// PowerBack is when the head came up after a power cut, with the task running on from the save.
	PowerBack time.Time `cbor:"8,keyasint,omitzero"`
	Hasty     int       `cbor:"9,keyasint,omitempty"`
	// Afresh is why it has last had to start from the beginning, for its owner to read at its end.
	Afresh string `cbor:"10,keyasint,omitempty"`
}

// Saved is a running attempt's news of a save.
type Saved struct {
	Attempt job.Attempt `cbor:"1,keyasint"`
	Sleep   Sleep       `cbor:"2,keyasint"`
}

// Slept gives the task's record, which is empty for most.
func (t *Task) Slept() Sleep {
	if t == nil || t.Sleep == nil {
		return Sleep{}
	}
	return *t.Sleep
}

// Began is the attempt that started from the beginning. Those after it have woken from its saves.
func (t *Task) Began() int { return t.Attempts - int(t.Woken) }

// IsAsleep is true of a task that waits to carry on.
func (t *Task) IsAsleep() bool { return t != nil && t.State == job.Pending && t.Slept().Save != nil }

// isRousable is true of a task that waits, and for which a retry changes something.
func (t *Task) isRousable(afresh bool) bool {
	return t != nil && t.State == job.Pending && (t.Slept().Wakeful || afresh && t.IsAsleep())
}

// Rousable counts the waiting tasks that a retry would let sleep again, or start afresh.
func (j *Job) Rousable(ref job.Ref, afresh bool) (count int) {
	for _, number := range j.Numbers(ref) {
		if j.Tasks[number].isRousable(afresh) {
			count++
		}
	}
	return count
}

// Committed is the change that follows a current attempt's save.
func (q *Queue) Committed(attempt job.Attempt, save *job.Save, now time.Time) Change {
	task := q.jobs[attempt.Job].Tasks[attempt.Task]
	spent := task.Grant.Spent + span(save.Ran.Seconds()*min(1, task.Grant.Speed))
	return Change{Saved: &Saved{attempt, Sleep{Save: save, Spent: spent, At: now, Afresh: task.Slept().Afresh}}}
}

// Troubled is the change that follows a save that has failed.
func (q *Queue) Troubled(attempt job.Attempt, trouble job.Trouble) Change {
	sleep := q.jobs[attempt.Job].Tasks[attempt.Task].Slept()
	sleep.Trouble = trouble
	return Change{Saved: &Saved{attempt, sleep}}
}

// PowerBack is the change for an attempt under which the head has lost power.
func (q *Queue) PowerBack(attempt job.Attempt, now time.Time) Change {
	sleep := q.jobs[attempt.Job].Tasks[attempt.Task].Slept()
	sleep.PowerBack = now
	return Change{Saved: &Saved{attempt, sleep}}
}

func (q *Queue) saved(s *Saved) {
	task := q.jobs[s.Attempt.Job].Tasks[s.Attempt.Task]
	if save := s.Sleep.Save; save != nil && (task.Slept().Save == nil || task.Sleep.Save.ID != save.ID) {
		task.Crashes, task.Outlasts = 0, 0 // it is getting somewhere
		q.past.learnSaveRate(task.Grant.Room, save)
	}
	task.Sleep = &s.Sleep
}

// learnSaveRate goes by the saves that were large enough to say more than how long CRIU takes to start.
func (p *Past) learnSaveRate(room job.RoomName, save *job.Save) {
	if save.Memory >= 64*quantity.MiB && save.Took > 0 {
		rate := float64(save.Memory) / save.Took.Seconds()
		p.SaveRates[room] = (3*cmp.Or(p.SaveRates[room], rate) + rate) / 4
	}
}

// judgeInterruption is for an attempt that has no result.
func (e *End) judgeInterruption(task *Task, spec *job.Spec) {
	outcome, sleep := e.Outcome, task.Slept()
	e.again(outcome.Reason)
	passedOver := spec.Sleeps && outcome.EvictedAfter > precious && sleep.At.Before(task.Started) && sleep.Trouble.Reason == ""
	if outcome.Late || passedOver {
		sleep.Trouble = job.Trouble{Reason: "its save could not be finished before the room was needed"}
	}
	switch {
	case outcome.State == job.Sleeping && sleep.Save != nil:
		e.Outcome.Reason = outcome.Reason
	case outcome.WakeFailure != 0:
		if sleep.FailedWakes++; outcome.WakeFailure != job.Untrue && sleep.FailedWakes >= maxFailedWakes && sleep.Spent > precious {
			e.Outcome.State = job.Held
			e.Outcome.Reason = fmt.Sprintf("%s; mend that and run `nightgrid retry %d`, or add --afresh to do without its saved state", outcome.Reason, e.Attempt.Job)
		} else if outcome.WakeFailure == job.Untrue || sleep.FailedWakes >= maxFailedWakes {
			e.Outcome.Reason = "it starts afresh because " + outcome.Reason
			sleep = Sleep{Wakeful: outcome.WakeFailure != job.Untrue, Afresh: outcome.Reason}
		}
	case outcome.EvictedAfter > 0 && sleep.Trouble.Reason != "":
		sleep.FailedSaves++
		sleep.Wakeful = sleep.Wakeful || sleep.Trouble.Own || sleep.FailedSaves >= maxFailedSaves
		e.Outcome.Reason += ", and it could not sleep: " + sleep.Trouble.Reason
	}
	if spec.Time == 0 && outcome.EvictedAfter > 0 && (!isInterruptible(spec) || sleep.Wakeful) {
		// A window that is no longer would only throw the work away again.
		e.Outlasts = span((outcome.EvictedAfter + time.Minute).Seconds() * min(1, task.Grant.Speed))
	}
	if sleep.Trouble = (job.Trouble{}); sleep != (Sleep{}) {
		e.Sleep = &sleep
	}
}

// judgeAgain is for a program that has saved itself.
func (e *End) judgeAgain(task *Task, now time.Time, why string) {
	var sleep Sleep
	if now.Sub(task.Started) < hasty {
		sleep.Hasty = task.Slept().Hasty + 1
	}
	if sleep.Hasty >= maxHasty {
		e.Outcome.State, e.Outcome.ExitCode = job.Failed, job.ExitAgain
		e.Outcome.Reason = fmt.Sprintf("exit code %d or a requeue asks for another run, and it has done that %d times in a row within %v", job.ExitAgain, maxHasty, hasty)
		return
	}
	e.again(why)
	e.Kept, e.Sleep = true, &sleep
}

// MustFit is the run time that has to fit into one window, on the reference
// machine. It is zero for a task that can be interrupted, or has no limit.
func (t *Task) MustFit(spec *job.Spec) (lasts time.Duration) {
	if t != nil {
		lasts = t.Outlasts
	}
	if sleep := t.Slept(); spec.Time > 0 && (!isInterruptible(spec) || sleep.Wakeful) {
		return max(lasts, spec.Time-sleep.Spent)
	}
	return lasts
}

func isInterruptible(spec *job.Spec) bool { return spec.Sleeps || spec.Warning.Signal != 0 }
