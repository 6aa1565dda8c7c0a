package scheduler

// moveStraggler stops an attempt that a free host would finish sooner, even from
// the beginning. One moves at a time, so that two never count on the same CPUs.
func (r *round) moveStraggler() {
	if r.free == 0 || r.moving > 0 || r.slowest >= r.fastest || !r.can(Moving) || len(r.hosts) > fewHosts && r.now < r.movesDue {
		return
	}
	r.movesDue = r.now + 1
	fastestFree := 0.0
	for _, h := range r.hosts {
		if h.free.CPUs > 0 {
			fastestFree = max(fastestFree, h.Speed)
		}
	}
	var worst *Start
	latest := 0.0
	for _, h := range r.hosts {
		for i := 0; i < len(h.runs) && h.Speed < fastestFree; i++ {
			straggler := h.runs[i]
			// Work is never thrown away on a guess.
			if !straggler.mayMove() || !r.makeSure(&straggler) {
				continue
			}
			grant, end := straggler.task.Grant, straggler.ends(r.now)
			if straggler.job.flow != nil {
				step := &straggler.job.flow.steps[grant.Attempt.Task-1]
				end += (step.rank - declared(step.spec, &straggler.job.Workflow[grant.Attempt.Task-1])) / r.fastest
			}
			if (end > latest || end == latest && compareAttempts(grant.Attempt, worst.Attempt) < 0) && r.gainsByMoving(&straggler, fastestFree) &&
				(r.Pinned == nil || !r.Pinned(straggler.job.Spec, grant.Attempt)) {
				worst, latest = grant, end
			}
		}
	}
	if worst != nil {
		r.do(Change{Move: &worst.Attempt})
		r.moving++
	}
}

// mayMove is false for one that someone watches, or whose traffic would be repeated.
func (r *run) mayMove() bool {
	task, j := r.task, r.job
	return !task.Moved && !task.IsTold() && task.Slept().Save == nil && task.Grant.IO == 0 && !j.Spec.Attached && !j.Spec.Once && !j.OnHold && !isDivided(j.Spec) && (j.flow == nil || !j.flow.uneven)
}

// makeSure replaces the guess that an attempt began with by what has been learnt since.
func (r *round) makeSure(attempt *run) bool {
	if !attempt.sure {
		number := attempt.task.Grant.Attempt.Task
		takes, sure := r.queue.past.predict(attempt.job.SpecOf(number), attempt.job.profileOf(number).kind)
		attempt.expected, attempt.sure = attempt.start+takes/attempt.task.Grant.Speed, sure
	}
	return attempt.sure
}

func (r *round) gainsByMoving(straggler *run, fastestFree float64) bool {
	const restart = 2 // seconds
	// If it has overrun, it will take longer anywhere.
	task, end := straggler.task, straggler.ends(r.now)
	before, run := r.now+(end-r.now)*worthAMove-restart, (end-straggler.start)*task.Grant.Speed
	if r.now+run/fastestFree >= before {
		return false
	}
	w := r.want(straggler.job, task.Grant.Attempt.Task)
	w.run = max(w.run, run)
	o := r.best(w)
	return o.host != nil && o.cost < before && o.host.Name != task.Node
}
