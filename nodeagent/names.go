package nodeagent

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

const (
	stubAddress = "127.0.0.53"
	maxQueries  = 64
	maxDNSSize  = 4096
)

// serveNames answers jobs' DNS queries through the head, so that they resolve
// what the head does, on a network that reaches no name server too.
func (n *node) serveNames(ctx context.Context) error {
	conn, err := new(net.ListenConfig).ListenPacket(ctx, "udp4", stubAddress+":53")
	if err != nil {
		return fmt.Errorf("serve DNS to jobs: %w", err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	go func() {
		slots := make(chan struct{}, maxQueries)
		for {
			query := make([]byte, maxDNSSize)
			size, from, err := conn.ReadFrom(query)
			if err != nil {
				return
			}
			slots <- struct{}{}
			go func() {
				defer func() { <-slots }()
				if reply, err := n.resolve(ctx, query[:size]); err == nil {
					_, _ = conn.WriteTo(reply, from) // the resolver asks again
				}
			}()
		}
	}()
	return nil
}

func (n *node) resolve(ctx context.Context, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, link.Patience)
	defer cancel()
	stream, err := n.uplink.open(ctx, link.Open{Purpose: link.Names})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(link.Patience))
	if err := wire.Send(stream, struct{}{}, query); err != nil {
		return nil, err
	}
	_, reply, err := wire.Receive[struct{}](stream)
	return reply, err
}

// etc gives the files of /etc that are the node's and not the image's.
func (n *node) etc(welcome link.Welcome) map[string]string {
	resolver := "nameserver " + stubAddress + "\noptions edns0\n" + welcome.Search
	if !n.booted() {
		own, _ := os.ReadFile("/etc/resolv.conf") // without one, jobs resolve as little as the machine
		resolver = string(own)
	}
	return map[string]string{"hostname": string(n.identity.name) + "\n", "hosts": welcome.Hosts, "resolv.conf": resolver}
}
