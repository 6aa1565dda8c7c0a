package journal

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"nightgrid/internal/job"
)

// Network carries the log between members.
type Network struct {
	Listener net.Listener
	Dial     func(ctx context.Context, to job.HeadID) (net.Conn, error)
}

// streams gives Raft a member's id for its address, so that the true one may change.
type streams struct {
	net.Listener
	self job.HeadID
	dial func(context.Context, job.HeadID) (net.Conn, error)
}

func (s streams) Addr() net.Addr {
	_, address := serverOf(s.self)
	return &net.UnixAddr{Name: string(address)}
}

func (s streams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return s.dial(ctx, headOf(address))
}

func (n Network) transport(self job.HeadID) raft.Transport {
	if n.Dial == nil {
		_, address := serverOf(self)
		_, transport := raft.NewInmemTransport(address)
		return transport
	}
	const connections, patience = 3, 3 * time.Second // Raft stretches that for a snapshot
	return raft.NewNetworkTransport(streams{n.Listener, self, n.Dial}, connections, patience, io.Discard)
}
