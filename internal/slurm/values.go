package slurm

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/quantity"
)

const day = 24 * time.Hour

func parseCount(value string) (int, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(value), 10, 24)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%.40q is not a whole number from 1 to 16 million", value)
	}
	return int(n), nil
}

// parseLimit reads Slurm's six forms of a time limit, and rounds up to a minute. Zero is no limit.
func parseLimit(value string) (time.Duration, error) {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "unlimited", "infinite", "-1":
		return 0, nil
	}
	days, clock, hasDays := strings.Cut(value, "-")
	parts, units := strings.Split(value, ":"), []time.Duration{time.Minute, time.Second}
	if hasDays {
		parts, units = append([]string{days}, strings.Split(clock, ":")...), []time.Duration{day, time.Hour, time.Minute, time.Second}
	} else if len(parts) == 3 {
		units = []time.Duration{time.Hour, time.Minute, time.Second}
	}
	total, ok := sum(parts, units)
	if !ok {
		return 0, fmt.Errorf("%.40q is not a time of up to ten years; write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS", value)
	}
	return (total + time.Minute - 1).Truncate(time.Minute), nil
}

func sum(numbers []string, units []time.Duration) (total time.Duration, ok bool) {
	const longest = 3650 * day
	for i, number := range numbers {
		n, err := strconv.ParseUint(strings.TrimSpace(number), 10, 63)
		if err != nil || i >= len(units) || time.Duration(n) > (longest-total)/units[i] {
			return 0, false
		}
		total += time.Duration(n) * units[i]
	}
	return total, true
}

// wholeNode is --mem=0.
const wholeNode quantity.Bytes = -1

// parseMemory reads megabytes, or a size with a unit, and rounds up to a megabyte.
func parseMemory(value string) (quantity.Bytes, error) {
	if value = strings.TrimSpace(value); strings.HasPrefix(value, "0") && strings.Trim(value, "0KMGTBkmgtb") == "" {
		return wholeNode, nil
	} else if value != "" && strings.Trim(value, "0123456789") == "" {
		value += "M"
	}
	size, err := quantity.ParseBytes(value)
	return (size + quantity.MiB - 1) / quantity.MiB * quantity.MiB, err
}
