package bootserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"nightgrid/internal/mac"
)

const (
	maxPacket = 1500
	// maxRequests bounds the requests that wait for the journal.
	maxRequests = 4096
)

// responder gives the reply to a request and where it goes, or nil for none.
type responder func(request *dhcpv4.DHCPv4, from *net.UDPAddr) (*dhcpv4.DHCPv4, *net.UDPAddr)

func (s *Server) startResponder(ctx context.Context, service, device string, port uint16, respond responder) error {
	conn, err := listen(ctx, service, device, netip.AddrPortFrom(netip.IPv4Unspecified(), port))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { conn.Close() })
	s.loops = append(s.loops, func() {
		slots := make(chan struct{}, maxRequests)
		for packet := make([]byte, maxPacket); ; {
			size, from, err := conn.ReadFromUDP(packet)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			request := parse(packet[:size])
			if request == nil {
				continue
			}
			slots <- struct{}{}
			s.serving.Go(func() {
				defer func() { <-slots }()
				if reply, to := respond(request, from); reply != nil {
					_, _ = conn.WriteToUDP(reply.ToBytes(), to) // the client asks again
				}
			})
		}
	})
	return nil
}

// parse gives nil for anything but a request by an Ethernet card.
func parse(packet []byte) *dhcpv4.DHCPv4 {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest ||
		len(request.ClientHWAddr) != len(mac.Address{}) || !mac.Address(request.ClientHWAddr).IsUnicast() {
		return nil
	}
	return request
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip.To4())
	return address
}

func isSet(ip net.IP) bool { return len(ip) > 0 && !ip.IsUnspecified() }

// segment is the networks that one interface reaches.
type segment struct {
	*Server
	networks []*Network
	inUse    func(address netip.Addr, asking mac.Address) bool
}

func (s segment) respond(request *dhcpv4.DHCPv4, from *net.UDPAddr) (*dhcpv4.DHCPv4, *net.UDPAddr) {
	// Only firmware, a relay or root can send from these ports. A job cannot.
	if from.Port != dhcpv4.ClientPort && from.Port != dhcpv4.ServerPort {
		return nil, nil
	}
	reply := s.answer(request, time.Now())
	switch {
	case reply == nil:
		return nil, nil
	case isSet(request.GatewayIPAddr):
		return reply, &net.UDPAddr{IP: request.GatewayIPAddr, Port: dhcpv4.ServerPort}
	case isSet(request.ClientIPAddr) && reply.MessageType() != dhcpv4.MessageTypeNak:
		return reply, &net.UDPAddr{IP: request.ClientIPAddr, Port: dhcpv4.ClientPort}
	}
	return reply, &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
}

// networkOf goes by the relay's address, or by that of a client that renews.
func (s segment) networkOf(request *dhcpv4.DHCPv4) *Network {
	relayed, clue := isSet(request.GatewayIPAddr), addressOf(request.ClientIPAddr)
	if relayed {
		clue = addressOf(request.GatewayIPAddr)
	}
	for _, fits := range []func(*Network) bool{
		func(n *Network) bool { return n.Subnet.Contains(clue) },
		func(n *Network) bool { return !n.Relayed() && (!relayed || n.IsProxy()) },
	} {
		if at := slices.IndexFunc(s.networks, fits); at >= 0 {
			return s.networks[at]
		}
	}
	return nil
}

func (s segment) answer(request *dhcpv4.DHCPv4, now time.Time) *dhcpv4.DHCPv4 {
	machine, network := mac.Address(request.ClientHWAddr), s.networkOf(request)
	chosen, stance := request.ServerIdentifier(), Deciding
	if s.Stance != nil {
		stance = s.Stance()
	}
	switch {
	case stance == Silent:
		return nil
	case network == nil:
		s.ignore(machine, fmt.Errorf("it came through the relay %v, whose subnet is in no [[network]]; add one", request.GatewayIPAddr))
		return nil
	case network.IsProxy():
		return s.proxy(network, request)
	case isSet(chosen) && addressOf(chosen) != network.Address:
		return nil
	case stance == Repeating:
		return s.repeat(network, request, now)
	}
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeRequest:
		return s.lease(network, request, now)
	case dhcpv4.MessageTypeInform:
		return withSettings(network, newReply(network, request, dhcpv4.MessageTypeAck))
	case dhcpv4.MessageTypeRelease:
		s.Leases.release(machine, addressOf(request.ClientIPAddr))
	case dhcpv4.MessageTypeDecline:
		s.Leases.decline(machine, addressOf(request.RequestedIPAddress()), now)
		s.ignore(machine, fmt.Errorf("it found its address %v in use by another machine", request.RequestedIPAddress()))
	}
	return nil
}

