package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	ics "github.com/arran4/golang-ical"

	"nightgrid/internal/room"
)

// zone turns a wall clock's reading, written in UTC, into an instant.
type zone func(wall time.Time) time.Time

// inLocation takes the first of a repeated hour, and the offset before a
// skipped one, as RFC 5545 says.
func inLocation(location *time.Location) zone {
	return func(wall time.Time) time.Time {
		earliest, latest := room.Instants(wall, location)
		if room.Wall(earliest, location).Equal(wall) {
			return earliest
		}
		return latest
	}
}

// knownZone also finds a name at the end of a path, as in /mozilla.org/20050126_1/Europe/Berlin.
func knownZone(name string) *time.Location {
	for more := len(name) < 100; more && name != "" && name != "Local"; _, name, more = strings.Cut(name, "/") {
		if location, err := time.LoadLocation(name); err == nil {
			return location
		}
	}
	return nil
}

// zoneNamed prefers today's rules for a known name to those that the file carries.
func (f *icsFile) zoneNamed(name string) (z zone, err error) {
	if z = f.zones[name]; z != nil {
		return z, nil
	}
	if location := knownZone(name); location != nil {
		z = inLocation(location)
	} else if definition := f.definitions[name]; definition != nil {
		if z, err = f.defined(definition); err != nil {
			return nil, fmt.Errorf("its time zone %.60q: %w", name, err)
		}
	} else if location, err := ParseZone(name); err == nil {
		z = inLocation(location)
	} else {
		if z = inLocation(f.Zone); name != "" {
			f.warn("it uses the time zone %.60q without defining it, so those times are taken as %v", name, f.Zone)
		}
	}
	f.zones[name] = z
	return z, nil
}

type transition struct {
	wall   time.Time
	offset time.Duration
}

// defined follows a VTIMEZONE's own rules.
func (f *icsFile) defined(definition *ics.VTimezone) (zone, error) {
	var transitions []transition
	for _, component := range definition.Components {
		observance := properties(component.UnknownPropertiesIANAProperties())
		start, _, startErr := parseWall(observance.text("DTSTART"))
		shifted, err := time.Parse("-0700", fmt.Sprintf("%.5s", observance.text("TZOFFSETTO")))
		if err = cmp.Or(startErr, err); err != nil {
			return nil, err
		}
		_, seconds := shifted.Zone()
		note := func(wall time.Time) bool {
			transitions = append(transitions, transition{wall, time.Duration(seconds) * time.Second})
			return wall.Before(f.Within.End.AddDate(2, 0, 0))
		}
		note(start)
		for _, value := range observance.list("RDATE") {
			if wall, _, err := parseWall(value.Value); err == nil {
				note(wall)
			}
		}
		// Outlook's rules start in 1601, and the library follows one for only 290 years.
		start = start.AddDate(max(0, 1970-start.Year()), 0, 0)
		if err := f.repeat(observance, start, inLocation(time.UTC), note); err != nil {
			return nil, err
		}
	}
	if len(transitions) == 0 {
		return nil, errors.New("it has no offset")
	}
	slices.SortFunc(transitions, func(a, b transition) int { return a.wall.Compare(b.wall) })
	return func(wall time.Time) time.Time {
		next := sort.Search(len(transitions), func(i int) bool { return transitions[i].wall.After(wall) })
		return wall.Add(-transitions[max(next-1, 0)].offset)
	}, nil
}
