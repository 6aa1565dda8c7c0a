// Package floating lets one of several machines hold an address.
//
// The kernel takes the address away unless it is renewed, so a head that dies or hangs does not keep it.
package floating

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"github.com/vishvananda/netlink"
)

const (
	// lifetime is in seconds. Hold must be called several times within it.
	lifetime  = 2
	probeWait = 100 * time.Millisecond
)

// Address is a floating address, as this machine sees it.
type Address struct {
	netip.Addr
	card    netlink.Link
	address *netlink.Addr
	renewed time.Time
}

// Find picks the interface that has another address in the same subnet.
func Find(address netip.Addr) (*Address, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	for _, own := range all {
		if own.Contains(address.AsSlice()) && !own.IP.Equal(address.AsSlice()) {
			a := &Address{Addr: address, address: &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: own.Mask}, ValidLft: lifetime, PreferedLft: lifetime}}
			a.card, err = netlink.LinkByIndex(own.LinkIndex)
			return a, err
		}
	}
	return nil, errors.Join(err, fmt.Errorf("this machine has no other address in the subnet of %v; choose a free one on the heads' own network", address))
}

// Hold takes or keeps the address. It takes none that another machine answers to.
func (a *Address) Hold() error {
	if time.Since(a.renewed) < lifetime*time.Second {
		return a.renew()
	}
	card, err := net.InterfaceByIndex(a.card.Attrs().Index)
	if err != nil {
		return err
	}
	client, err := arp.Dial(card)
	if err != nil {
		return err
	}
	defer client.Close()
	_ = client.SetReadDeadline(time.Now().Add(probeWait))
	if holder, err := client.Resolve(a.Addr); err == nil {
		return fmt.Errorf("the machine %v has %v; if that is no head, choose another address", holder, a.Addr)
	}
	// Neighbours would otherwise go on sending to the last holder.
	everyone := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	announcement, err := arp.NewPacket(arp.OperationRequest, card.HardwareAddr, a.Addr, make(net.HardwareAddr, len(everyone)), a.Addr)
	if err = errors.Join(err, a.renew()); err != nil {
		return err
	}
	return client.WriteTo(announcement, everyone)
}

func (a *Address) renew() error {
	a.renewed = time.Now()
	return netlink.AddrReplace(a.card, a.address)
}

// Release gives the address up, if it is held.
func (a *Address) Release() {
	if !a.renewed.IsZero() {
		a.renewed = time.Time{}
		_ = netlink.AddrDel(a.card, a.address) // or else it has run out
	}
}
