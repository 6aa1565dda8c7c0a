package scheduler

import (
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
)

// deferrals are the jobs that may not start before some time.
type deferrals struct {
	jobs map[job.ID]time.Time
	// None of them is due before first.
	first time.Time
}

func (d *deferrals) add(j *Job) {
	if j.NotBefore.IsZero() {
		return
	} else if d.jobs == nil {
		d.jobs = map[job.ID]time.Time{}
	}
	if d.jobs[j.ID] = j.NotBefore; j.NotBefore.Before(d.first) {
		d.first = j.NotBefore
	}
}

// release lets those start whose time has come.
func (d *deferrals) release(now time.Time, do func(Change)) {
	if len(d.jobs) == 0 || now.Before(d.first) {
		return
	}
	d.first = now.Add(time.Hour)
	for _, id := range slices.Sorted(maps.Keys(d.jobs)) {
		if due := d.jobs[id]; !now.Before(due) {
			do(Change{Due: id})
		} else if due.Before(d.first) {
			d.first = due
		}
	}
}

func (q *Queue) due(j *Job, now time.Time) {
	delete(q.deferred.jobs, j.ID)
	j.NotBefore, j.Ready = time.Time{}, seconds(now)
	q.relistAll(j)
}