// repeat never refuses, as it may not know the latest.
func (s segment) repeat(network *Network, request *dhcpv4.DHCPv4, now time.Time) *dhcpv4.DHCPv4 {
	kind := request.MessageType()
	if kind != dhcpv4.MessageTypeDiscover && kind != dhcpv4.MessageTypeRequest || !s.Leases.keeps(mac.Address(request.ClientHWAddr), network) {
		return nil
	}
	if reply := s.lease(network, request, now); reply != nil && reply.MessageType() != dhcpv4.MessageTypeNak {
		return reply
	}
	return nil
}

func (s segment) lease(network *Network, request *dhcpv4.DHCPv4, now time.Time) *dhcpv4.DHCPv4 {
	machine, kind := mac.Address(request.ClientHWAddr), dhcpv4.MessageTypeOffer
	if request.MessageType() == dhcpv4.MessageTypeRequest {
		wanted := request.RequestedIPAddress()
		if !isSet(wanted) {
			wanted = request.ClientIPAddr
		}
		if kind = dhcpv4.MessageTypeAck; !s.Leases.holds(machine, addressOf(wanted), network) {
			if network.Shared && !isSet(request.ServerIdentifier()) {
				return nil // the lease may be the other server's
			}
			refusal := newReply(network, request, dhcpv4.MessageTypeNak)
			refusal.SetBroadcast() // or a relay sends it to the address that is refused
			return refusal
		}
	}
	address, err := s.Leases.address(machine, network, now, func(address netip.Addr) bool { return !network.Relayed() && s.inUse(address, machine) })
	if err != nil {
		s.ignore(machine, err)
		return nil
	}
	s.callers.machines.put(address, machine)
	reply := withSettings(network, newReply(network, request, kind))
	reply.YourIPAddr = address.AsSlice()
	reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(network.LeaseTime))
	s.offerBootFile(network, request, reply)
	return reply
}

func (s *Server) ignore(machine mac.Address, why error) {
	s.Policy.Observe(Event{Machine: machine, Stage: StageIgnored, Detail: why.Error()})
}

func newReply(network *Network, request *dhcpv4.DHCPv4, kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	// It fails only without randomness, for an id that the request's replaces.
	reply, _ := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(network.Address.AsSlice())),
		// PXE ROMs drop a reply that lacks their machine's id.
		dhcpv4.WithOptionCopied(request, dhcpv4.OptionClientMachineIdentifier))
	if kind == dhcpv4.MessageTypeAck {
		reply.ClientIPAddr = request.ClientIPAddr
	}
	return reply
}

func withSettings(network *Network, reply *dhcpv4.DHCPv4) *dhcpv4.DHCPv4 {
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(network.Subnet.Bits(), 32)))
	if network.Router.IsValid() {
		reply.UpdateOption(dhcpv4.OptRouter(network.Router.AsSlice()))
	} else if isSet(reply.GatewayIPAddr) {
		reply.UpdateOption(dhcpv4.OptRouter(reply.GatewayIPAddr))
	}
	var servers []net.IP
	for _, server := range network.DNS {
		servers = append(servers, server.AsSlice())
	}
	if len(servers) > 0 {
		reply.UpdateOption(dhcpv4.OptDNS(servers...))
	}
	return reply
}

// offerBootFile reports whether the machine gets one.
func (s *Server) offerBootFile(network *Network, request, reply *dhcpv4.DHCPv4) bool {
	if !wantsBootFile(request) {
		return false
	}
	s.downloads.abort(mac.Address(request.ClientHWAddr))
	client, err := identify(request)
	if client.Proxied, client.Relayed = network.IsProxy(), isSet(request.GatewayIPAddr); err == nil {
		err = s.Policy.Admit(client)
	}
	if err != nil {
		s.callers.admitted.put(client.Machine, Client{})
		s.ignore(client.Machine, err)
		return false
	}
	s.callers.admitted.put(client.Machine, client)
	addBootFile(reply, client, netip.AddrPortFrom(network.Address, s.Port))
	if reply.MessageType() == dhcpv4.MessageTypeOffer {
		detail := fmt.Sprintf("%s got %v", client.Firmware, reply.YourIPAddr)
		if client.Proxied {
			detail = fmt.Sprintf("%s got a boot file by proxy", client.Firmware)
		}
		s.Policy.Observe(Event{Machine: client.Machine, Stage: StageOffer, Detail: detail})
	}
	return true
}
