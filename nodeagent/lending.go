package nodeagent

import (
	"context"
	"net"
	"net/netip"
)

// lend opens the cache to neighbours on the address by which the head knows
// this node, and gives the port. It is zero if that fails, as jobs run without it.
func (n *node) lend(ctx context.Context, own net.Addr) uint16 {
	address, _ := netip.ParseAddrPort(own.String())
	if n.lendingAt.Addr() == address.Addr() {
		return n.lendingAt.Port()
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address.Addr(), 0)))
	if err != nil {
		n.log.Warn("neighbours cannot share this node's cache", "error", err)
		return 0
	}
	n.lendingAt, _ = netip.ParseAddrPort(listener.Addr().String())
	go n.cache.Lend(ctx, listener)
	return n.lendingAt.Port()
}
