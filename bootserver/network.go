package bootserver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
)

// Network is one subnet to boot.
type Network struct {
	Interface string
	Range     Range // none: another server gives the addresses
	Router    netip.Addr
	DNS       []netip.Addr
	LeaseTime time.Duration
	Shared    bool // another server hands out addresses too, on purpose
	NAT       bool
	// Subnet must be given for one behind a relay. Attach finds any other.
	Subnet  netip.Prefix
	Address netip.Addr // the head's, as Attach finds it
}

// IsProxy is true on a network whose addresses are not ours to give.
func (n *Network) IsProxy() bool { return !n.Range.IsSet() }

// Relayed is true of a network that a router stands before.
func (n *Network) Relayed() bool { return !n.Subnet.Contains(n.Address) }

// Attach finds the head's address on the network. A bare interface with a range
// gets one, which detach takes away again.
func (n *Network) Attach() (detach func() error, err error) {
	card, err := netlink.LinkByName(n.Interface)
	if err != nil {
		return nil, fmt.Errorf("this machine has no interface %q; choose one of: %s", n.Interface, interfaceNames())
	}
	addresses, err := netlink.AddrList(card, netlink.FAMILY_V4)
	if err != nil {
		return nil, fmt.Errorf("read the addresses of %s: %w", n.Interface, err)
	}
	if n.Subnet.IsValid() && n.Range.IsSet() && !n.Range.within(n.Subnet) {
		return nil, fmt.Errorf("the range %v is not inside its subnet %v; change one of them", n.Range, n.Subnet)
	}
	detach = func() error { return nil }
	if len(addresses) == 0 && n.Range.IsSet() {
		own := n.ownAddress()
		if err := errors.Join(netlink.AddrAdd(card, own), netlink.LinkSetUp(card)); err != nil {
			return nil, fmt.Errorf("give %s the address %v: %w; run it with sudo", n.Interface, own, err)
		}
		addresses, detach = []netlink.Addr{*own}, func() error { return netlink.AddrDel(card, own) }
	}
	if err := n.choose(addresses); err != nil {
		return nil, err
	}
	if n.NAT && !n.Router.IsValid() {
		n.Router = n.Address
	}
	return detach, nil
}

func (n *Network) choose(addresses []netlink.Addr) error {
	for _, address := range addresses {
		own := netip.MustParsePrefix(address.IPNet.String())
		if n.Subnet.Contains(own.Addr()) || !n.Subnet.IsValid() && (n.IsProxy() || n.Range.within(own)) {
			n.Address, n.Subnet = own.Addr(), own.Masked()
			return nil
		}
	}
	switch {
	case len(addresses) == 0:
		return fmt.Errorf("%s has no address; connect it to the network, or add --dhcp-range if the network is yours alone", n.Interface)
	case !n.Subnet.IsValid():
		return fmt.Errorf("%s has no address in the subnet of the range %v; change the range, or if a relay serves it, name its subnet in the config", n.Interface, n.Range)
	}
	n.Address = addressOf(addresses[0].IP)
	return nil
}

// ownAddress is the first of the subnet, which is a /24 if the range fits one.
func (n *Network) ownAddress() *netlink.Addr {
	subnet := n.Subnet
	for bits := 24; !n.Range.within(subnet); bits-- {
		subnet = netip.PrefixFrom(n.Range.First, bits).Masked()
	}
	own := subnet.Addr().Next()
	if own == n.Router {
		own = own.Next()
	}
	return &netlink.Addr{IPNet: &net.IPNet{IP: own.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), 32)}}
}

func interfaceNames() string {
	cards, _ := net.Interfaces()
	names := make([]string, len(cards))
	for i, card := range cards {
		names[i] = card.Name
	}
	return strings.Join(names, ", ")
}

// usable leaves out what a careless range or inventory may include.
func (n *Network) usable(address netip.Addr) bool {
	return address != n.Address && address != n.Router && n.Subnet.Contains(address.Prev()) && n.Subnet.Contains(address.Next())
}

// CanGive reports whether a machine may have the address as its fixed one.
func (n *Network) CanGive(address netip.Addr) bool { return !n.IsProxy() && n.usable(address) }
