package scheduler

import "nightgrid/internal/job"

// Scripts for Slurm name their directories after the job's id, and count on each
// task of an array having its own. So such an array takes a run of ids.

func (j *Job) lastID() job.ID {
	if j.Spec.Through == "" {
		return j.ID
	}
	return j.ID + job.ID(j.Array.Len()-1)
}

// IDOf is the id that a task has in Slurm's terms. The last has the array's own.
func (j *Job) IDOf(number int) job.ID {
	if position, _ := j.Array.Position(number); j.ID+job.ID(position) < j.lastID() {
		return j.ID + job.ID(position) + 1
	}
	return j.ID
}

// Resolve turns the id of an array's task into the task. It leaves all else as it is.
func (q *Queue) Resolve(ref job.Ref) job.Ref {
	if ref.Task != nil || q.jobs[ref.Job] != nil {
		return ref
	}
	for j := range q.numbered {
		if task := j.Resolve(ref); task.Task != nil {
			return task
		}
	}
	return ref
}

// Resolve is the queue's, for one job.
func (j *Job) Resolve(ref job.Ref) job.Ref {
	if j.ID < ref.Job && ref.Job <= j.lastID() {
		return job.Ref{Job: j.ID, Task: new(j.Array.At(int(ref.Job - j.ID - 1)))}
	}
	return ref
}

// Unstarted is an array's tasks to which nothing has happened one by one.
func (j *Job) Unstarted() (rest job.Array) {
	for position, total := j.next, 0; total < j.Array.Len()-len(j.Tasks); position++ {
		number := j.Array.At(position)
		if j.Tasks[number] != nil {
			continue
		}
		if last := len(rest.Spans) - 1; last >= 0 && number == rest.Spans[last].First+rest.Spans[last].Count {
			rest.Spans[last].Count++
		} else {
			rest.Spans = append(rest.Spans, job.Span{First: number, Count: 1, Step: 1, Before: total})
		}
		total++
	}
	return rest
}

// AwaitsOthers is true of a pending task that comes after other jobs or steps.
func (j *Job) AwaitsOthers(number int) bool {
	return len(j.Awaits) > 0 || j.flow != nil && j.flow.steps[number-1].unmet > 0
}
