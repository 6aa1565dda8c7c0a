package quantity

import (
	"fmt"
	"strings"
)

// ParseRate reads bytes a second, such as 20M or 20 MB/s. It refuses 1Gb, which
// to a network's owner is bits.
func ParseRate(text string) (Bytes, error) {
	size := strings.TrimSuffix(strings.TrimSpace(text), "/s")
	rate, err := ParseBytes(size)
	if bits := strings.HasSuffix(size, "b") && size != strings.ToLower(size); err != nil || bits {
		return 0, fmt.Errorf("%.40q is not bytes a second; write it like 20M/s, or 112M/s for a gigabit", text)
	}
	return rate, nil
}
