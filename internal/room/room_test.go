package room

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/google/go-cmp/cmp"
)

func zone(name string) *time.Location {
	location, _ := time.LoadLocation(name)
	return location
}

// at reads a time in UTC in 2027, whose 4 January is a Monday.
func at(text string) time.Time {
	parsed, _ := time.Parse("2006-01-02 15:04", "2027-"+text)
	return parsed
}

func span(start, end string) Span { return Span{at(start), at(end)} }

func hours(text string) []Hours {
	parsed, _ := ParseHours(text)
	return parsed
}

func TestHoursAsPeopleWriteThem(t *testing.T) {
	want := []Hours{{[7]bool{false, true, true, true, true, true}, 450 * time.Minute, 18 * time.Hour}}
	for _, text := range []string{
		"Mon-Fri 07:30-18:00", " monday – FRIDAY 7.30 – 18.00 ", "Mo-Fr: 0730-1800", "weekdays 7:30am to 6 p.m.", "Mon, Tues, Wed and Thurs-Fri 7h30-18h", "Mon.-Fri. 07:30:00-18:00:00;",
	} {
		if got, err := ParseHours(text); err != nil || !cmp.Equal(got, want) {
			t.Errorf("ParseHours(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	saturday, weekend := [7]bool{time.Saturday: true}, [7]bool{true, time.Saturday: true}
	want = []Hours{{saturday, 8 * time.Hour, 12 * time.Hour}, {saturday, 13 * time.Hour, day}, {weekend, 22 * time.Hour, 26 * time.Hour}}
	if diff := cmp.Diff(want, hours("Sat 8-12, 13-24; Sat-Sun 22:00-02:00")); diff != "" {
		t.Error(diff)
	}
	for text, want := range map[string]string{
		"Mon-Fri": "time of day is missing", "07:30-18:00": "days must come first", "Mon-Fry 8-17": `"fry" is not a day`, "Mon 9:00-5:00": "two ways",
		"Mon 1-5pm": "two ways", "Mon 8:00-25:00": "not a time of day", "Mon 8:00": "neither days nor", "Mon 8-12, Tue": "missing", "": "missing",
	} {
		if _, err := ParseHours(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseHours(%q) = %v, want an error with %q", text, err, want)
		}
	}
}

func FuzzParseHours(f *testing.F) {
	f.Add("Tue, Thu 8am-12pm, 13:00-15:00; Sat 22:00-02:00")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseHoliday(text)
		list, _ := ParseHours(text)
		for _, h := range list {
			if h.Days == [7]bool{} || h.End < h.Start || h.End-h.Start > day {
				t.Errorf("ParseHours(%q) has %v", text, h)
			}
		}
	})
}

func TestMidnightAndBothClockChanges(t *testing.T) {
	for _, c := range []struct {
		zone, hours string
		within      Span
		want        []Span
	}{
		{"Europe/Berlin", "Sat 22:00-04:00", span("03-27 00:00", "03-29 00:00"), []Span{span("03-27 21:00", "03-28 02:00")}},
		{"Europe/Berlin", "Sat 22:00-04:00", span("10-30 00:00", "11-01 00:00"), []Span{span("10-30 20:00", "10-31 03:00")}},
		{"Europe/Berlin", "Fri, Mon 07:30-18:00", span("03-26 00:00", "03-30 00:00"), []Span{span("03-26 06:30", "03-26 17:00"), span("03-29 05:30", "03-29 16:00")}},
		// A time that is skipped or comes twice is given its widest meaning.
		{"Europe/Berlin", "Sun 02:15-02:45", span("03-28 00:00", "03-29 00:00"), []Span{span("03-28 00:15", "03-28 01:45")}},
		{"Europe/Berlin", "Sun 02:15-02:45", span("10-31 00:00", "11-01 00:00"), []Span{span("10-31 00:15", "10-31 01:45")}},
		{"Pacific/Auckland", "Mon 08:00-09:00", span("01-03 00:00", "01-04 00:00"), []Span{span("01-03 19:00", "01-03 20:00")}},
		{"America/New_York", "Sun 23:00-01:00", span("01-04 05:30", "01-05 00:00"), []Span{span("01-04 04:00", "01-04 06:00")}},
	} {
		if diff := cmp.Diff(c.want, Timetable{Zone: zone(c.zone), Hours: hours(c.hours)}.Lessons(nil, c.within)); diff != "" {
			t.Errorf("%s in %s: %s", c.hours, c.zone, diff)
		}
	}
}

func TestDecide(t *testing.T) {
	holiday, _ := ParseHoliday("2027-01-06 to 2027-01-07")
	covers := span("01-01 00:00", "02-01 00:00")
	rules := Timetable{Zone: time.UTC, Margin: 15 * time.Minute, ShortestGap: time.Hour}
	weekly := rules
	weekly.Hours, weekly.Holidays, weekly.Maintenance = hours("Mon-Fri 08:00-12:00, 13:00-18:00"), []Holiday{holiday}, hours("Sat 02:00-04:00")
	term := &Calendar{Lessons: []Span{span("01-06 10:00", "01-06 11:00")}, Last: at("01-06 11:00")}
	grid := func(since, until string, forced bool) Override { return Override{Grid, at(since), at(until), forced} }
	for name, c := range map[string]struct {
		schedule   *Schedule
		now, until string // no until: desktop
		override   Override
		doubt      bool
	}{
		"night":                             {schedule: weekly.Schedule(nil, covers), now: "01-04 18:00", until: "01-05 07:45"},
		"margin":                            {schedule: weekly.Schedule(nil, covers), now: "01-05 07:45"},
		"short gap":                         {schedule: weekly.Schedule(nil, covers), now: "01-05 12:10"},
		"holiday":                           {schedule: weekly.Schedule(nil, covers), now: "01-06 09:00", until: "01-08 07:45"},
		"lesson in a holiday":               {schedule: weekly.Schedule(term, covers), now: "01-06 10:30"},
		"before maintenance":                {schedule: weekly.Schedule(nil, covers), now: "01-08 20:00", until: "01-09 02:00"},
		"doubtful clock":                    {schedule: weekly.Schedule(nil, covers), now: "01-04 20:00", doubt: true},
		"beyond the schedule":               {schedule: weekly.Schedule(nil, covers), now: "02-06 20:00"},
		"past the calendar, with hours":     {schedule: weekly.Schedule(term, covers), now: "01-11 20:00", until: "01-12 07:45"},
		"past the calendar, without":        {schedule: rules.Schedule(term, covers), now: "01-11 20:00"},
		"a calendar that was never read":    {schedule: weekly.Schedule(&Calendar{}, covers), now: "01-11 20:00"},
		"override in a gap":                 {schedule: weekly.Schedule(nil, covers), now: "01-05 12:10", override: grid("01-05 12:05", "01-05 20:00", false), until: "01-05 12:45"},
		"the same in the next lesson":       {schedule: weekly.Schedule(nil, covers), now: "01-05 14:00", override: grid("01-05 12:05", "01-05 20:00", false)},
		"the same in the next day's gap":    {schedule: weekly.Schedule(nil, covers), now: "01-08 12:10", override: grid("01-05 12:05", "", false)},
		"forced":                            {schedule: weekly.Schedule(nil, covers), now: "01-05 14:00", override: grid("01-05 12:05", "01-05 15:00", true), until: "01-05 15:00"},
		"forced, running on into the night": {schedule: weekly.Schedule(nil, covers), now: "01-04 14:00", override: grid("01-04 12:05", "01-04 19:00", true), until: "01-05 07:45"},
		"desktop by hand":                   {schedule: weekly.Schedule(nil, covers), now: "01-04 20:00", override: Override{Mode: Desktop}},
		"no timetable":                      {now: "01-04 20:00"},
	} {
		plan := Decide(Situation{Now: at(c.now), ClockTrusted: !c.doubt, Schedule: c.schedule, Override: c.override})
		if (plan.Mode == Grid) != (c.until != "") || !plan.Until.Equal(at(c.until)) {
			t.Errorf("%s: the plan is %+v, want grid until %q", name, plan, c.until)
		}
	}
}
