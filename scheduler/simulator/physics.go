package simulator

import (
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

// cachedDirs is how many jobs' input a node has memory for.
const cachedDirs = 2

// start works out how long an attempt really takes.
func (s *simulation) start(grant *scheduler.Start) {
	j, truth, first := s.queue.Job(grant.Attempt.Job), s.truths[grant.Attempt.Job], s.named[grant.Node]
	position, _ := j.Array.Position(grant.Attempt.Task)
	speed := first.Speed
	for _, share := range grant.Shares {
		speed = min(speed, s.named[share.Node].Speed)
	}
	from := s.progress[job.Attempt{Job: j.ID, Task: grant.Attempt.Task}]
	reference := truth.Runs[position].Seconds() - from
	takes := reference / speed * scheduler.NetworkCost(max(1, len(grant.Shares)), first.Bandwidth)
	if j.Workflow != nil {
		if own, found := scheduler.RunTimeOn(truth.Job.Workflow[position].EstimateOn, &first.Node); found {
			takes = own.Seconds() * (1 - from/max(from+reference, 1e-9))
		}
		takes += s.inputsDue(j, position, first).Seconds()
	}
	a := &attempt{Start: grant, room: first.room, began: s.now, since: s.now, pace: 1, traffic: quantity.Bytes(float64(truth.Rate) * reference)}
	if truth.Input > 0 && first.Bandwidth > 0 && !slices.Contains(first.cached, j.Spec.Dir) {
		a.traffic, takes = a.traffic+truth.Input, takes+float64(truth.Input)/float64(first.Bandwidth)
	}
	if grant.IOLimit > 0 {
		takes = max(takes, float64(a.traffic)/float64(grant.IOLimit))
	}
	a.left, s.running[grant.Attempt] = duration(takes), a
	a.from, a.rest, a.needed = from, reference, a.left
	s.longest = max(s.longest, a.left)
	s.queue.Apply(scheduler.Change{Start: grant}, s.clock())
	if s.time(a); a.traffic > 0 && takes > 0 && first.Bandwidth > 0 {
		a.demand, a.room.moving = float64(a.traffic)/takes, append(a.room.moving, a)
		s.shareBandwidth(a.room)
	}
	if a.waking = j.Tasks[grant.Attempt.Task].Woken > 0; a.waking {
		s.standStill(a, func() {})
	}
}

// inputsDue is how long a step must yet wait for results from other nodes.
func (s *simulation) inputsDue(j *scheduler.Job, step int, on *node) (wait time.Duration) {
	for _, edge := range j.Workflow[step].After {
		if from := j.Task(edge.From + 1); from.Node != on.Name {
			wait = max(wait, from.Ended.Add(edge.Transfer).Sub(s.clock()))
		}
	}
	return wait
}

// time sets an attempt's end by its present pace.
func (s *simulation) time(a *attempt) {
	if a.timings++; a.still {
		return
	}
	timing, end, outcome := a.timings, a.since+duration(a.left.Seconds()/a.pace), job.Outcome{State: job.Completed, Traffic: a.traffic}
	if a.Limit > 0 && end > a.began+a.stood+a.Limit+time.Millisecond {
		end, outcome.State = a.began+a.stood+a.Limit, job.Timeout
	}
	s.at(max(end, s.now), func() {
		if a.timings == timing {
			s.end(a, outcome)
		}
	})
}

// shareBandwidth slows all that use a room's network alike, when they want more than it has.
func (s *simulation) shareBandwidth(r *simRoom) {
	var demand float64
	for _, a := range r.moving {
		demand += a.demand
	}
	pace := min(1, float64(r.Bandwidth)/demand)
	for _, a := range r.moving {
		if a.pace != pace {
			a.advance(s.now)
			a.pace = pace
			s.time(a)
		}
	}
}

func (s *simulation) end(a *attempt, outcome job.Outcome) {
	if a == nil {
		return // it was to move, and has ended first
	}
	j, first := s.queue.Job(a.Attempt.Job), s.named[a.Node]
	a.timings++
	if a.advance(s.now); a.still {
		outcome.Late = !a.waking
		s.dropTransfer(a)
	}
	if delete(s.running, a.Attempt); a.demand > 0 {
		a.room.moving = slices.DeleteFunc(a.room.moving, func(other *attempt) bool { return other == a })
		s.shareBandwidth(a.room)
	}
	if outcome.State == job.Completed && s.truths[j.ID].Input > 0 && !slices.Contains(first.cached, j.Spec.Dir) {
		first.cached = append(first.cached[max(0, len(first.cached)-cachedDirs+1):], j.Spec.Dir)
	}
	s.queue.Apply(scheduler.Change{End: new(s.queue.Planner().Judge(a.Attempt, outcome, s.clock()))}, s.clock())
	s.count(j, a)
	if s.ended(j, a.Attempt.Task); j.State().Final() {
		s.queue.Apply(scheduler.Change{Remove: []job.ID{j.ID}}, s.clock())
		delete(s.truths, j.ID)
	}
}
