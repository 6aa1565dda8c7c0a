package room

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/lazy"
)

// Hours are a time of day on some days of the week. They may end the next day.
type Hours struct {
	Days       [7]bool
	Start, End time.Duration // from midnight
}

const clockPattern = `(\d{1,2})(?:[:.h]?(\d\d)(?::(\d\d))?)?h? ?([ap])?(?:\.?m\.?)?`

var (
	oneClock   = lazy.Regexp(`^` + clockPattern + `$`)
	hoursToken = lazy.Regexp(`^(?:(\d[^-,;]*?) ?- ?(\d[\d:.h]*(?: ?[ap]\.?m\b\.?)?)|([a-z]+)\.?(?: ?- ?([a-z]+)\.?)?)[ ,;:/&]*`)
)

// tidy spells dashes and spaces in one way.
func tidy(text string) string {
	text = " " + strings.Join(strings.Fields(strings.ToLower(text)), " ")
	return strings.TrimSpace(strings.NewReplacer("–", "-", "—", "-", " to ", "-", " until ", "-", " and ", ",", " every day", " daily").Replace(text))
}

// ParseClock reads a time of day such as 07:30, 7.30, 0730, 24:00 or 6pm.
func ParseClock(text string) (time.Duration, error) {
	if parts := oneClock().FindStringSubmatch(tidy(text)); parts != nil {
		hour, _ := strconv.Atoi(parts[1])
		minute, _ := strconv.Atoi(parts[2])
		second, _ := strconv.Atoi(parts[3])
		if parts[4] != "" && hour <= 12 {
			hour = hour%12 + map[string]int{"p": 12}[parts[4]]
		}
		if clock := time.Duration(hour*3600+minute*60+second) * time.Second; minute < 60 && second < 60 && clock <= day {
			return clock, nil
		}
	}
	return 0, fmt.Errorf("%.20q is not a time of day", text)
}

// NewHours reads the two ends of a time of day.
func NewHours(days [7]bool, from, to string) (Hours, error) {
	start, startErr := ParseClock(from)
	end, err := ParseClock(to)
	if err = errors.Join(startErr, err); err != nil {
		return Hours{}, err
	}
	// 9:00-5:00 is more likely a school day than a night, and 1-5pm an afternoon.
	hasHalf := func(text string) bool { return strings.ContainsAny(tidy(text), "ap") }
	if hasHalf(from) != hasHalf(to) || end <= start && start <= 12*time.Hour && end != 0 && !hasHalf(to) {
		return Hours{}, fmt.Errorf("%s-%s can be read in two ways; use the 24-hour clock, or am and pm at both ends", from, to)
	}
	if end <= start {
		end += day
	}
	return Hours{days, start, end}, nil
}

// ParseDays reads a day such as Mon or Monday, or with last the days up to that.
func ParseDays(first, last string) (days [7]bool, err error) {
	if named, found := map[string][2]string{"daily": {"mon", "sun"}, "weekdays": {"mon", "fri"}, "weekend": {"sat", "sun"}, "weekends": {"sat", "sun"}}[first]; found && last == "" {
		first, last = named[0], named[1]
	}
	from, err := parseDay(first)
	to := from
	if last != "" && err == nil {
		to, err = parseDay(last)
	}
	for days[to] = true; from != to; from = (from + 1) % 7 {
		days[from] = true
	}
	return days, err
}

func parseDay(text string) (time.Weekday, error) {
	for weekday := range time.Saturday + 1 {
		if len(text) >= 2 && strings.HasPrefix(strings.ToLower(weekday.String())+"s", strings.ToLower(text)) {
			return weekday, nil
		}
	}
	return 0, fmt.Errorf("%.20q is not a day of the week", text)
}

// ParseHours reads lines such as "Mon-Fri 07:30-18:00" and "Tue, Thu 8am-12pm, 13:00-15:00; Sat 22:00-02:00".
func ParseHours(text string) ([]Hours, error) {
	list, err := parseHours(tidy(text))
	if err != nil {
		return nil, fmt.Errorf(`%.60q: %w; write it like "Mon-Fri 07:30-18:00"`, text, err)
	}
	return list, nil
}

func parseHours(rest string) (list []Hours, err error) {
	var days [7]bool
	timed := false
	for rest != "" {
		token := hoursToken().FindStringSubmatch(rest)
		switch {
		case token == nil:
			return nil, fmt.Errorf("%.20q is neither days nor a span of time", rest)
		case token[3] != "":
			more, err := ParseDays(token[3], token[4])
			if err != nil {
				return nil, err
			}
			for weekday := range days {
				days[weekday] = more[weekday] || days[weekday] && !timed
			}
		case days == [7]bool{}:
			return nil, errors.New("the days must come first")
		default:
			hours, err := NewHours(days, token[1], token[2])
			if err != nil {
				return nil, err
			}
			list = append(list, hours)
		}
		rest, timed = rest[len(token[0]):], token[3] == ""
	}
	if !timed {
		return nil, errors.New("the time of day is missing")
	}
	return list, nil
}

// Holiday is whole days, written as midnights in UTC.
type Holiday struct{ First, Last time.Time }

// ParseHoliday reads 2027-02-15, or 2027-02-15 to 2027-02-19.
func ParseHoliday(text string) (Holiday, error) {
	if parts := regexp.MustCompile(`^(\d{4}-\d\d?-\d\d?)(?: ?(?:-|\.\.|/) ?(\d{4}-\d\d?-\d\d?))?$`).FindStringSubmatch(tidy(text)); parts != nil {
		first, firstErr := time.Parse("2006-1-2", parts[1])
		last, err := time.Parse("2006-1-2", cmp.Or(parts[2], parts[1]))
		// A mistyped year must not free the room for a whole one.
		if firstErr == nil && err == nil && !last.Before(first) && last.Sub(first) < 180*day {
			return Holiday{first, last}, nil
		}
	}
	return Holiday{}, fmt.Errorf(`%.60q is not a day, or a span of up to 180 days; write it like "2027-02-15" or "2027-02-15 to 2027-02-19"`, text)
}

// Expand lists the times of weekly hours that overlap a span, but for those
// that start on a holiday.
func Expand(weekly []Hours, holidays []Holiday, zone *time.Location, within Span) (spans []Span) {
	for date := within.Start.UTC().Truncate(day).Add(-3 * day); len(weekly) > 0 && date.Before(within.End.Add(day)); date = date.Add(day) {
		if slices.ContainsFunc(holidays, func(h Holiday) bool { return !date.Before(h.First) && !date.After(h.Last) }) {
			continue
		}
		for _, hours := range weekly {
			if span := Between(date.Add(hours.Start), date.Add(hours.End), zone); hours.Days[date.Weekday()] && span.Overlaps(within) {
				spans = append(spans, span)
			}
		}
	}
	return spans
}
