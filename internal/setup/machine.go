package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"nightgrid/bootserver"
)

// card is an interface that could lead to PCs.
type card struct {
	name    string
	address netip.Prefix // its first, if it has one
	up      bool
}

func listCards() (cards []card, err error) {
	links, err := netlink.LinkList()
	for _, link := range links {
		its := link.Attrs()
		if _, wired := os.Stat("/sys/class/net/" + its.Name + "/wireless"); its.EncapType != "ether" || its.MasterIndex != 0 || wired == nil {
			continue
		}
		c := card{name: its.Name, up: its.Flags&net.FlagUp != 0}
		if addresses, _ := netlink.AddrList(link, netlink.FAMILY_V4); len(addresses) > 0 {
			c.address = netip.MustParsePrefix(addresses[0].IPNet.String())
		}
		cards = append(cards, c)
	}
	if err == nil && len(cards) == 0 {
		err = errors.New("this machine has no wired interface, and PCs boot only by cable")
	}
	return cards, err
}

func describe(cards []card) string {
	var words []string
	for _, c := range cards {
		if c.address.IsValid() {
			words = append(words, fmt.Sprintf("%s (%v)", c.name, c.address))
		} else {
			words = append(words, c.name+" (no address)")
		}
	}
	return strings.Join(words, ", ")
}

func likeliest(cards []card) string {
	return cards[max(0, slices.IndexFunc(cards, func(c card) bool { return c.address.IsValid() }))].name
}

// survey gives the server that hands out addresses, if one does. The head looks again when it starts.
func (c card) survey(ctx context.Context, out io.Writer) (owner netip.Addr, err error) {
	if !c.up {
		return owner, nil
	}
	rivals, err := (&bootserver.Network{Interface: c.name, Address: c.address.Addr()}).Survey(ctx)
	if errors.Is(err, os.ErrPermission) {
		return owner, fmt.Errorf("%w; run it with sudo", err)
	}
	for _, rival := range rivals {
		if rival.GivesLeases {
			owner = rival.Address
		}
		if rival.Boots {
			fmt.Fprintf(out, "%v offers a boot file too. Ask its owner to leave that out for this room's PCs.\n", rival.Address)
		}
	}
	return owner, err
}

func (c card) checkProxy() error {
	if !c.address.IsValid() {
		return fmt.Errorf("%s has no address; give it one, or if the network is yours alone, name a range such as %s", c.name, c.someRange())
	}
	return nil
}

func (c card) checkRange(r bootserver.Range) error {
	if r.IsSet() && c.address.IsValid() && (!c.address.Contains(r.First) || !c.address.Contains(r.Last)) {
		return fmt.Errorf("%v is not within %v, the subnet of %s; choose a range such as %s", r, c.address.Masked(), c.name, c.someRange())
	}
	return nil
}

// someRange is the upper half of the subnet, or of its first 256 addresses.
func (c card) someRange() string {
	if !c.address.IsValid() {
		return "192.168.50.100-192.168.50.200"
	}
	first, last := c.address.Masked().Addr().As4(), c.address.Masked().Addr().As4()
	size := 1 << min(8, 32-c.address.Bits())
	first[3], last[3] = first[3]+byte(size/2), last[3]+byte(size-2)
	return fmt.Sprintf("%v-%v", netip.AddrFrom4(first), netip.AddrFrom4(last))
}

// ownZone is empty for UTC, which is what a server has that nobody has asked.
func ownZone() string {
	target, _ := os.Readlink("/etc/localtime")
	if _, zone, _ := strings.Cut(target, "zoneinfo/"); !strings.HasSuffix(zone, "UTC") {
		return zone
	}
	return ""
}
