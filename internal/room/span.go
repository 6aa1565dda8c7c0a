// Package room decides what a room should be at a given time.
//
// It is pure: it owns no clock, socket, goroutine or randomness. Doubt always
// means desktop.
package room

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// Span is the time from Start up to End.
type Span struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

// Contains reports whether t is in the span.
func (s Span) Contains(t time.Time) bool { return !t.Before(s.Start) && t.Before(s.End) }

// Overlaps reports whether the spans share any time.
func (s Span) Overlaps(other Span) bool {
	return s.Start.Before(other.End) && other.Start.Before(s.End)
}

// Merge sorts spans, and joins those that touch or are less than gap apart.
func Merge(spans []Span, gap time.Duration) []Span {
	merged := []Span{}
	for _, span := range slices.SortedFunc(slices.Values(spans), func(a, b Span) int { return a.Start.Compare(b.Start) }) {
		if last := len(merged) - 1; last >= 0 && span.Start.Sub(merged[last].End) < max(gap, 1) {
			merged[last].End = later(merged[last].End, span.End)
		} else {
			merged = append(merged, Span{span.Start.UTC(), span.End})
		}
		merged[len(merged)-1].End = merged[len(merged)-1].End.UTC()
	}
	return merged
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if b.IsZero() || !a.IsZero() && a.Before(b) {
		return a
	}
	return b
}

const day = 24 * time.Hour

// Instants gives the earliest and the latest moment that a reading of a wall
// clock can mean. They differ in the hour that a clock change skips or repeats.
// The reading is written as a time in UTC.
func Instants(wall time.Time, zone *time.Location) (earliest, latest time.Time) {
	var possible, shown []time.Time
	for _, near := range []time.Time{wall.Add(-day), wall.Add(day)} {
		_, offset := near.In(zone).Zone()
		instant := wall.Add(-time.Duration(offset) * time.Second)
		if possible = append(possible, instant); Wall(instant, zone).Equal(wall) {
			shown = append(shown, instant)
		}
	}
	if len(shown) > 0 {
		possible = shown
	}
	return slices.MinFunc(possible, time.Time.Compare), slices.MaxFunc(possible, time.Time.Compare)
}

// Wall is what a zone's clocks show at an instant.
func Wall(instant time.Time, zone *time.Location) time.Time {
	_, offset := instant.In(zone).Zone()
	return instant.UTC().Add(time.Duration(offset) * time.Second)
}

// Between is the longest span that two readings of a wall clock can mean.
func Between(start, end time.Time, zone *time.Location) (span Span) {
	span.Start, _ = Instants(start, zone)
	_, span.End = Instants(end, zone)
	return span
}

// Days is the span from the start of one day to that of another. They default
// to today, and a week later.
func Days(from, to string, zone *time.Location, now time.Time) (Span, error) {
	first, firstErr := time.Parse("2006-1-2", cmp.Or(from, now.In(zone).Format(time.DateOnly)))
	end, err := time.Parse("2006-1-2", cmp.Or(to, first.AddDate(0, 0, 7).Format(time.DateOnly)))
	if firstErr != nil || err != nil || !end.After(first) || end.After(first.AddDate(20, 0, 0)) {
		return Span{}, errors.New("write --from and --to like 2027-01-11, with --to from one day to twenty years later")
	}
	start, _ := Instants(first, zone)
	last, _ := Instants(end, zone)
	return Span{start, last}, nil
}
