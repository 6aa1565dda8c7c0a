package calendar

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/room"
	"nightgrid/internal/samples"
)

func query(location, from, to string) Query {
	zone, _ := ParseZone("Europe/Berlin")
	within, _ := room.Days(from, to, zone, time.Time{})
	return Query{Zone: zone, Location: location, Within: within}
}

// lessons gives those of March and April 2027 in UTC, or the error.
func lessons(t *testing.T, text string) string {
	t.Helper()
	result, err := Read(t.Context(), text, query("Lab 1", "2027-03-01", "2027-05-01"))
	if err != nil {
		return err.Error()
	}
	var shown []string
	for _, lesson := range result.Lessons {
		shown = append(shown, lesson.Start.Format("01-02 15:04")+lesson.End.Format("-15:04"))
	}
	return strings.Join(shown, ", ")
}

func calendarOf(events ...string) string {
	text := "BEGIN:VCALENDAR\r\n" + outlookZone
	for _, event := range events {
		text += "BEGIN:VEVENT\r\nUID:a\r\n" + strings.ReplaceAll(event, "|", "\r\n") + "\r\nEND:VEVENT\r\n"
	}
	return text + "END:VCALENDAR\r\n"
}

const outlookZone = `BEGIN:VTIMEZONE
TZID:Customized Time Zone
BEGIN:STANDARD
DTSTART:16010101T020000
TZOFFSETTO:-0500
RRULE:FREQ=YEARLY;INTERVAL=1;BYDAY=1SU;BYMONTH=11
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:16010101T020000
TZOFFSETTO:-0400
RRULE:FREQ=YEARLY;INTERVAL=1;BYDAY=2SU;BYMONTH=3
END:DAYLIGHT
END:VTIMEZONE
`

// weekly is three Mondays, across the clock change.
const weekly = "LOCATION:Lab 1|DTSTART;TZID=W. Europe Standard Time:20270322T080000|DURATION:PT1H30M|RRULE:FREQ=WEEKLY;COUNT=3"

func TestICalendar(t *testing.T) {
	const second = "RECURRENCE-ID:20270329T060000Z|"
	const all = "03-22 07:00-08:30, 03-29 06:00-07:30, 04-05 06:00-07:30"
	for _, c := range []struct{ text, want string }{
		{calendarOf(weekly), all},
		{strings.ReplaceAll(strings.ToLower(calendarOf(strings.Replace(weekly, ";TZID=W. Europe Standard Time", "", 1))), "\r\n", " \r\n\r\n"), all},
		{calendarOf(weekly + "|DESCRIPTION:a line|that was never folded"), all},
		{calendarOf(strings.Replace(weekly, "COUNT=3", "UNTIL=20270405", 1)), all},
		{calendarOf(weekly + "|EXDATE;VALUE=DATE:20270329|RDATE;VALUE=PERIOD:20270401T100000Z/PT2H"), "03-22 07:00-08:30, 04-01 10:00-12:00, 04-05 06:00-07:30"},
		{calendarOf(second+"DTSTART:20270330T100000Z|DTEND:20270330T110000Z", weekly), "03-22 07:00-08:30, 03-30 10:00-11:00, 04-05 06:00-07:30"},
		{calendarOf(weekly, second+"STATUS:CANCELLED"), "03-22 07:00-08:30, 04-05 06:00-07:30"},
		{calendarOf(weekly, second+"LOCATION:Lab 12|DURATION:PT1H"), "03-22 07:00-08:30, 04-05 06:00-07:30"},
		{calendarOf(strings.Replace(weekly, "Lab 1", "Lab 2", 1), second+"LOCATION:LAB-01|DURATION:PT1H"), "03-29 06:00-07:00"},
		{calendarOf(weekly, "RECURRENCE-ID;RANGE=THISANDFUTURE:20270329T060000Z|DTSTART:20270329T090000Z|DURATION:PT1H"), "03-22 07:00-08:30, 03-29 09:00-10:00, 04-05 09:00-10:00"},
		{calendarOf(strings.NewReplacer("W. Europe Standard Time", "Customized Time Zone", "0322", "0308").Replace(weekly)), "03-08 13:00-14:30, 03-15 12:00-13:30, 03-22 12:00-13:30"},
		{calendarOf("LOCATION:Lab 1|DTSTART;VALUE=DATE:20270328"), "03-27 23:00-22:00"},
		{calendarOf("LOCATION:Lab 1|DTSTART:20270301T080000Z"), "03-01 08:00-09:00"},
	} {
		if got := lessons(t, c.text); got != c.want {
			t.Errorf("%s\ngives %s, want %s", c.text, got, c.want)
		}
	}
}

