package room

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"nightgrid/internal/job"
)

// Normal makes "Lab 1" and "lab-1" the same room.
func Normal(name job.RoomName) job.RoomName {
	return job.RoomName(strings.Join(strings.Fields(strings.ToLower(string(name))), "-"))
}

// ParseName gives a room's normal name.
func ParseName(text job.RoomName) (job.RoomName, error) {
	if name := string(Normal(text)); !regexp.MustCompile(`^[\pL\pN][\pL\pM\pN./_-]*$`).MatchString(name) || utf8.RuneCountInString(name) > 63 {
		return "", fmt.Errorf("%.70q cannot be a room's name; use up to 63 letters, digits, spaces and . / _ -", text)
	}
	return Normal(text), nil
}
