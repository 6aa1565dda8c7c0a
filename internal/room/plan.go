package room

import (
	"slices"
	"time"
)

// Mode is what a room's machines should be.
type Mode string

// The modes.
const (
	Desktop Mode = "desktop"
	Grid    Mode = "grid"
	Off     Mode = "off"
)

// Timetable is a room's own rules.
type Timetable struct {
	Zone        *time.Location
	Hours       []Hours
	Holidays    []Holiday
	Maintenance []Hours
	Margin      time.Duration // before a lesson
	ShortestGap time.Duration
}

// Calendar is the lessons from a file or a feed.
type Calendar struct {
	Lessons []Span
	// Last is the end of its last lesson. Nothing is known of later times.
	Last time.Time
}

// Lessons merges the weekly hours with a calendar's lessons.
func (t Timetable) Lessons(calendar []Span, within Span) []Span {
	return Merge(slices.Concat(Expand(t.Hours, t.Holidays, t.Zone, within), calendar), 0)
}

// Schedule is a timetable worked out for some weeks.
type Schedule struct {
	Covers Span
	// Reserved is when the grid may not have the room; Free is all the rest.
	Reserved, Free []Span
	// Wakes are the times at which the room is wanted as desktops.
	Wakes, Maintenance []Span
	// Unknown is when the calendar runs out, if no weekly hours follow it.
	Unknown time.Time
}

// Schedule works a timetable out. calendar is nil if the room has none, and
// empty if it has never been read.
func (t Timetable) Schedule(calendar *Calendar, covers Span) *Schedule {
	s := &Schedule{Covers: covers, Maintenance: Expand(t.Maintenance, nil, t.Zone, covers)}
	var dated []Span
	if calendar != nil {
		dated = calendar.Lessons
	}
	for _, lesson := range t.Lessons(dated, Span{covers.Start, covers.End.Add(t.Margin)}) {
		s.Wakes = append(s.Wakes, Span{lesson.Start.Add(-t.Margin), lesson.End})
	}
	reserved := slices.Concat(s.Wakes, s.Maintenance, []Span{{covers.End, covers.End.Add(day)}})
	if calendar != nil && (len(t.Hours) == 0 || calendar.Last.IsZero()) && calendar.Last.Before(covers.End) {
		s.Unknown = later(calendar.Last, covers.Start)
		reserved = append(reserved, Span{s.Unknown, covers.End})
	}
	s.Reserved = Merge(reserved, t.ShortestGap)
	from := covers.Start
	for _, span := range s.Reserved {
		if from.Before(span.Start) {
			s.Free = append(s.Free, Span{from, span.Start})
		}
		from = span.End
	}
	return s
}

// Longest is the longest time from now on that a job could have.
func (s *Schedule) Longest(now time.Time) (longest time.Duration) {
	for _, window := range s.Free {
		longest = max(longest, window.End.Sub(later(now, window.Start)))
	}
	return longest
}

func spanAt(spans []Span, now time.Time) (Span, bool) {
	at := slices.IndexFunc(spans, func(s Span) bool { return s.Contains(now) })
	if at < 0 {
		return Span{}, false
	}
	return spans[at], true
}

// NextStart is the first start from a time on, or zero.
func NextStart(spans []Span, from time.Time) time.Time {
	for _, span := range spans {
		if !span.Start.Before(from) {
			return span.Start
		}
	}
	return time.Time{}
}

// Override is a person's word. The cbor field numbers are on disk.
type Override struct {
	Mode   Mode      `cbor:"1,keyasint,omitempty"` // none: follow the timetable
	Since  time.Time `cbor:"2,keyasint,omitzero"`
	Until  time.Time `cbor:"3,keyasint,omitzero"` // zero: until it is lifted
	Forced bool      `cbor:"4,keyasint,omitempty"`
}

// Situation is all that decides a room's mode.
type Situation struct {
	Now          time.Time
	ClockTrusted bool
	Schedule     *Schedule // nil for a room with no timetable
	// Open is when a room with no timetable is the grid's. With no End, that is for ever.
	Open     *Span
	Override Override
}

// Two of the reasons for a plan.
const (
	ByHand      = "set by hand"
	NoTimetable = "it has no timetable"
)

// Plan is what a room should be now.
type Plan struct {
	Mode Mode
	// Since is when this began, as far as is known.
	Since time.Time
	// Until is when the grid must have left. Zero means never.
	Until time.Time
	Why   string
	// Lesson and Maintenance say that the machines are wanted now.
	Lesson, Maintenance bool
}

// Decide gives the plan.
func Decide(s Situation) Plan {
	o := s.Override
	if o.Mode == "" || !o.Until.IsZero() && !s.Now.Before(o.Until) {
		return s.planned()
	}
	plan := Plan{Mode: o.Mode, Since: o.Since, Until: o.Until, Why: ByHand, Lesson: o.Mode == Desktop}
	if o.Mode != Grid || s.Schedule == nil {
		return plan
	}
	usual := s.planned()
	if s.Now.Before(o.Since) {
		return usual // the clock has gone back, which would stretch it
	}
	if !o.Forced {
		// It takes a short gap or a maintenance window, and never a lesson.
		began := slices.ContainsFunc(s.Schedule.Wakes, func(w Span) bool { return w.End.After(o.Since) && !w.Start.After(s.Now) })
		if began || !s.known() || o.Since.Before(s.Schedule.Covers.Start) {
			return usual
		}
		plan.Until = sooner(sooner(plan.Until, NextStart(s.Schedule.Wakes, s.Now)), sooner(s.Schedule.Unknown, s.Schedule.Covers.End))
	}
	if window, free := spanAt(s.Schedule.Free, plan.Until); free && s.ClockTrusted {
		plan.Until = window.End // the timetable carries on from it
	}
	return plan
}

func (s Situation) known() bool {
	return s.ClockTrusted && s.Schedule.Covers.Contains(s.Now) && (s.Schedule.Unknown.IsZero() || s.Now.Before(s.Schedule.Unknown))
}

func (s Situation) planned() Plan {
	switch {
	case s.Schedule == nil && s.Open != nil && (s.Open.End.IsZero() || s.Now.Before(s.Open.End)):
		return Plan{Mode: Grid, Since: s.Open.Start, Until: s.Open.End, Why: "it needs no timetable"}
	case s.Schedule == nil:
		return Plan{Mode: Desktop, Why: NoTimetable}
	case !s.ClockTrusted:
		return Plan{Mode: Desktop, Why: "the head's clock cannot be trusted"}
	}
	if window, free := spanAt(s.Schedule.Free, s.Now); free {
		return Plan{Mode: Grid, Since: window.Start, Until: window.End, Why: "it is free"}
	}
	if lesson, due := spanAt(s.Schedule.Wakes, s.Now); due {
		return Plan{Mode: Desktop, Since: lesson.Start, Why: "it has lessons", Lesson: true}
	}
	if window, due := spanAt(s.Schedule.Maintenance, s.Now); due {
		return Plan{Mode: Desktop, Since: window.Start, Why: "it is being maintained", Maintenance: true}
	}
	if !s.known() {
		return Plan{Mode: Desktop, Why: "its calendar says nothing of this time"}
	}
	return Plan{Mode: Desktop, Why: "the gap between its lessons is too short"}
}
