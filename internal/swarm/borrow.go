package swarm

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

const (
	dialPatience = 3 * time.Second
	// lendPatience is how long a node holds a request for a chunk that it is
	// still fetching. It answers before the borrower gives it up for dead.
	lendPatience   = 3 * time.Second
	borrowPatience = 2 * lendPatience
	// shunFor spares jobs the wait where a switch keeps its ports apart.
	shunFor   = 5 * time.Minute
	idleAfter = time.Minute
)

// loan asks a neighbour for a chunk. It comes back as the answer, in any order,
// with the chunk beside it or with nothing.
type loan struct {
	_      struct{} `cbor:",toarray"`
	Name   job.Digest
	Ticket chunk.Ticket
}

type neighbours struct {
	mu    sync.Mutex
	byKey map[link.Fingerprint]*neighbour
}

// neighbour is one connection. It stays listed after a failure, which shuns it.
type neighbour struct {
	dialled chan struct{}
	conn    net.Conn
	ctx     context.Context //nolint:containedctx // the connection's lifetime
	fail    context.CancelCauseFunc
	idle    *time.Timer

	mu      sync.Mutex
	waiting map[job.Digest]chan delivery
}

// delivery is a chunk in a buffer that goes back to the cache's pool.
type delivery struct {
	data   chunk.Packed
	buffer *buffer
}

var errIdle = errors.New("idle")

// borrow gives no data if the neighbour does not deliver the very chunk.
func (c *Cache) borrow(ctx context.Context, name job.Digest, offer Offer) (none delivery) {
	n, answer := c.neighbour(offer.Neighbour), make(chan delivery, 1)
	select {
	case <-n.dialled:
	case <-ctx.Done():
		return none
	}
	if n.ctx.Err() != nil {
		return none
	}
	n.idle.Reset(idleAfter)
	n.mu.Lock()
	n.waiting[name] = answer
	n.mu.Unlock()
	late := time.AfterFunc(borrowPatience, func() { n.fail(os.ErrDeadlineExceeded) })
	defer late.Stop()
	if err := wire.Send(n.conn, loan{Name: name, Ticket: offer.Neighbour.Ticket}, nil); err != nil {
		n.fail(err)
	}
	select {
	case got := <-answer:
		if len(got.data) > 0 && got.data.Digest() == offer.Digest {
			return got
		} else if len(got.data) > 0 {
			n.fail(chunk.ErrDamaged)
		}
	case <-n.ctx.Done():
	case <-ctx.Done():
	}
	return none
}

func (c *Cache) neighbour(referral *chunk.Referral) *neighbour {
	all := &c.neighbours
	all.mu.Lock()
	defer all.mu.Unlock()
	if n := all.byKey[referral.Key]; n != nil {
		return n
	}
	if all.byKey == nil {
		all.byKey = map[link.Fingerprint]*neighbour{}
	}
	n := &neighbour{dialled: make(chan struct{}), waiting: map[job.Digest]chan delivery{}}
	n.ctx, n.fail = context.WithCancelCause(context.Background())
	n.idle = time.AfterFunc(idleAfter, func() { n.fail(errIdle) })
	all.byKey[referral.Key] = n
	go func() {
		shun := time.Duration(0)
		if err := c.converse(n, referral); !errors.Is(err, errIdle) {
			c.log.Warn("a neighbour failed, and the head stands in", "neighbour", referral.Address, "error", err)
			shun = shunFor
		}
		time.AfterFunc(shun, func() {
			all.mu.Lock()
			defer all.mu.Unlock()
			delete(all.byKey, referral.Key)
		})
	}()
	return n
}

// converse hands out the neighbour's answers until the connection ends.
func (c *Cache) converse(n *neighbour, referral *chunk.Referral) (err error) {
	ctx, cancel := context.WithTimeout(n.ctx, dialPatience)
	defer cancel()
	if n.conn, err = link.DialKey(ctx, referral.Address, referral.Key, c.certificate); err != nil {
		n.fail(err)
	}
	if close(n.dialled); err != nil {
		return err
	}
	defer n.conn.Close()
	context.AfterFunc(n.ctx, func() { _ = n.conn.SetDeadline(time.Unix(1, 0)) })
	for answers := bufio.NewReaderSize(n.conn, 256); ; {
		_, _ = answers.Peek(1) // so that a quiet neighbour holds no buffer
		into, _ := c.buffers.Get().(*buffer)
		answer, data, err := wire.ReceiveInto[loan](answers, into[:])
		if err != nil {
			n.fail(err)
			return context.Cause(n.ctx)
		}
		n.mu.Lock()
		if waiter := n.waiting[answer.Name]; waiter != nil {
			waiter <- delivery{data, into}
			delete(n.waiting, answer.Name)
		}
		n.mu.Unlock()
	}
}
