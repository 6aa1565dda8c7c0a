// Package spelling guesses what a mistyped name was meant to be.
package spelling

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known name that typed most resembles, if any is close.
func Nearest(typed string, known []string) (nearest string, found bool) {
	const longest = 100
	typed = strings.ToLower(typed[:min(len(typed), longest)])
	least := max(2, len(typed)/3) + 1
	for _, name := range known {
		distance := levenshtein.ComputeDistance(typed, strings.ToLower(name))
		if len(name) > 2 && len(typed) > 2 && (strings.HasPrefix(typed, name) || strings.Contains(name, typed)) {
			distance = min(distance, 2)
		}
		if distance < least && distance < len(typed) {
			nearest, least, found = name, distance, true
		}
	}
	return nearest, found
}
