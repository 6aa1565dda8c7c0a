package scheduler

import (
	"maps"
	"slices"

	"nightgrid/internal/job"
)

// Told records that a job's owner has been told of an event, or never will be.
type Told struct {
	Job    job.ID     `cbor:"1,keyasint"`
	Events job.Events `cbor:"2,keyasint"`
}

// Untold is the first event that the owner has asked to hear of and has not, or zero.
func (j *Job) Untold() job.Events {
	if j.Spec.Notify == nil {
		return 0
	}
	switch wanted, state := j.Spec.Notify.On&^j.Told, j.State(); {
	case wanted&job.Begins != 0 && !j.Summary.Started.IsZero():
		return job.Begins
	case state == job.Completed:
		return wanted & job.Completes
	case state.Final():
		return wanted & job.Fails
	}
	return 0
}

// Untold lists the jobs that have such an event, oldest first.
func (q *Queue) Untold() []job.ID { return slices.Sorted(maps.Keys(q.untold)) }

func (q *Queue) listUntold(j *Job) {
	if j.Spec.Notify == nil {
		return
	}
	if !j.State().Final() {
		j.Told &^= job.Ends // after a retry it ends again
	}
	if delete(q.untold, j.ID); j.Untold() != 0 {
		q.untold[j.ID] = struct{}{}
	}
}

func (q *Queue) told(t *Told) {
	j := q.jobs[t.Job]
	j.Told |= t.Events
	q.listUntold(j)
}
