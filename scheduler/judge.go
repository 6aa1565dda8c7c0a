package scheduler

import (
	"fmt"
	"time"

	"nightgrid/internal/job"
)

// Judge decides what follows from the outcome of a current attempt, given the
// nodes that take work now.
func (q *Queue) Judge(attempt job.Attempt, outcome job.Outcome, nodes []Node) End {
	j := q.jobs[attempt.Job]
	task := j.Tasks[attempt.Task]
	end := End{Attempt: attempt, Outcome: outcome}
	switch {
	case outcome.State == job.Completed:
		// It finished before a cancellation could reach it.
	case task.Stopping:
		end.Outcome.State, end.Outcome.ExitCode, end.Outcome.Reason = job.Cancelled, job.ExitCancelled, ""
	case outcome.State == job.OutOfMemory && j.Spec.Memory == 0:
		if end.Needs = min(2*task.Memory, largestMemory(nodes, j.Spec)); end.Needs > task.Memory {
			end.again(fmt.Sprintf("it ran out of memory at %v and gets %v", task.Memory, end.Needs))
		}
	case outcome.State != job.Held && !outcome.State.Final():
		if end.again(outcome.Reason); j.Spec.Time == 0 && outcome.EvictedAfter > 0 {
			// A window that is no longer would only throw the work away again.
			end.Outlasts = outcome.EvictedAfter + time.Minute
		}
	}
	return end
}

func (e *End) again(why string) {
	e.Outcome.State, e.Outcome.ExitCode = job.Pending, 0
	e.Outcome.Reason = fmt.Sprintf("attempt %d ended because %s", e.Attempt.Number, why)
}
