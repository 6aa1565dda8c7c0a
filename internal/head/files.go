package head

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/swarm"
	"nightgrid/internal/wire"
)

// lockGrace is how long after a restart only those who held a lock can take one.
const lockGrace = 4 * time.Second

// join makes a node one of its room's lenders for as long as it is connected.
func (p *peer) join(room job.RoomName, hello link.Hello) {
	if hello.LendingPort == 0 {
		return
	}
	// Two gateways' rooms may have the same addresses.
	member := &swarm.Member{Room: room + " " + job.RoomName(p.gateway), Address: netip.AddrPortFrom(p.address, hello.LendingPort).String(), Key: p.key, Secret: hello.Secret}
	p.member.Store(member)
	context.AfterFunc(p.ctx, func() { member.Gone.Store(true) })
}

func (h *Head) refer(p *peer, request *files.Request) *chunk.Referral {
	member := p.member.Load()
	if request.Op != files.ReadChunk || request.Direct || member == nil {
		return nil
	}
	return h.tracker.Refer(member, request.ChunkName())
}

// relay joins a stream to a file helper, if one could be opened. Only the helper
// knows whether a job may read a file, so referrals go by way of it.
func (h *Head) relay(ctx context.Context, p *peer, helper net.Conn, err error) (func(net.Conn), error) {
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { helper.Close() })
	return func(stream net.Conn) {
		var forwarding sync.WaitGroup
		forwarding.Go(func() {
			defer helper.Close()
			for requests := bufio.NewReader(stream); ; {
				request, data, err := wire.ReceiveAtMost[files.Request](requests, 2*files.MaxData)
				if err != nil {
					return
				}
				h.metrics.fileRequests.Inc()
				if from := h.locksFrom.Load(); from != nil && request.Op == files.SetLock && !request.Reclaim {
					time.Sleep(time.Until(*from))
				}
				if request.Neighbour = h.refer(p, &request); wire.Send(helper, &request, data) != nil {
					return
				}
			}
		})
		_, _ = io.Copy(stream, helper)
		_ = stream.SetDeadline(time.Unix(1, 0))
		forwarding.Wait()
	}, nil
}

var errImageGone = errors.New("it was removed or replaced, and is no longer kept; submit the job again")

// serveChunks gives any chunk to a node that knows its digest, which it learns
// only from a job's manifest.
func (h *Head) serveChunks(p *peer, stream net.Conn, build job.Digest) {
	for requests := bufio.NewReader(stream); ; {
		request, data, err := wire.ReceiveAtMost[files.Request](requests, maxOpen+files.MaxRecalled*sha256.Size)
		if err != nil {
			return
		}
		var reply files.Reply
		switch request.Op {
		case files.Recount:
			data, err = nil, h.images.SetTrail(build, data)
		case files.Recall:
			data = h.images.Trail(build)
		default:
			// Otherwise the request could name a chunk of someone's file.
			request.Version, request.Direct = nil, request.Direct || !h.images.HasChunk(request.Digest)
			if reply.Neighbour = h.refer(p, &request); reply.Neighbour == nil {
				data, err = h.images.Chunk(request.Digest)
			}
		}
		if err != nil {
			reply.Failure = uint32(syscall.EIO)
		}
		if wire.Send(stream, &reply, data) != nil {
			return
		}
	}
}

// sharesFor picks the file server's exports that a job's paths lie in or above.
func (h *Head) sharesFor(spec *job.Spec) (shares []link.Share) {
	for _, share := range h.settings().Shares {
		if files.WithinAny(share.Path, spec.Exports) || files.AboveAny(share.Path, spec.Exports) {
			shares = append(shares, share)
		}
	}
	return shares
}

// hasChangedFiles is true of an attempt that could not simply begin again. What
// it does on a file server or another head is not known.
func (h *Head) hasChangedFiles(spec *job.Spec, attempt job.Attempt) bool {
	return len(h.sharesFor(spec)) > 0 || spec.Head != h.self() || h.files.Changed(spec.Owner.UID, attempt)
}
