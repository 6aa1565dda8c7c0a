package bootserver

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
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

func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }

// Network is one subnet to boot.
type Network struct {
	Interface string
	Range     Range
	Router    netip.Addr
	DNS       []netip.Addr
	LeaseTime time.Duration

	// Attach fills these in.
	Address netip.Addr // the head's
	Subnet  netip.Prefix
}

// Attach finds the head's address on the network.
func (n *Network) Attach() error {
	card, err := net.InterfaceByName(n.Interface)
	if err != nil {
		return fmt.Errorf("this machine has no interface %q; choose one of: %s", n.Interface, interfaceNames())
	}
	if !n.Range.IsSet() {
		return fmt.Errorf("booting machines on %s needs addresses for them; add --dhcp-range", n.Interface)
	}
	addresses, err := card.Addrs()
	if err != nil {
		return fmt.Errorf("read the addresses of %s: %w", n.Interface, err)
	}
	for _, address := range addresses {
		own, err := netip.ParsePrefix(address.String())
		if err == nil && own.Contains(n.Range.First) && own.Contains(n.Range.Last) {
			n.Address, n.Subnet = own.Addr(), own.Masked()
			return nil
		}
	}
	return fmt.Errorf("%s has no address in the subnet of the range %v; give it one with `ip address add`, or change the range", n.Interface, n.Range)
}

func interfaceNames() string {
	cards, _ := net.Interfaces()
	names := make([]string, len(cards))
	for i, card := range cards {
		names[i] = card.Name
	}
	return strings.Join(names, ", ")
}

// assignable leaves out what a careless range may include.
func (n *Network) assignable(address netip.Addr) bool {
	return n.Range.Contains(address) && address != n.Address && address != n.Router &&
		address != n.Subnet.Addr() && n.Subnet.Contains(address.Next())
}
