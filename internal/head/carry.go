package head

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/members"
	"nightgrid/internal/wire"
)

// nodeEnd is who is at the far end of a link. It has no Name before its enrolment.
type nodeEnd struct {
	Name    job.NodeName     `cbor:"1,keyasint,omitempty"`
	Key     link.Fingerprint `cbor:"2,keyasint,omitzero"`
	Address netip.Addr       `cbor:"3,keyasint"`
	Gateway job.HeadID       `cbor:"4,keyasint,omitempty"`
}

func endOf(conn *tls.Conn) nodeEnd {
	end := nodeEnd{Address: addressOf(conn.RemoteAddr()).Addr()}
	if certificates := conn.ConnectionState().PeerCertificates; len(certificates) > 0 {
		end.Name, end.Key = job.NodeName(certificates[0].Subject.CommonName), sha256.Sum256(certificates[0].RawSubjectPublicKeyInfo)
	}
	return end
}

// carry takes a node's link to the leader, and serves the chunks of the images that are here.
func (h *Head) carry(conn *tls.Conn, end nodeEnd) {
	current := h.reign()
	upstream, err := h.council.network.Dial(current.ctx, current.leader, members.Carried)
	if err != nil {
		return
	}
	defer upstream.Close()
	if end.Gateway = h.self(); wire.Send(upstream, end, nil) != nil {
		return
	}
	if end.Name == "" {
		splice(current.ctx, conn, upstream)
		return
	}
	below, belowErr := yamux.Server(conn, link.Multiplexing())
	above, err := yamux.Client(upstream, link.Multiplexing())
	if belowErr != nil || err != nil {
		return
	}
	h.tasks.Go(func() {
		select {
		case <-current.ctx.Done():
		case <-above.CloseChan():
			time.Sleep(100 * time.Millisecond) // for its last words
		case <-below.CloseChan():
			time.Sleep(100 * time.Millisecond)
		}
		_, _ = conn.SetDeadline(time.Unix(1, 0)), upstream.SetDeadline(time.Unix(1, 0))
		below.Close()
		above.Close()
	})
	for below.NumStreams() < maxStreams {
		stream, err := below.Accept()
		if err != nil {
			break
		}
		h.tasks.Go(func() { h.carryStream(current.ctx, stream, above) })
	}
	below.Close()
	<-above.CloseChan()
}

func (h *Head) carryStream(ctx context.Context, stream net.Conn, above *yamux.Session) {
	defer stream.Close()
	_ = stream.SetReadDeadline(time.Now().Add(link.Patience))
	open, _, err := wire.ReceiveAtMost[link.Open](stream, maxOpen)
	if err != nil || stream.SetReadDeadline(time.Time{}) != nil {
		return
	}
	onward, err := above.Open()
	if err != nil {
		return
	}
	defer onward.Close()
	if wire.Send(onward, open, nil) != nil {
		return
	}
	if open.Purpose != link.Chunks || !h.images.Has(open.Build) {
		splice(ctx, stream, onward)
		return
	}
	// The leader still says whether the node may.
	if answer, _, err := wire.Receive[link.Answer](onward); err == nil && wire.Send(stream, answer, nil) == nil && answer.Refusal == "" {
		h.serveChunks(&peer{}, stream, open.Build)
	}
}

func (h *Head) serveCarried(conn net.Conn) {
	if end, _, err := wire.ReceiveAtMost[nodeEnd](conn, maxOpen); err == nil && h.awaitLeader(h.ctx).term != 0 {
		link.Impatient(conn)
		h.serveLink(conn, end)
	}
}

func (h *Head) serveLink(conn net.Conn, end nodeEnd) {
	if end.Name == "" {
		_ = conn.SetDeadline(time.Now().Add(link.Patience))
		h.serveEnrolment(conn)
	} else {
		h.serveNode(conn, end)
	}
}
