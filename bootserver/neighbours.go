package bootserver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"nightgrid/internal/mac"
)

// probeWait is many round trips on one switch.
const probeWait = 60 * time.Millisecond

// neighbours hears ARP on one interface. A ping would not do: Windows ignores it.
type neighbours struct {
	arp   *arp.Client
	heard recent[netip.Addr, sighting]
}

type sighting struct {
	machine mac.Address
	time    time.Time
}

func (s *Server) startNeighbours(device string) (*neighbours, error) {
	card, err := net.InterfaceByName(device)
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(card, packet.Raw, unix.ETH_P_ARP, nil)
	if err != nil {
		return nil, fmt.Errorf("listen for ARP on %s: %w; run it with sudo", device, err)
	}
	s.closers = append(s.closers, func() { conn.Close() })
	n := &neighbours{}
	if n.arp, err = arp.New(card, conn); err != nil {
		return nil, err
	}
	s.loops = append(s.loops, func() {
		for !s.closed.Load() {
			heard, _, err := n.arp.Read()
			if errors.Is(err, unix.ENETDOWN) {
				time.Sleep(probeWait)
			}
			if err == nil && len(heard.SenderHardwareAddr) == len(mac.Address{}) {
				n.heard.put(heard.SenderIP, sighting{mac.Address(heard.SenderHardwareAddr), time.Now()})
				// A proxy learns a Pi 3's address in no other way.
				s.callers.machines.put(heard.SenderIP, mac.Address(heard.SenderHardwareAddr))
			}
		}
	})
	return n, nil
}

// inUse reports whether another machine answers to the address.
func (n *neighbours) inUse(address netip.Addr, asking mac.Address) bool {
	asked := time.Now()
	_ = n.arp.Request(address) // then nobody answers, and the client can still decline
	time.Sleep(probeWait)
	seen, _ := n.heard.get(address)
	return seen.time.After(asked) && seen.machine != asking
}
