package bootserver

import (
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"nightgrid/internal/mac"
)

const proxyPort = 4011

// proxy adds a boot file to another server's address. It only ever offers: an
// ACK or a NAK would upset that server's lease.
func (s segment) proxy(network *Network, request *dhcpv4.DHCPv4) *dhcpv4.DHCPv4 {
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		if reply := newReply(network, request, dhcpv4.MessageTypeOffer); s.offerBootFile(network, request, reply) {
			reply.SetBroadcast() // a relay has no address to send it to
			return reply
		}
	case dhcpv4.MessageTypeRequest:
		if wanted := request.RequestedIPAddress(); isSet(wanted) {
			s.callers.machines.put(addressOf(wanted), mac.Address(request.ClientHWAddr))
		}
	}
	return nil
}

// confirm answers on port 4011, where firmware asks again once it has its
// address. Any program can send there, so it repeats an offer and admits nobody.
func (s segment) confirm(request *dhcpv4.DHCPv4, from *net.UDPAddr) (*dhcpv4.DHCPv4, *net.UDPAddr) {
	client, _ := s.callers.admitted.get(mac.Address(request.ClientHWAddr))
	if kind := request.MessageType(); !client.Proxied || kind != dhcpv4.MessageTypeRequest && kind != dhcpv4.MessageTypeInform {
		return nil, nil
	}
	network := s.networks[0]
	reply := newReply(network, request, dhcpv4.MessageTypeAck)
	addBootFile(reply, client, netip.AddrPortFrom(network.Address, s.Port))
	return reply, from
}
