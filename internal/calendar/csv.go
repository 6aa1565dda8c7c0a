package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/lazy"
	"nightgrid/internal/room"
	"nightgrid/internal/sheet"
)

// lessonRow has its start and end parted into a day and a time of day.
type lessonRow struct{ startDay, start, endDay, end, place string }

var dayAndClock = lazy.Regexp(`(?i)^(.*[^\s,])(?:T|[\s,]+)(\d{1,2}:\d\d.*)$`)

func splitDay(day, text string) (string, string) {
	if parts := dayAndClock().FindStringSubmatch(text); parts != nil {
		return parts[1], parts[2]
	}
	if parts := dayAndClock().FindStringSubmatch(day); parts != nil {
		day = parts[1] // a spreadsheet's date with its midnight
	}
	return day, text
}

func (r *reading) readCSV(text string) error {
	table, err := sheet.Read(text,
		sheet.Column{Names: strings.Fields("date startdate datum day weekday dayofweek")},
		sheet.Column{Names: strings.Fields("start starttime begin beginn from startsat"), Required: true},
		sheet.Column{Names: strings.Fields("enddate")},
		sheet.Column{Names: strings.Fields("end endtime ende finish until to endsat"), Required: true},
		sheet.Column{Names: strings.Fields("room location classroom lab raum")})
	if err != nil {
		return fmt.Errorf("it is not iCalendar, and %w", err)
	}
	rows, days := make([]lessonRow, len(table)), []string{}
	for i, row := range table {
		rows[i].startDay, rows[i].start = splitDay(row.Cells[0], row.Cells[1])
		rows[i].endDay, rows[i].end = splitDay(row.Cells[2], row.Cells[3])
		rows[i].place, days = row.Cells[4], append(days, rows[i].startDay, rows[i].endDay)
	}
	dates := newDateReader(days)
	for i, row := range rows {
		if r.Location != "" && row.place == "" {
			// As under a merged cell. It may well be this room's.
			return fmt.Errorf("line %d: it has no room; fill one into every row, under the heading room", table[i].Line)
		}
		if !r.isHere(row.place) {
			continue
		}
		if err := cmp.Or(r.spend(), r.addRow(row, dates)); err != nil {
			return fmt.Errorf("line %d: %w", table[i].Line, err)
		}
	}
	return nil
}

var withOffset = lazy.Regexp(`^(.*?\d)(?:\.0+)? ?(Z|[+-]\d\d:?\d\d)$`)

// splitZone takes a zone off a time that names its own.
func (r *reading) splitZone(clock string) (string, *time.Location) {
	if parts := withOffset().FindStringSubmatch(clock); parts != nil {
		if named, err := time.Parse("Z0700", strings.ReplaceAll(parts[2], ":", "")); err == nil {
			_, offset := named.Zone()
			return parts[1], time.FixedZone("", offset)
		}
	}
	return clock, r.Zone
}

func (r *reading) addRow(row lessonRow, dates dateReader) error {
	if row.startDay == "" {
		return errors.New("it has no date; fill one into every row, under the heading date")
	}
	if days, err := room.ParseDays(strings.ToLower(row.startDay), ""); err == nil {
		hours, err := room.NewHours(days, row.start, row.end)
		// Every week, so one more lies beyond the span.
		for _, lesson := range room.Expand([]room.Hours{hours}, nil, r.Zone, room.Span{Start: r.Within.Start, End: r.Within.End.AddDate(0, 0, 8)}) {
			r.add(lesson)
		}
		return err
	}
	first, firstErr := dates.parse(row.startDay)
	last, err := dates.parse(cmp.Or(row.endDay, row.startDay))
	if err = cmp.Or(firstErr, err); err != nil {
		return err
	}
	startText, startZone := r.splitZone(row.start)
	endText, endZone := r.splitZone(row.end)
	start, startErr := room.ParseClock(startText)
	end, err := room.ParseClock(endText)
	if err = cmp.Or(startErr, err); err != nil {
		return fmt.Errorf("%w; write it like 08:30", err)
	}
	if row.endDay == "" {
		hours, err := room.NewHours([7]bool{}, startText, endText)
		if end = hours.End; err != nil {
			return err
		}
	}
	var lesson room.Span
	lesson.Start, _ = room.Instants(first.Add(start), startZone)
	if _, lesson.End = room.Instants(last.Add(end), endZone); !lesson.End.After(lesson.Start) {
		return errors.New("it ends before it starts; check its times")
	}
	r.add(lesson)
	return nil
}

// dateReader knows whether a file's 03/04/2027 has the day or the month first.
type dateReader struct{ orders []string }

var (
	numericDate    = lazy.Regexp(`^\d\d?[/-]\d\d?[/-]\d+$`)
	leadingWeekday = lazy.Regexp(`(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+`)
)

func tidyDate(text string) string { return leadingWeekday().ReplaceAllString(text, "") }

func parseAs(text string, layouts ...string) (date time.Time, ok bool) {
	for _, layout := range layouts {
		for _, year := range []string{"2006", "06"} {
			if date, err := time.Parse(strings.Replace(layout, "Y", year, 1), text); err == nil {
				return date, true
			}
		}
	}
	return date, false
}

func newDateReader(days []string) dateReader {
	return dateReader{slices.DeleteFunc([]string{"2/1/Y", "1/2/Y"}, func(order string) bool {
		return slices.ContainsFunc(days, func(text string) bool {
			if text = tidyDate(text); !numericDate().MatchString(text) {
				return false
			}
			_, fits := parseAs(strings.ReplaceAll(text, "-", "/"), order)
			return !fits
		})
	})}
}

func (d dateReader) parse(text string) (time.Time, error) {
	layouts, plain := []string{"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2.1.Y", "2 Jan Y", "2 January Y", "2-Jan-Y", "Jan 2, Y", "January 2, Y", "Jan 2 Y"}, tidyDate(text)
	if numericDate().MatchString(plain) {
		if layouts, plain = d.orders, strings.ReplaceAll(plain, "-", "/"); len(layouts) != 1 {
			return time.Time{}, fmt.Errorf("%.40q may have the day or the month first, and the other rows do not settle it; write dates like 2027-01-31", text)
		}
	}
	date, ok := parseAs(plain, layouts...)
	if !ok {
		return date, fmt.Errorf("%.40q is not a date; write it like 2027-01-31", text)
	}
	return date, nil
}
