package system

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	pollEvery = 20 * time.Millisecond
	// A port that is still blocked loses the first requests, so ask again soon.
	firstTimeout = 250 * time.Millisecond
	tries        = 4
	renewRetry   = 10 * time.Second
	// cardPatience lets a USB card show. No later one will, so the machine restarts
	// and gets all the drivers.
	cardPatience = 15 * time.Second
)

// Network is the boot interface and its lease.
type Network struct {
	Waited time.Duration // for DHCP, with the link up

	log   *slog.Logger
	card  netlink.Link
	lease *nclient4.Lease
}

// Connect finds the card that the machine booted from, and gets it an address.
// It keeps trying until ctx ends.
func Connect(ctx context.Context, log *slog.Logger, mac net.HardwareAddr, drivers *Drivers) (*Network, error) {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		return nil, fmt.Errorf("bring up loopback: %w", err)
	}
	n := &Network{log: log}
	drivers.Probe()
	probing, cancel := context.WithTimeout(ctx, cardPatience)
	defer cancel()
	if !poll(probing, func() bool { drivers.Probe(); return n.find(mac) || adopt(mac) && n.find(mac) }) {
		return nil, fmt.Errorf("no driver found the network card %v; the boot kit may be too old for it", mac)
	}
	name := n.card.Attrs().Name
	if err := netlink.LinkSetUp(n.card); err != nil {
		return nil, fmt.Errorf("bring up %s: %w", name, err)
	}
	if !poll(ctx, func() bool { return n.find(mac) && n.card.Attrs().RawFlags&unix.IFF_LOWER_UP != 0 }) {
		return nil, fmt.Errorf("%s has no link; check its cable and switch", name)
	}
	// The DHCP client only polls for randomness. Without a generator in the CPU,
	// the kernel gathers it only for a caller that waits.
	_, err := unix.Getrandom(make([]byte, 1), 0)
	linked := time.Now()
	if !poll(ctx, func() bool { err = n.request(ctx); return err == nil }) {
		return nil, fmt.Errorf("no DHCP server answered on %s: %w", name, err)
	}
	n.Waited = time.Since(linked)
	return n, nil
}

// Card is the name of the boot interface.
func (n *Network) Card() string { return n.card.Attrs().Name }

// ArmWakeOnLAN undoes what most drivers do on loading, and reports whether the card can.
func (n *Network) ArmWakeOnLAN() bool {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return false
	}
	defer tool.Close()
	was, _ := tool.GetWakeOnLan(n.Card())
	_, err = tool.SetWakeOnLan(n.Card(), ethtool.WakeOnLan{Opts: was.Opts | ethtool.WAKE_MAGIC})
	return err == nil
}

// adopt gives a Pi's only card the address that its ROM used. The card stores
// none, so its driver makes one up unless the firmware has passed it on.
func adopt(mac net.HardwareAddr) bool {
	cards, _ := netlink.LinkList()
	return len(cards) == 2 && strings.HasPrefix(readText("/proc/device-tree/model"), "Raspberry Pi") && netlink.LinkSetHardwareAddr(cards[1], mac) == nil
}

func poll(ctx context.Context, done func() bool) bool {
	for !done() {
		if !pause(ctx, pollEvery) {
			return false
		}
	}
	return true
}

func pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}

func (n *Network) find(mac net.HardwareAddr) bool {
	cards, _ := netlink.LinkList()
	for _, card := range cards {
		if bytes.Equal(card.Attrs().HardwareAddr, mac) {
			n.card = card
			return true
		}
	}
	return false
}

// request renews the lease, or gets a new one if there is none to renew.
func (n *Network) request(ctx context.Context) error {
	client, err := nclient4.New(n.card.Attrs().Name, nclient4.WithTimeout(firstTimeout), nclient4.WithRetry(tries))
	if err != nil {
		return err
	}
	// Closing a packet socket waits for the kernel, and the boot need not.
	defer func() { go client.Close() }()
	var lease *nclient4.Lease
	if n.lease != nil {
		lease, err = client.Renew(ctx, n.lease)
	}
	if n.lease == nil || err != nil {
		if lease, err = client.Request(ctx); err != nil {
			return err
		}
	}
	return n.apply(lease)
}

func address(ack *dhcpv4.DHCPv4) *netlink.Addr {
	mask := ack.SubnetMask()
	if mask == nil {
		mask = ack.YourIPAddr.DefaultMask()
	}
	return &netlink.Addr{IPNet: &net.IPNet{IP: ack.YourIPAddr, Mask: mask}}
}

func (n *Network) apply(lease *nclient4.Lease) error {
	var err error
	changed := n.lease == nil || !n.lease.ACK.YourIPAddr.Equal(lease.ACK.YourIPAddr)
	if n.lease != nil && changed {
		err = netlink.AddrDel(n.card, address(n.lease.ACK))
	}
	err = errors.Join(err, netlink.AddrReplace(n.card, address(lease.ACK)))
	if routers := lease.ACK.Router(); len(routers) > 0 {
		err = errors.Join(err, netlink.RouteReplace(&netlink.Route{LinkIndex: n.card.Attrs().Index, Gw: routers[0]}))
	}
	if err != nil {
		return fmt.Errorf("take the address %v: %w", lease.ACK.YourIPAddr, err)
	}
	n.lease = lease
	if changed {
		n.log.Info("network is up", "card", n.card.Attrs().Name, "address", address(lease.ACK).IPNet)
	} else {
		n.log.Info("lease renewed")
	}
	return nil
}

// Renew keeps the lease until ctx ends. It returns an error if the lease runs
// out, since the address may then be another machine's.
func (n *Network) Renew(ctx context.Context) error {
	for {
		granted, length := n.lease.CreationTime, n.lease.ACK.IPAddressLeaseTime(time.Hour)
		for wait := n.lease.ACK.IPAddressRenewalTime(length / 2); ; wait = min(renewRetry, length/8) {
			if !pause(ctx, wait) {
				return nil
			}
			err := n.request(ctx)
			if err == nil {
				break
			}
			if time.Since(granted) > length {
				return fmt.Errorf("the DHCP lease ran out: %w", err)
			}
		}
	}
}
