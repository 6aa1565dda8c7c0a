package scheduler

import (
	"fmt"
	"strings"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// A task is stopped when this many nodes have died under it, and an array when
// that has happened this many times, and fewer of its tasks have completed.
const (
	maxTaskCrashes  = 3
	maxArrayCrashes = 5
)

// Judge decides what follows from the outcome of a current attempt.
func (p *Planner) Judge(attempt job.Attempt, outcome job.Outcome, now time.Time) End {
	j := p.queue.jobs[attempt.Job]
	task, spec := j.Tasks[attempt.Task], j.SpecOf(attempt.Task)
	end := End{Attempt: attempt, Outcome: outcome}
	switch {
	case task.Requeuing && !task.Stopping:
		end.judgeAgain(task, now, "it was requeued")
	case outcome.State == job.Completed:
		// It finished before a cancellation could reach it.
	case task.Stopping:
		end.Outcome.State, end.Outcome.ExitCode, end.Outcome.Reason = job.Cancelled, job.ExitCancelled, ""
	case outcome.ExitCode == job.ExitAgain && (outcome.State == job.Failed || outcome.State == job.Lost):
		end.judgeAgain(task, now, "it asked to be run again")
	case task.Moving && outcome.State == job.Cancelled:
		end.again("a faster node could finish it sooner")
	case outcome.State == job.OutOfMemory && spec.Memory == 0 && !spec.Once && !isDivided(spec):
		if end.Needs = min(2*task.Memory, p.largestMemory(spec, task.Slept().Save)); end.Needs > task.Memory {
			end.Sleep = task.Sleep
			end.again(fmt.Sprintf("it ran out of memory at %v and gets %v", task.Memory, end.Needs))
		}
	case outcome.State == job.Failed:
		if end.Failed = true; int(task.Failures) < spec.Retries {
			end.again(fmt.Sprintf("it failed on %s with exit code %d", task.Node, outcome.ExitCode))
		}
	case outcome.State != job.Held && !outcome.State.Final():
		if end.judgeInterruption(task, spec); spec.Once && end.Outcome.State == job.Pending && (end.Sleep == nil || end.Sleep.Save == nil) {
			end.Outcome.State, end.Outcome.ExitCode = job.Cancelled, job.ExitCancelled
			end.Outcome.Reason += "; it may not be requeued"
		}
	}
	if why := task.Slept().Afresh; why != "" && end.Outcome.State != job.Pending && !task.Stopping {
		end.Outcome.Reason = strings.TrimSuffix("it started afresh because "+why+"; "+end.Outcome.Reason, "; ")
	}
	return end
}

// JudgeCrash is Judge for an attempt whose node has died, perhaps because of it.
// There may be a hold on the rest of its job, to follow the end.
func (p *Planner) JudgeCrash(attempt job.Attempt, why string, now time.Time) (end End, hold *Change) {
	j, end := p.queue.jobs[attempt.Job], p.Judge(attempt, job.Outcome{State: job.Lost, Reason: why}, now)
	if end.Crashed = end.Outcome.State == job.Pending; !end.Crashed {
		return end, hold
	}
	if j.Tasks[attempt.Task].Crashes+1 >= maxTaskCrashes {
		end.Outcome.State = job.Held
		end.Outcome.Reason = fmt.Sprintf("%d nodes have died while it ran; if it is not the cause, run `nightgrid retry %d`", maxTaskCrashes, j.ID)
	}
	if crashes := int(j.Summary.Crashes) + 1; crashes >= maxArrayCrashes && crashes > j.Count(job.Completed) && !j.OnHold && j.isNewCrash(now) {
		hold = &Change{Hold: j.ID, Reason: "nodes keep dying while its tasks run"}
	}
	return end, hold
}

// isNewCrash is false for nodes that die together, as in a power cut.
func (j *Job) isNewCrash(now time.Time) bool { return seconds(now) > j.Summary.Crashed+minute }

func (e *End) again(why string) {
	e.Outcome.State, e.Outcome.ExitCode = job.Pending, 0
	e.Outcome.Reason = fmt.Sprintf("attempt %d ended because %s", e.Attempt.Number, why)
}

// largestMemory is the most that the job could get on any node that takes work.
func (p *Planner) largestMemory(spec *job.Spec, save *job.Save) (largest quantity.Bytes) {
	for _, h := range p.hosts {
		if h.Memory > largest && h.refusal(spec) == "" && (save == nil || h.Processor.Runs(save.Processor)) {
			largest = h.Memory
		}
	}
	return largest
}
