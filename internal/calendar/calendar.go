// Package calendar reads lessons from iCalendar and CSV files. What it cannot
// read for certain is an error, since a lesson that is missed frees its room.
package calendar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a head may have no zone files

	ics "github.com/arran4/golang-ical"
	"golang.org/x/text/unicode/norm"

	"nightgrid/internal/lazy"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
)

// The limits of a calendar.
const (
	MaxSize      = 32 * quantity.MiB
	maxInstances = 5_000_000 // from each event's first up to the end of the span
	maxReading   = 20 * time.Second
)

// Query says which lessons are wanted.
type Query struct {
	Zone *time.Location // for times that name none
	// Location keeps only lessons whose place has these words: "Lab 1" is not "Lab 12".
	Location string
	Within   room.Span
}

// Result is the lessons that overlap the span.
type Result struct {
	room.Calendar
	First    time.Time // the start of its first lesson
	Warnings []string
}

// reading is one pass over a file.
type reading struct {
	Query
	Result
	ctx       context.Context //nolint:containedctx // one call's deadline
	wanted    string
	instances int
}

// Read tells the two formats apart by their first line.
func Read(ctx context.Context, text string, query Query) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, maxReading)
	defer cancel()
	r := &reading{Query: query, ctx: ctx, wanted: words(query.Location)}
	read := r.readCSV
	if text = strings.TrimSpace(text); strings.EqualFold(text[:min(len(text), len(icsStart))], icsStart) {
		read = r.readICS
	}
	switch err := read(text); {
	case text == "":
		return Result{}, errors.New("it is empty; export it again")
	case err != nil:
		return Result{}, err
	case r.Last.IsZero() && query.Location != "":
		return Result{}, fmt.Errorf("no lesson in it has the location %.60q; check how the calendar spells the room", query.Location)
	case r.Last.IsZero():
		return Result{}, errors.New("it holds no lesson; export it again")
	}
	r.Lessons = room.Merge(r.Lessons, 0)
	return r.Result, nil
}

var word = lazy.Regexp(`[\pL\pM]+|\pN+`)

func words(text string) string {
	found := word().FindAllString(strings.ToLower(norm.NFC.String(text)), -1)
	for i := range found {
		found[i] = strings.TrimLeft(found[i], "0") + " "
	}
	return " " + strings.Join(found, "")
}

func (r *reading) isHere(location string) bool {
	return r.Location == "" || strings.Contains(words(location), r.wanted)
}

func (r *reading) add(lesson room.Span) {
	if lesson.End.After(r.Last) {
		r.Last = lesson.End.UTC()
	}
	if r.First.IsZero() || lesson.Start.Before(r.First) {
		r.First = lesson.Start
	}
	if lesson.Overlaps(r.Within) {
		r.Lessons = append(r.Lessons, lesson)
	}
}

func (r *reading) warn(format string, args ...any) {
	const most = 5
	if text := fmt.Sprintf(format, args...); len(r.Warnings) < most && !slices.Contains(r.Warnings, text) {
		r.Warnings = append(r.Warnings, text)
	}
}

// spend counts one step of a recurrence.
func (r *reading) spend() error {
	if r.instances++; r.instances > maxInstances || r.ctx.Err() != nil {
		return fmt.Errorf("its events repeat more than %d times, or take over %v to work out; export only this room and year", maxInstances, maxReading)
	}
	return nil
}

// ParseZone reads a name such as Europe/Berlin, or Windows's name for it.
func ParseZone(name string) (*time.Location, error) {
	capitalised := regexp.MustCompile(`[a-z]+`).ReplaceAllStringFunc(strings.ToLower(name), func(word string) string { return strings.ToUpper(word[:1]) + word[1:] })
	if zone := cmp.Or(knownZone(name), knownZone(capitalised), knownZone(strings.ToUpper(name))); zone != nil {
		return zone, nil
	}
	if zone := ics.WindowsTimezoneToIANA(name); zone != nil {
		return zone, nil
	}
	return nil, fmt.Errorf("%.60q is not a time zone; write it like Europe/Berlin, as `timedatectl list-timezones` does", name)
}
