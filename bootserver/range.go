package bootserver

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// MaxRange bounds the addresses of one range.
const MaxRange = 1 << 16

// Range is the addresses from First to Last. The zero value is none.
type Range struct{ First, Last netip.Addr }

// ParseRange reads 10.0.0.100-10.0.0.200, or 10.0.0.100-200 for short.
func ParseRange(text string) (Range, error) {
	fail := func(why string) (Range, error) {
		return Range{}, fmt.Errorf("the range %.60q %s; write it like 192.168.50.100-192.168.50.200", text, why)
	}
	ends := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("-–, ", r) })
	if len(ends) != 2 {
		return fail("needs a first and a last address")
	}
	if _, err := strconv.Atoi(ends[1]); err == nil {
		ends[1] = ends[0][:strings.LastIndex(ends[0], ".")+1] + ends[1]
	}
	first, _ := netip.ParseAddr(ends[0])
	last, _ := netip.ParseAddr(ends[1])
	r := Range{first, last}
	switch {
	case !first.Is4() || !last.Is4():
		return fail("is not two IPv4 addresses")
	case last.Less(first):
		return fail("runs backwards")
	case r.size() > MaxRange:
		return fail(fmt.Sprintf("has more than %d addresses", MaxRange))
	}
	return r, nil
}

func number(address netip.Addr) (n int) {
	for _, octet := range address.As4() {
		n = n<<8 | int(octet)
	}
	return n
}

func (r Range) size() int { return number(r.Last) - number(r.First) + 1 }

// IsSet is false for the zero value.
func (r Range) IsSet() bool { return r.First.IsValid() }

// Contains reports whether address is in the range.
func (r Range) Contains(address netip.Addr) bool {
	return r.IsSet() && !address.Less(r.First) && !r.Last.Less(address)
}

func (r Range) within(subnet netip.Prefix) bool {
	return subnet.Contains(r.First) && subnet.Contains(r.Last)
}

func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }
