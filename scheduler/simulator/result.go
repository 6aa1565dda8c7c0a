package simulator

import (
	"cmp"
	"time"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

// Result is how a policy has done. Its means are over the tasks that ended.
type Result struct {
	Policy Policy `json:"policy"`
	Tasks  int    `json:"tasks"`
	// Slowdown is the mean of max(1, response / max(run, 10 s)).
	Slowdown     float64 `json:"mean_bounded_slowdown"`
	MeanWait     float64 `json:"mean_wait_seconds"`
	MaxWait      float64 `json:"max_wait_seconds"`
	MeanResponse float64 `json:"mean_response_seconds"`
	Makespan     float64 `json:"makespan_seconds"`
	// Utilisation is the work that had a result, as a share of what the nodes could have done.
	Utilisation float64 `json:"utilisation"`
	// Balance is Jain's index of how busy the nodes were: 1 if all alike.
	Balance float64 `json:"load_balance"`
	// ThrownAway is the work that had to be done again, as a share of the same.
	ThrownAway float64 `json:"thrown_away"`
	// RefusedWork is the refused tasks' share of all the work that was submitted.
	RefusedWork float64 `json:"refused_work"`
	// Slept, Lost and Moved count attempts, and the rest tasks.
	Slept      int `json:"slept_attempts"`
	Lost       int `json:"lost_attempts"`
	Moved      int `json:"moved_attempts"`
	TimedOut   int `json:"timed_out"`
	Refused    int `json:"refused"` // since no room could ever run them
	Unfinished int `json:"unfinished"`
}

// tally is a Result whose means are still sums.
type tally struct {
	sums                         Result
	all, done, submitted, queued int
	useful, offered              float64 // CPU seconds on the reference machine
	lastProgress, longest        time.Duration
}

func (s *simulation) count(j *scheduler.Job, a *attempt) {
	spec, task := j.SpecOf(a.Attempt.Task), j.Task(a.Attempt.Task)
	for _, share := range a.Parts(spec) {
		s.named[share.Node].busy += float64(share.CPUs) * (s.now - a.began).Seconds()
	}
	if s.full.settle(taskOf(a), spec.CPUs, a.from+a.saved, task.State.Final()); !task.State.Final() {
		s.sums.ThrownAway += (a.work() - a.saved) * float64(spec.CPUs)
		return
	}
	delete(s.progress, taskOf(a))
	position, _ := j.Array.Position(a.Attempt.Task)
	ready, run := j.Submitted, s.truths[j.ID].Runs[position].Seconds()
	if task.State == job.Timeout {
		s.sums.TimedOut++
		run = min(run, spec.Time.Seconds())
	}
	for at := 0; j.Workflow != nil && at < len(j.Workflow[position].After); at++ {
		if ended := j.Task(j.Workflow[position].After[at].From + 1).Ended; ended.After(ready) {
			ready = ended
		}
	}
	wait, response := task.Started.Sub(ready).Seconds(), task.Ended.Sub(ready).Seconds()
	s.sums.Slowdown += max(1, response/max(run, 10))
	s.sums.MeanWait, s.sums.MaxWait, s.sums.MeanResponse = s.sums.MeanWait+wait, max(s.sums.MaxWait, wait), s.sums.MeanResponse+response
	s.done, s.useful, s.lastProgress, s.sums.Makespan = s.done+1, s.useful+run*float64(spec.CPUs), s.now, s.now.Seconds()
}

func (s *simulation) result() Result {
	r, done := s.sums, float64(max(1, s.done))
	r.Policy, r.Tasks, r.Unfinished = s.Policy, s.done, s.all-s.done-s.sums.Refused
	r.RefusedWork /= max(s.offered, 1e-9)
	r.Slowdown, r.MeanWait, r.MeanResponse = r.Slowdown/done, r.MeanWait/done, r.MeanResponse/done
	var sum, squares float64
	account := cmp.Or(s.full, &fullQueue{capacity: s.capacity(), useful: s.useful, thrownAway: r.ThrownAway})
	for _, n := range s.nodes {
		if n.up > 0 {
			sum, squares = sum+n.busy/n.up, squares+n.busy*n.busy/(n.up*n.up)
		}
	}
	if r.ThrownAway = 0; squares > 0 && account.capacity > 0 {
		r.Utilisation, r.ThrownAway, r.Balance = account.useful/account.capacity, account.thrownAway/account.capacity, sum*sum/(squares*float64(len(s.nodes)))
	}
	return r
}

// capacity is the reference CPU seconds that the nodes have been up for.
func (s *simulation) capacity() (capacity float64) {
	for _, n := range s.nodes {
		n.account(s.now)
		capacity += n.up * n.Speed
	}
	return capacity
}
