package room

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

const step = 5 * time.Minute

// simulatedPC does what the agent does: it keeps to the last deadline that it heard.
type simulatedPC struct {
	name     job.NodeName
	deadline time.Time // zero while it is not in the grid
	cutUntil time.Time
	ends     map[job.Attempt]time.Time
}

// year drives the live plans and the live scheduler through faults.
type year struct {
	random    *rand.Rand
	timetable Timetable
	calendar  Calendar
	queue     *scheduler.Queue
	pcs       []*simulatedPC

	now, headBack, clockBack time.Time
	skew                     time.Duration
	override                 Override
	schedule                 *Schedule
	completed                int
}

func (y *year) some(most time.Duration) time.Duration {
	return step + time.Duration(y.random.Int64N(int64(most/step)))*step
}
func (y *year) oncePer(span time.Duration) bool { return y.random.Int64N(int64(span/step)) == 0 }

func newYear(seed uint64) *year {
	y := &year{random: rand.New(rand.NewPCG(seed, 0)), queue: scheduler.NewQueue(0), now: at("01-01 00:00")}
	zones := []string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"}
	y.timetable = Timetable{Zone: zone(zones[seed%4]), Margin: y.some(time.Hour), ShortestGap: y.some(2 * time.Hour)}
	for range 1 + y.random.IntN(3) {
		start := y.some(day) - step
		y.timetable.Hours = append(y.timetable.Hours, Hours{Start: start, End: start + y.some(9*time.Hour)})
		for weekday := range 7 {
			y.timetable.Hours[len(y.timetable.Hours)-1].Days[weekday] = y.random.IntN(2) == 0
		}
	}
	for start := y.now; start.Before(at("10-01 00:00")); start = start.Add(y.some(4 * day)) {
		y.calendar.Last = start.Add(y.some(3 * time.Hour))
		y.calendar.Lessons = append(y.calendar.Lessons, Span{start, y.calendar.Last})
	}
	for n := range 3 {
		y.pcs = append(y.pcs, &simulatedPC{name: job.NodeName(fmt.Sprint("pc", n)), ends: map[job.Attempt]time.Time{}})
	}
	return y
}

// inLesson reads the wall clock, and shares no code with the plans.
func (y *year) inLesson() bool {
	local := y.now.In(y.timetable.Zone)
	clock := time.Duration(local.Hour())*time.Hour + time.Duration(local.Minute())*time.Minute
	return slices.ContainsFunc(y.timetable.Hours, func(h Hours) bool {
		return h.Days[local.Weekday()] && h.Start <= clock && clock < h.End || h.Days[(local.Weekday()+6)%7] && clock+day < h.End
	}) || slices.ContainsFunc(y.calendar.Lessons, func(s Span) bool { return !y.now.Before(s.Start) && y.now.Before(s.End) })
}

func (y *year) misfortunes() {
	if y.oncePer(5 * day) {
		y.headBack = y.now.Add(y.some(2 * day))
	}
	if y.oncePer(10 * day) {
		y.skew, y.clockBack = y.some(2*day)-day, y.now.Add(y.some(day))
	} else if !y.now.Before(y.clockBack) {
		y.skew = 0
	}
	if y.oncePer(2 * day) {
		y.pcs[y.random.IntN(len(y.pcs))].cutUntil = y.now.Add(y.some(day))
	}
	if y.oncePer(3 * day) {
		y.override = Override{Mode: []Mode{Grid, Grid, Desktop, Off}[y.random.IntN(4)], Since: y.now.Add(y.skew), Until: y.now.Add(y.some(day))}
	}
	if y.oncePer(6*time.Hour) && y.queue.Len()-y.completed < 20 {
		spec := &job.Spec{CPUs: 1, Time: time.Duration(y.random.IntN(2)) * (3*time.Hour + y.some(time.Hour))}
		y.queue.Apply(scheduler.Change{Add: &scheduler.Job{ID: y.queue.LastID() + 1, Spec: spec}}, y.now)
	}
}

func (y *year) head() {
	shown := y.now.Add(y.skew)
	if y.schedule == nil || shown.Sub(y.schedule.Covers.Start).Abs() > 3*day {
		y.schedule = y.timetable.Schedule(&y.calendar, Span{shown.Add(-day), shown.Add(10 * day)})
	}
	plan := Decide(Situation{Now: shown, ClockTrusted: y.skew == 0, Schedule: y.schedule, Override: y.override})
	var nodes []scheduler.Node
	for _, pc := range y.pcs {
		linked := !y.now.Before(pc.cutUntil)
		for _, attempt := range y.queue.Running(pc.name) {
			end, running := pc.ends[attempt]
			outcome := job.Outcome{State: job.Lost}
			if running && linked && y.now.Before(end) {
				continue
			} else if running && linked {
				outcome.State, y.completed = job.Completed, y.completed+1
				delete(pc.ends, attempt)
			}
			y.queue.Apply(scheduler.Change{End: new(y.queue.Planner().Judge(attempt, outcome, y.now))}, y.now)
		}
		if linked && plan.Mode == Grid {
			pc.deadline = y.now.Add(plan.Until.Sub(shown))
			nodes = append(nodes, scheduler.Node{Name: pc.name, Resources: scheduler.Resources{CPUs: 2, Memory: quantity.GiB}, Windows: []scheduler.Window{{End: pc.deadline.Add(-link.EvictLead)}}})
		} else if linked && !pc.deadline.IsZero() {
			pc.deadline = y.now
		}
	}
	y.queue.Planner().Survey(nodes, scheduler.Policy{})
	y.queue.Planner().Decide(y.now, func(change scheduler.Change) {
		start := change.Start
		y.queue.Apply(change, y.now)
		y.pcs[slices.IndexFunc(y.pcs, func(pc *simulatedPC) bool { return pc.name == start.Node })].ends[start.Attempt] = y.now.Add(y.some(3 * time.Hour))
	})
}

func TestPromise1AYearWithNoNodeInALesson(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			y := newYear(seed)
			for ; y.now.Year() == 2027; y.now = y.now.Add(step) {
				if y.misfortunes(); !y.now.Before(y.headBack) {
					y.head()
				}
				for _, pc := range y.pcs {
					if !y.now.Before(pc.deadline) {
						pc.deadline = time.Time{}
						clear(pc.ends)
					}
				}
				if slices.ContainsFunc(y.pcs, func(pc *simulatedPC) bool { return !pc.deadline.IsZero() }) && y.inLesson() {
					t.Fatalf("a PC is in the grid at %v, under %+v", y.now, y.timetable)
				}
			}
			if y.completed < 500 {
				t.Errorf("only %d jobs completed, so the room was hardly used", y.completed)
			}
		})
	}
}
