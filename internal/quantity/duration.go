package quantity

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	day         = 24 * time.Hour
	maxDuration = 3650 * day
)

// ParseDuration reads spans such as 90s, 1h30m, 2 days, 01:30:00 and
// 2-12:00:00. It refuses 1:30, which is hours to some and minutes to others.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if clock := strings.Split(rest, ":"); len(clock) == 3 {
		rest = strings.Replace(clock[0], "-", "d", 1) + "h" + clock[1] + "m" + clock[2] + "s"
	}
	total, ok := sumTerms(rest)
	if !ok || total < float64(time.Millisecond) || total > float64(maxDuration) {
		return 0, fmt.Errorf("%.40q is not a span of time above zero and up to ten years; write it like 90s, 30m, 2h, 3d or 01:30:00", text)
	}
	return time.Duration(total), nil
}

func sumTerms(text string) (total float64, ok bool) {
	isDigit := func(r rune) bool { return !unicode.IsLetter(r) }
	for text != "" {
		afterNumber := strings.TrimLeftFunc(text, isDigit)
		afterUnit := strings.TrimLeftFunc(afterNumber, unicode.IsLetter)
		value, err := strconv.ParseFloat(strings.TrimSuffix(text, afterNumber), 64)
		unit := timeUnit(strings.TrimSuffix(afterNumber, afterUnit))
		if err != nil || value < 0 || unit == 0 {
			return 0, false
		}
		total += value * float64(unit)
		text = afterUnit
	}
	return total, true
}

func timeUnit(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	}
	return 0
}