func TestCSV(t *testing.T) {
	const want = "03-02 07:00-08:30, 03-29 11:00-12:00"
	for _, text := range []string{
		"date,start,end,room\n2027-03-02,08:00,09:30,Lab 1\n2027-03-03,08:00,09:30,Lab 12\n2027-03-29,13:00,14:00,Lab 1\n",
		"Timetable 2027\r\n\r\nRoom;Date;Start time;End time\r\nlab 1;2.3.2027;8.00;9.30\r\n;;;\r\nLab1;29.03.27;13:00:00;14:00:00\r\n",
		"Start Date,Start Time,End Date,End Time,Location\n3/2/2027,8:00:00 AM,3/2/2027,9:30:00 AM,Lab 1\n3/29/2027,1:00 PM,3/29/2027,2:00 PM,Lab 1",
		"date\tfrom\tto\troom\r02/03/2027\t8:00\t9:30\tLab 1\rMon 29/03/2027\t13:00\t14:00\tLab 1",
		"start,end,room\n2 Mar 2027 08:00,2 Mar 2027 09:30,Lab 1\n2027-03-29T11:00:00Z,2027-03-29T14:00:00+02:00,Lab 1",
	} {
		if got := lessons(t, text); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
	if got := lessons(t, "day,start,end,room\nFriday,23:00,01:00,Lab 1"); !strings.HasPrefix(got, "03-05 22:00-00:00, 03-12 22:00-00:00") || strings.Count(got, ",") != 8 {
		t.Errorf("a weekly row gives %s", got)
	}
}

func TestWhatCannotBeReadFreesNothing(t *testing.T) {
	whole := calendarOf(weekly, weekly)
	for text, want := range map[string]string{
		"":                            "empty",
		"<html>Please sign in</html>": "not iCalendar",
		whole[:strings.LastIndex(whole, "BEGIN")]: "cut short",
		calendarOf(): "no lesson",
		calendarOf(strings.Replace(weekly, "20270322", "20271322", 1)):             "is not a time",
		calendarOf(strings.Replace(weekly, "WEEKLY", "SECONDLY", 1)):               "more often than daily",
		calendarOf(strings.Replace(weekly, "COUNT=3", "RSCALE=HEBREW", 1)):         "unreadable",
		"date,start,end,room\n03/04/2027,08:00,09:00,Lab 1":                        "line 2: \"03/04/2027\" may have the day or the month first",
		"date,start,end,room\n2027-03-04,11:00,1:00,Lab 1":                         "line 2: 11:00-1:00 can be read in two ways",
		"date,start,end,room\n2027-03-04,8:00,9:00,Lab 1\n,10:00,11:00,Lab 1":      "line 3: it has no date",
		"date,start,end,room\n2027-03-04,8:00,9:00,Lab 1\n2027-03-04,10:00,11:00,": "line 3: it has no room",
	} {
		if got := lessons(t, text); !strings.Contains(got, want) {
			t.Errorf("%.300q gives %s, want %q", text, got, want)
		}
	}
}

// Real exports are other people's work, and so are not in the repository.
func TestRealExports(t *testing.T) {
	dir := samples.Path(t, "calendars")
	encoded, err := os.ReadFile(filepath.Join(dir, "expected.json"))
	var cases []struct {
		File, Location, From, To string
		Lessons                  []room.Span
	}
	if err := errors.Join(err, json.Unmarshal(encoded, &cases)); err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		text, _ := Source(filepath.Join(dir, c.File)).Fetch(t.Context())
		result, err := Read(t.Context(), text, query(c.Location, c.From, c.To))
		if diff := cmp.Diff(c.Lessons, result.Lessons); err != nil || diff != "" {
			t.Errorf("%s: %v %s", c.File, err, diff)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(calendarOf(weekly+"|EXDATE:20270329T060000Z|RDATE:20270401T100000Z/PT2H", "RECURRENCE-ID;TZID=Customized Time Zone:20270329T020000"))
	f.Add("date,start,end\n29/03/2027,8:00,9:30\nMon,8:00,9:00")
	f.Fuzz(func(t *testing.T, text string) {
		q := query("", "2027-03-01", "2027-05-01")
		result, _ := Read(t.Context(), text, q)
		for i, lesson := range result.Lessons {
			if !lesson.Overlaps(q.Within) || lesson.End.Before(lesson.Start) || i > 0 && !lesson.Start.After(result.Lessons[i-1].End) {
				t.Errorf("lesson %d of %v is out of place", i, result.Lessons)
			}
		}
	})
}
