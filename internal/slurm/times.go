package slurm

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/quantity"
)

// leaning says which day a bare time of day belongs to.
type leaning bool

const (
	today  leaning = false
	future leaning = true
)

// parseMoment reads the times that sbatch and sacct take, in the local zone.
func parseMoment(value string, now time.Time, lean leaning) (time.Time, error) {
	word := strings.ToUpper(strings.TrimSpace(value))
	onDay := func(days int, clock time.Time) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()+days, clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
	}
	if offset, relative := strings.CutPrefix(word, "NOW"); relative {
		if span, ok := parseOffset(offset); ok {
			return now.Add(span), nil
		}
	} else if days, named := map[string]int{"YESTERDAY": -1, "TODAY": 0, "TOMORROW": 1}[word]; named {
		return onDay(days, time.Time{}), nil
	}
	word = cmp.Or(map[string]string{"MIDNIGHT": "0:00", "NOON": "12:00", "FIKA": "15:00", "TEATIME": "16:00"}[word], word)
	for _, layout := range []string{"15:04", "15:04:05", "3:04PM", "3:04:05PM", "3PM"} {
		if clock, err := time.Parse(layout, strings.ReplaceAll(word, " ", "")); err == nil && lean == future && onDay(0, clock).Before(now) {
			return onDay(1, clock), nil
		} else if err == nil {
			return onDay(0, clock), nil
		}
	}
	for _, date := range []string{"2006-1-2", "1/2/06", "1/2/2006", "1.2.06", "010206", "1/2", "1.2", "0102"} {
		for _, clock := range []string{"", "T15", "T15:04", "T15:04:05", "-15:04", "-15:04:05", " 15:04", " 15:04:05"} {
			if moment, err := time.ParseInLocation(date+clock, word, now.Location()); err == nil && moment.Year() == 0 {
				return moment.AddDate(now.Year(), 0, 0), nil
			} else if err == nil {
				return moment, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time; write it like 18:00, 2027-01-31, 2027-01-31T18:00 or now-2hours", value)
}

func parseOffset(text string) (time.Duration, bool) {
	number := strings.TrimRight(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ ")
	if text == "" || number == "" || !strings.ContainsAny(number[:1], "+-") {
		return 0, text == ""
	}
	units := map[string]time.Duration{"SECONDS": time.Second, "MINUTES": time.Minute, "HOURS": time.Hour, "DAYS": day, "WEEKS": 7 * day}
	for name, unit := range units {
		if strings.HasPrefix(name, cmp.Or(strings.TrimSpace(text[len(number):]), "S")) {
			span, ok := sum([]string{number[1:]}, []time.Duration{unit})
			if number[0] == '-' {
				span = -span
			}
			return span, ok
		}
	}
	return 0, false
}

// always is before every job.
func always() time.Time { return time.Unix(1, 0) }

func moment(t time.Time, unknown string) string {
	if t.IsZero() {
		return unknown
	}
	return t.Local().Format("2006-01-02T15:04:05")
}

// clock writes seconds as scontrol and sacct do: 00:05:00 or 2-03:00:00.
func clock(seconds int64) string {
	text := fmt.Sprintf("%02d:%02d:%02d", seconds/3600%24, seconds/60%60, seconds%60)
	if days := seconds / 86400; days > 0 {
		return strconv.FormatInt(days, 10) + "-" + text
	}
	return text
}

// shortClock writes them as squeue does: 5:00, 1:03:00 or 2-03:00:00.
func shortClock(seconds int64) string {
	switch {
	case seconds == 0:
		return "0:00"
	case seconds < 3600:
		return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
	}
	return strings.TrimPrefix(clock(seconds), "0")
}

func limit(seconds int64, write func(int64) string) string {
	if seconds == 0 {
		return "UNLIMITED"
	}
	return write(seconds)
}

func mebibytes(size quantity.Bytes) int64 { return int64(size / quantity.MiB) }

// megabytes writes a size in the largest unit that divides it, as in 1500M and 2G.
func megabytes(size quantity.Bytes) string {
	number, units := mebibytes(size), "MGT"
	if number == 0 {
		return "0"
	}
	for number%1024 == 0 && len(units) > 1 {
		number, units = number/1024, units[1:]
	}
	return strconv.FormatInt(number, 10) + units[:1]
}
