package scheduler

import (
	"cmp"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Saves share the head's link and disk, so they form one line for the whole
// site. The morning's is laid out backwards from the deadlines, and again each
// time, so that a job computes for as long as the saves after it allow.

// These are seconds, but for the factors.
const (
	saveCaution = 1.5 // times the predicted length
	// A save is planned to end this long before its node leaves, and a task's first, which fetches CRIU, longer.
	saveMargin, firstSaveMargin = 25.0, 55.0
	// saveStart is the part of a save that needs no bandwidth. So much of the line may overlap, too.
	saveStart = 1.0
	// worthSaving is the least work that is saved, and the pause after a save that has failed.
	worthSaving = 5.0
	// Periodic saves are usualInterval apart, or more if they would take over a part of a job's time or of the line's.
	usualInterval, jobsPart, linesPart = 30.0 * minute, 0.01, 0.2
	// mostOverdue is how many saves may be taking longer than predicted before the line waits.
	mostOverdue = 4
)

// Sleeper is a current attempt that could be saved.
type Sleeper struct {
	Attempt   job.Attempt
	Memory    quantity.Bytes
	Bandwidth quantity.Bytes // of its room
	Left      time.Duration  // of its limit, or zero if it has none
	// Leaves is when its node does, or zero. Drained nodes are to be emptied now.
	Leaves  time.Time
	Drained bool
	// Ordered is when its latest save was, and Saving is true until that has ended.
	Ordered time.Time
	Saving  bool
}

// SaveOrder is a save to begin now. A Final one ends its attempt.
type SaveOrder struct {
	Attempt job.Attempt
	Node    job.NodeName
	Final   bool
}

type plannedSave struct {
	Sleeper
	task *Task
	// takes is its time in the line, and unsaved the time since the last one. Its worth is in CPU seconds.
	takes, unsaved, worth float64
	leaves, start         float64
}

// saveTime is a task's own last one if it has had one, and else goes by its room's.
func (p *Past) saveTime(last *job.Save, memory quantity.Bytes, room job.RoomName, bandwidth quantity.Bytes) float64 {
	if last != nil {
		return last.Took.Seconds() * max(1, float64(memory)/float64(max(last.Memory, 64*quantity.MiB)))
	}
	return float64(memory) / cmp.Or(p.SaveRates[room], float64(cmp.Or(bandwidth, Gigabit))/2)
}

// saveLine is the saves that are under way.
type saveLine struct {
	count, onTime int
	takes         float64
}

func (l *saveLine) add(s *plannedSave, onTime bool) {
	if l.count, l.takes = l.count+1, l.takes+s.takes; onTime {
		l.onTime++
	}
}

func (l *saveLine) admits(s *plannedSave) bool {
	const mostAtOnce = 32
	return l.count == 0 || l.takes+s.takes <= saveStart && l.count < mostAtOnce || l.onTime == 0 && l.count < mostOverdue
}

// PlanSaves gives the saves that must begin now. It is to be called again when
// one has ended, and at the time that it returns, unless that is zero.
func (p *Planner) PlanSaves(at time.Time, sleepers []Sleeper) (orders []SaveOrder, again time.Time) {
	now, next := seconds(at), never()
	var line saveLine
	var waiting []*plannedSave
	whole := 0.0
	for _, sleeper := range sleepers {
		s := p.planSave(sleeper, now)
		if whole += s.takes; !s.Saving {
			waiting = append(waiting, s)
			continue
		}
		ends := seconds(s.Ordered) + saveStart + s.takes
		if line.add(s, ends > now); ends > now {
			next = min(next, ends)
		}
	}
	// The most valuable go first, where a delay of the line cannot cost them their turn.
	slices.SortFunc(waiting, func(a, b *plannedSave) int {
		return cmp.Or(cmp.Compare(a.leaves, b.leaves), cmp.Compare(b.worth, a.worth), compareAttempts(a.Attempt, b.Attempt))
	})
	morning := layOutMorning(waiting, now)
	begin := func(s *plannedSave, due float64, final bool) {
		if due = max(due, now-s.unsaved+worthSaving, seconds(s.Ordered)+worthSaving); due > now {
			next = min(next, due)
		} else if line.admits(s) {
			orders, s.Saving = append(orders, SaveOrder{s.Attempt, s.task.Node, final}), true
			line.add(s, true)
		}
	}
	for _, s := range waiting {
		if s.start <= now {
			p.bedtimes[s.task.Grant.Room] = s.leaves
		}
		begin(s, s.start, true)
	}
	for _, s := range waiting {
		if interval := p.interval(s, whole); s.Drained && !s.Saving {
			begin(s, p.retryAt(s, interval), true)
		} else if !s.Saving && now+saveCaution*(saveStart+s.takes) < morning {
			begin(s, max(now-s.unsaved+interval, p.retryAt(s, interval)), false)
		}
	}
	if next == never() {
		return orders, time.Time{}
	}
	return orders, instant(max(next, now+0.001)) // rounding must not make it now
}

func (p *Planner) planSave(sleeper Sleeper, now float64) *plannedSave {
	j := p.queue.jobs[sleeper.Attempt.Job]
	task := j.Tasks[sleeper.Attempt.Task]
	s, sleep := &plannedSave{Sleeper: sleeper, task: task, leaves: never(), start: never()}, task.Slept()
	s.takes = p.queue.past.saveTime(sleep.Save, s.Memory, task.Grant.Room, s.Bandwidth)
	s.unsaved = now - max(seconds(task.Started), seconds(sleep.At))
	s.worth = s.unsaved * task.Grant.Speed * float64(j.SpecOf(s.Attempt.Task).CPUs)
	// One whose limit comes first is not there in the morning.
	if !s.Leaves.IsZero() && (s.Left == 0 || now+s.Left.Seconds()+saveMargin > seconds(s.Leaves)) {
		s.leaves = seconds(s.Leaves)
	}
	return s
}

// layOutMorning gives each save its latest start, and returns the first. One that can no longer end in time gets none.
func layOutMorning(saves []*plannedSave, now float64) (first float64) {
	first = never()
	for _, s := range slices.Backward(saves) {
		if s.leaves == never() || now+saveStart+s.takes > s.leaves {
			continue
		}
		margin := saveMargin
		if s.task.Slept().Save == nil {
			margin = firstSaveMargin
		}
		s.start = min(first, s.leaves-margin) - saveCaution*s.takes
		first = s.start
	}
	return first
}

func (p *Planner) interval(s *plannedSave, whole float64) float64 {
	return cmp.Or(p.policy.SaveEvery.Seconds(), max(usualInterval, (saveStart+s.takes)/jobsPart, whole/linesPart))
}

// retryAt keeps a job that cannot be saved from being stopped for it again and again.
func (p *Planner) retryAt(s *plannedSave, interval float64) float64 {
	if s.task.Slept().Trouble.Reason == "" {
		return 0
	}
	return seconds(s.Ordered) + interval/3
}
