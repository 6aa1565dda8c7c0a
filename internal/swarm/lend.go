package swarm

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

const (
	maxLoan      = 128 // bytes
	maxBorrowers = 256
	maxHeld      = 256 // one borrower's requests for chunks that are on their way
)

// Lend serves neighbours until ctx ends.
func (c *Cache) Lend(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { listener.Close() })
	secure := &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{c.certificate}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		ClientAuth: tls.RequireAnyClientCert, // a ticket names the key that it is good for
	}
	for limited := netutil.LimitListener(listener, maxBorrowers); ; {
		switch conn, err := limited.Accept(); {
		case err == nil:
			go c.serve(ctx, newBorrower(conn, secure))
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(100 * time.Millisecond) // out of descriptors
		}
	}
}

func (c *Cache) serve(ctx context.Context, conn *borrower) {
	defer conn.NetConn().Close()
	defer context.AfterFunc(ctx, func() { conn.NetConn().Close() })()
	if conn.SetDeadline(time.Now().Add(link.Patience)) != nil || conn.HandshakeContext(ctx) != nil {
		return
	}
	key := sha256.Sum256(conn.ConnectionState().PeerCertificates[0].RawSubjectPublicKeyInfo)
	var held atomic.Int32
	for requests := bufio.NewReaderSize(conn, 1024); ; {
		request, _, err := wire.ReceiveAtMost[loan](requests, maxLoan)
		if want := c.Secret.ticket(request.Name, key); err != nil || !hmac.Equal(request.Ticket[:], want[:]) {
			return
		}
		_ = conn.SetDeadline(time.Now().Add(2 * idleAfter))
		coming := c.coming(request.Name)
		if coming == nil || held.Load() >= maxHeld {
			c.answer(conn, request)
			continue
		}
		held.Add(1)
		go func() {
			defer held.Add(-1)
			select {
			case <-coming:
			case <-time.After(lendPatience):
			}
			c.answer(conn, request)
		}()
	}
}

func (c *Cache) coming(name job.Digest) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fetching[name]
}

// answer leaves a broken connection for its reader to notice.
func (c *Cache) answer(conn net.Conn, request loan) {
	if found, _ := c.lend(request.Name, func(data chunk.Packed) error { return wire.Send(conn, request, data) }); !found {
		_ = wire.Send(conn, request, nil)
	}
}
