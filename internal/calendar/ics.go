package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	ics "github.com/arran4/golang-ical"

	"nightgrid/internal/room"
	"nightgrid/internal/textfile"
)

const icsStart = "BEGIN:VCALENDAR"

type icsFile struct {
	*reading
	definitions map[string]*ics.VTimezone
	zones       map[string]zone
}

// properties are those of one component.
type properties []ics.IANAProperty

func (p properties) all(name string) (found []ics.BaseProperty) {
	for _, property := range p {
		if property.IANAToken == name {
			found = append(found, property.BaseProperty)
		}
	}
	return found
}

func (p properties) text(name string) string {
	if found := p.all(name); len(found) > 0 {
		return found[0].Value
	}
	return ""
}

// list parts values that share a line.
func (p properties) list(name string) (values []ics.BaseProperty) {
	for _, property := range p.all(name) {
		for value := range strings.FieldsFuncSeq(property.Value, func(r rune) bool { return r == ',' || r == ' ' }) {
			property.Value = value
			values = append(values, property)
		}
	}
	return values
}

// parseLine takes names in any case, and passes over broken lines that say
// nothing of when or where, such as the rest of an unfolded description.
func parseLine(line ics.ContentLine) (*ics.BaseProperty, error) {
	text := strings.TrimSpace(string(line))
	name := strings.ToUpper(text[:max(0, strings.IndexAny(text, ":;"))])
	if !slices.Contains(strings.Fields("BEGIN END UID SUMMARY STATUS LOCATION DTSTART DTEND DURATION RRULE RDATE EXDATE RECURRENCE-ID TZID TZOFFSETTO"), name) {
		return nil, ics.ErrPropertySkipped
	}
	if text = name + text[len(name):]; name == "BEGIN" || name == "END" {
		text = strings.ToUpper(text)
	}
	property, err := ics.ParseProperty(ics.ContentLine(text))
	if err != nil || property == nil {
		return nil, fmt.Errorf("%.60q cannot be read", text)
	}
	for key, values := range maps.Clone(property.ICalParameters) {
		property.ICalParameters[strings.ToUpper(key)] = values
	}
	return property, nil
}

func (r *reading) readICS(text string) error {
	if !strings.HasSuffix(strings.ToUpper(text[max(0, len(text)-20):]), "END:VCALENDAR") {
		return errors.New("it is cut short; export it again")
	}
	calendar, err := ics.ParseCalendarWithOptions(strings.NewReader(textfile.Lines(text)), ics.WithPropertyParser(parseLine))
	if err != nil {
		return fmt.Errorf("%w; export it again", err)
	}
	f := &icsFile{r, map[string]*ics.VTimezone{}, map[string]zone{}}
	for _, definition := range calendar.Timezones() {
		f.definitions[ics.FromText(properties(definition.Properties).text("TZID"))] = definition
	}
	var series []event
	changes := map[string][]event{}
	for _, source := range calendar.Events() {
		e, err := f.parseEvent(source.Properties)
		if err != nil {
			return e.blame(err)
		}
		if e.replaces.IsZero() {
			series = append(series, e)
		} else {
			changes[e.text("UID")] = append(changes[e.text("UID")], e)
		}
	}
	places := map[string]string{}
	for _, e := range series {
		places[e.text("UID")] = e.text("LOCATION")
		if err := f.expand(e, changes[e.text("UID")]); err != nil {
			return e.blame(err)
		}
	}
	for uid, list := range changes {
		for _, change := range list {
			if f.takesPlace(change, places[uid]) {
				f.add(change.at(change.start.wall))
			}
		}
	}
	return nil
}

func (f *icsFile) takesPlace(e event, usualPlace string) bool {
	return !strings.EqualFold(e.text("STATUS"), "CANCELLED") && f.isHere(cmp.Or(e.text("LOCATION"), usualPlace))
}

// expand adds the instances of a series that no change replaces.
func (f *icsFile) expand(e event, changes []event) error {
	excluded, excludedDays := map[int64]bool{}, map[time.Time]bool{}
	for _, value := range e.list("EXDATE") {
		when, err := f.parseMoment(value, e.start.zone)
		if err != nil {
			return err
		}
		if when.isDate {
			excludedDays[when.wall] = true
		} else {
			excluded[when.instant().Unix()] = true
		}
	}
	for _, change := range changes {
		excluded[change.replaces.Unix()] = true
	}
	// A change to "this and all later" instances moves them as it moved its own.
	onward := slices.DeleteFunc(slices.Clone(changes), func(change event) bool { return !change.onward })
	slices.SortFunc(onward, func(a, b event) int { return b.replaces.Compare(a.replaces) })
	here := f.takesPlace(e, "")
	if !here && len(onward) == 0 {
		return nil
	}
	add := func(wall time.Time, lesson room.Span) (more bool) {
		if excluded[lesson.Start.Unix()] || excludedDays[wall.Truncate(24*time.Hour)] {
			return true
		}
		if at := slices.IndexFunc(onward, func(change event) bool { return change.replaces.Before(lesson.Start) }); at >= 0 {
			start := lesson.Start.Add(onward[at].start.instant().Sub(onward[at].replaces))
			if lesson = (room.Span{Start: start, End: start.Add(onward[at].length)}); f.takesPlace(onward[at], e.text("LOCATION")) {
				f.add(lesson)
			}
		} else if here {
			f.add(lesson)
		}
		return lesson.Start.Before(f.Within.End)
	}
	add(e.start.wall, e.at(e.start.wall))
	for _, value := range e.list("RDATE") {
		extra, err := f.parseExtra(e, value)
		if err != nil {
			return err
		}
		add(extra.start.wall, extra.at(extra.start.wall))
	}
	return f.repeat(e.properties, e.start.wall, e.start.zone, func(wall time.Time) bool { return add(wall, e.at(wall)) })
}
