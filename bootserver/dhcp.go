package bootserver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"nightgrid/internal/mac"
)

const (
	maxPacket = 1500
	// maxRequests bounds the requests that wait for the journal.
	maxRequests = 4096
)

func (s *Server) startDHCP(ctx context.Context, network *Network) error {
	conn, err := listen(ctx, "DHCP", network.Interface, netip.AddrPortFrom(netip.IPv4Unspecified(), dhcpv4.ServerPort))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { conn.Close() })
	s.loops = append(s.loops, func() {
		slots := make(chan struct{}, maxRequests)
		for packet := make([]byte, maxPacket); ; {
			size, from, err := conn.ReadFrom(packet)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			// Only firmware or root can send from the client's port. A job cannot.
			if sender, ok := from.(*net.UDPAddr); !ok || sender.Port != dhcpv4.ClientPort {
				continue
			}
			request, err := dhcpv4.FromBytes(packet[:size])
			if err != nil {
				continue
			}
			slots <- struct{}{}
			s.serving.Go(func() {
				defer func() { <-slots }()
				if reply := s.answer(network, request, time.Now()); reply != nil {
					_, _ = conn.WriteTo(reply.ToBytes(), destination(request, reply)) // the client asks again
				}
			})
		}
	})
	return nil
}

func destination(request, reply *dhcpv4.DHCPv4) *net.UDPAddr {
	if isSet(request.ClientIPAddr) && reply.MessageType() != dhcpv4.MessageTypeNak {
		return &net.UDPAddr{IP: request.ClientIPAddr, Port: dhcpv4.ClientPort}
	}
	return &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
}

func isSet(ip net.IP) bool { return len(ip) > 0 && !ip.IsUnspecified() }

// answer returns the reply to a request, or nil for none.
func (s *Server) answer(network *Network, request *dhcpv4.DHCPv4, now time.Time) *dhcpv4.DHCPv4 {
	if request.OpCode != dhcpv4.OpcodeBootRequest || len(request.ClientHWAddr) != len(mac.Address{}) || isSet(request.GatewayIPAddr) {
		return nil
	}
	machine, kind := mac.Address(request.ClientHWAddr), request.MessageType()
	if chosen := request.ServerIdentifier(); !machine.IsUnicast() || isSet(chosen) && !chosen.Equal(network.Address.AsSlice()) {
		return nil
	}
	if kind != dhcpv4.MessageTypeDiscover && kind != dhcpv4.MessageTypeRequest {
		return nil
	}
	address, err := s.Leases.address(machine, network, now)
	if err != nil {
		s.ignore(machine, err)
		return nil
	}
	if kind == dhcpv4.MessageTypeDiscover {
		return s.grant(network, request, dhcpv4.MessageTypeOffer, address)
	}
	wanted := request.RequestedIPAddress()
	if !isSet(wanted) {
		wanted = request.ClientIPAddr
	}
	if !wanted.Equal(address.AsSlice()) {
		return newReply(network, request, dhcpv4.MessageTypeNak)
	}
	return s.grant(network, request, dhcpv4.MessageTypeAck, address)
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
	return reply
}

func (s *Server) grant(network *Network, request *dhcpv4.DHCPv4, kind dhcpv4.MessageType, address netip.Addr) *dhcpv4.DHCPv4 {
	reply := newReply(network, request, kind)
	reply.YourIPAddr = address.AsSlice()
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(network.Subnet.Bits(), 32)))
	reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(network.LeaseTime))
	if network.Router.IsValid() {
		reply.UpdateOption(dhcpv4.OptRouter(network.Router.AsSlice()))
	}
	var servers []net.IP
	for _, server := range network.DNS {
		servers = append(servers, server.AsSlice())
	}
	if len(servers) > 0 {
		reply.UpdateOption(dhcpv4.OptDNS(servers...))
	}
	if wantsBootFile(request) {
		s.offerBootFile(network, request, reply)
	}
	return reply
}

func (s *Server) offerBootFile(network *Network, request, reply *dhcpv4.DHCPv4) {
	client, err := identify(request)
	if err == nil {
		err = s.Policy.Admit(client)
	}
	if err != nil {
		s.ignore(client.Machine, err)
		return
	}
	// In the header, because shim and some ROMs ignore option 67.
	reply.ServerIPAddr = network.Address.AsSlice()
	reply.BootFileName = bootFile(client, netip.AddrPortFrom(network.Address, s.Port))
	if request.Options.Has(ipxeOptions) {
		// Or iPXE waits two seconds for a proxy's offer.
		const noProxyWait = 176
		reply.UpdateOption(dhcpv4.OptGeneric(ipxeOptions, []byte{noProxyWait, 1, 1}))
	}
	if reply.MessageType() == dhcpv4.MessageTypeAck {
		s.Policy.Observe(Event{Machine: client.Machine, Stage: StageOffer, Detail: string(client.Firmware) + " got " + reply.YourIPAddr.String()})
	}
}
