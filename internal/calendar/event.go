package calendar

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	ics "github.com/arran4/golang-ical"
	"github.com/teambition/rrule-go"

	"nightgrid/internal/lazy"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
)

// moment is a time as an event gives it.
type moment struct {
	wall   time.Time
	zone   zone
	isDate bool
}

func (m moment) instant() time.Time { return m.zone(m.wall) }

func parseWall(text string) (wall time.Time, isDate bool, err error) {
	digits, layout := strings.NewReplacer("-", "", ":", "", "Z", "").Replace(strings.ToUpper(text)), "20060102T150405"
	if isDate = len(digits) == len("20060102"); isDate {
		layout = "20060102"
	}
	if wall, err = time.Parse(layout, digits); err != nil {
		return wall, false, fmt.Errorf("%.40q is not a time", text)
	}
	return wall, isDate, nil
}

// parseMoment reads a time that names no zone as one in floating.
func (f *icsFile) parseMoment(property ics.BaseProperty, floating zone) (m moment, err error) {
	if m.wall, m.isDate, err = parseWall(property.Value); err != nil {
		return m, fmt.Errorf("%s: %w", property.IANAToken, err)
	}
	switch names := property.ICalParameters["TZID"]; {
	case strings.HasSuffix(strings.ToUpper(property.Value), "Z"):
		m.zone = time.Time.UTC
	case len(names) > 0:
		m.zone, err = f.zoneNamed(strings.Join(names, ","))
	default:
		m.zone = floating
	}
	return m, err
}

type event struct {
	properties
	start  moment
	length time.Duration
	// replaces is the instance of a series that this event changes.
	replaces time.Time
	onward   bool
}

func (e event) blame(err error) error {
	return fmt.Errorf("the event %.60q of %.20s: %w; mend it in the calendar", e.text("SUMMARY"), e.text("DTSTART"), err)
}

// at is the instance that starts at a reading of the event's clock.
func (e event) at(wall time.Time) room.Span {
	if e.start.isDate {
		return room.Span{Start: e.start.zone(wall), End: e.start.zone(wall.Add(e.length))}
	}
	return room.Span{Start: e.start.zone(wall), End: e.start.zone(wall).Add(e.length)}
}

func (f *icsFile) parseEvent(all properties) (e event, err error) {
	e.properties = all
	local, _ := f.zoneNamed("")
	starts, replaced := slices.Concat(all.all("DTSTART"), all.all("RECURRENCE-ID")), all.all("RECURRENCE-ID")
	if len(starts) == 0 {
		return e, errors.New("it has no start")
	}
	if e.start, err = f.parseMoment(starts[0], local); err != nil {
		return e, err
	}
	if len(replaced) > 0 {
		instance, err := f.parseMoment(replaced[0], e.start.zone)
		if err != nil {
			return e, err
		}
		e.replaces, e.onward = instance.instant(), slices.Contains(replaced[0].ICalParameters["RANGE"], "THISANDFUTURE")
	}
	for _, end := range slices.Concat(all.all("DURATION"), all.all("DTEND")) {
		if e.length, err = f.lengthTo(e.start, end); err != nil {
			return e, err
		}
	}
	switch {
	case e.length < 0:
		return e, errors.New("it ends before it starts")
	case e.length == 0 && e.start.isDate:
		e.length = 24 * time.Hour
	case e.length == 0:
		if e.length = time.Hour; f.takesPlace(e, "") {
			f.warn("the event %.60q has no end, so it counts as one hour", e.text("SUMMARY"))
		}
	}
	return e, nil
}

var isoDuration = lazy.Regexp(`^\+?P(?:(\d+)W)?(?:(\d+)D)?(?:T(\d+H)?(\d+M)?(\d+S)?)?$`)

// lengthTo takes an end, or a duration.
func (f *icsFile) lengthTo(start moment, end ics.BaseProperty) (time.Duration, error) {
	if parts := isoDuration().FindStringSubmatch(strings.ToUpper(end.Value)); parts != nil {
		if !strings.ContainsAny(end.Value, "123456789") {
			return 0, nil
		}
		return quantity.ParseDuration(strings.Repeat("0"+parts[1]+"d", 7) + "0" + parts[2] + "d" + strings.Join(parts[3:], ""))
	}
	until, err := f.parseMoment(end, start.zone)
	switch {
	case err != nil:
		return 0, err
	case start.isDate:
		return until.wall.Sub(start.wall), nil
	}
	return until.instant().Sub(start.instant()), nil
}

// parseExtra reads one RDATE: a day, a start, or a start and an end.
func (f *icsFile) parseExtra(e event, value ics.BaseProperty) (extra event, err error) {
	end, hasEnd := value, false
	value.Value, end.Value, hasEnd = strings.Cut(value.Value, "/")
	extra.length = e.length
	if extra.start, err = f.parseMoment(value, e.start.zone); err == nil && hasEnd {
		extra.length, err = f.lengthTo(extra.start, end)
	}
	if extra.start.isDate && !e.start.isDate {
		extra.start = moment{wall: extra.start.wall.Add(e.start.wall.Sub(e.start.wall.Truncate(24 * time.Hour))), zone: e.start.zone}
	}
	return extra, err
}

// repeat yields the readings of the wall clock that a component's rules give,
// while yield wants more. The library sees no zone, so custom ones work too.
func (f *icsFile) repeat(component properties, start time.Time, z zone, yield func(wall time.Time) bool) error {
	for _, line := range component.all("RRULE") {
		var until time.Time
		var kept []string
		for part := range strings.FieldsFuncSeq(strings.ToUpper(strings.ReplaceAll(line.Value, " ", "")), func(r rune) bool { return r == ';' }) {
			if text, found := strings.CutPrefix(part, "UNTIL="); found {
				last, err := f.parseMoment(ics.BaseProperty{IANAToken: "UNTIL", Value: text}, z)
				if err != nil {
					return err
				}
				if last.isDate {
					last.wall = last.wall.Add(24*time.Hour - time.Second)
				}
				until = last.instant()
			} else if !strings.HasPrefix(part, "X-") && !strings.HasPrefix(part, "BYSECOND") {
				kept = append(kept, part)
			}
		}
		options, err := rrule.StrToROption(strings.Join(kept, ";"))
		if err != nil || options.Freq > rrule.DAILY {
			return fmt.Errorf("its rule %.80q is unreadable, or repeats more often than daily", line.Value)
		}
		options.Dtstart = start
		rule, err := rrule.NewRRule(*options)
		if err != nil {
			return fmt.Errorf("its rule %.80q: %w", line.Value, err)
		}
		for next := rule.Iterator(); ; {
			wall, found := next()
			if err := f.spend(); err != nil {
				return err
			}
			if !found || !until.IsZero() && z(wall).After(until) || !yield(wall) {
				break
			}
		}
	}
	return nil
}
