// Package quantity reads and writes sizes and spans of time as people type
// them. A number without a unit is refused, because tools disagree on what it
// means.
package quantity

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Bytes is a size. Its units are powers of 1024, however they are spelt.
type Bytes int64

// The units of Bytes.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const (
	unitLetters = "KMGT"
	maxBytes    = 1 << 20 * TiB
)

// ParseBytes reads sizes such as 512M, 2 GB and 1.5GiB.
func ParseBytes(text string) (Bytes, error) {
	number := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text)), "B"), "I")
	if number != "" {
		power := strings.IndexByte(unitLetters, number[len(number)-1])
		value, err := strconv.ParseFloat(strings.TrimSpace(number[:len(number)-1]), 64)
		size := math.Ldexp(value, 10*(power+1))
		if power >= 0 && err == nil && size >= 1 && size <= float64(maxBytes) {
			return Bytes(size), nil
		}
	}
	return 0, fmt.Errorf("%.40q is not a size; write a number above zero and a unit, such as 512M or 1.5G", text)
}

func (b Bytes) String() string {
	value, unit := float64(b), "B"
	for _, letter := range unitLetters {
		if value >= 1024 {
			value, unit = value/1024, string(letter)+"iB"
		}
	}
	return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64) + " " + unit
}
