// Package swarm lets a room fetch each chunk from the head once.
//
// A node asks the head for every chunk that it lacks. The head's Tracker refers
// it to a neighbour that has asked before, if there is one. So the head decides
// who may have what, and says what the digest is; neighbours are never trusted,
// and whatever they fail to deliver comes from the head after all.
package swarm

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// maxAhead bounds the chunks that are on their way before anyone needs them.
const maxAhead = 32

// Offer is the head's answer: the chunk, or who has it and how to know it.
type Offer struct {
	Data      chunk.Packed
	Neighbour *chunk.Referral
	Digest    job.Digest
}

// Origin asks the head for a chunk. With direct, the offer has the data.
type Origin func(direct bool) (Offer, error)

// Cache is a node's chunks. A chunk's name is its digest, or for a file of the
// head's, that of the file's version and the chunk's place in it.
type Cache struct {
	// Secret is what the head signs referrals to this node with.
	Secret Secret

	log         *slog.Logger
	certificate tls.Certificate
	arena       *arena
	buffers     sync.Pool
	ahead       chan struct{}
	neighbours  neighbours

	mu       sync.Mutex
	fetching map[job.Digest]chan struct{}
}

// NewCache uses up to size of the memory that nothing else wants.
func NewCache(size quantity.Bytes, certificate tls.Certificate, log *slog.Logger) (*Cache, error) {
	arena, err := newArena(int64(size))
	if err != nil {
		return nil, fmt.Errorf("make the cache: %w", err)
	}
	c := &Cache{log: log, certificate: certificate, arena: arena, ahead: make(chan struct{}, maxAhead), fetching: map[job.Digest]chan struct{}{}}
	c.buffers.New = func() any { return new(buffer) }
	rand.Read(c.Secret[:])
	return c, nil
}

type buffer [chunk.MaxPacked + maxLoan]byte

// Size is the most that the cache holds.
func (c *Cache) Size() quantity.Bytes { return quantity.Bytes(len(c.arena.memory)) }

// Has reports whether a chunk is cached just now.
func (c *Cache) Has(name job.Digest) bool {
	_, found := c.arena.get(name, nil)
	return found
}

// Put caches a chunk that came from the head.
func (c *Cache) Put(name job.Digest, data chunk.Packed) {
	if len(data) <= chunk.MaxPacked {
		c.arena.put(name, data)
	}
}

func (c *Cache) lend(name job.Digest, use func(chunk.Packed) error) (found bool, err error) {
	lent, _ := c.buffers.Get().(*buffer)
	defer c.buffers.Put(lent)
	if data, found := c.arena.get(name, lent[:]); found {
		return true, use(data)
	}
	return false, nil
}

// Use lends a chunk to use, and fetches it first if need be.
func (c *Cache) Use(ctx context.Context, name job.Digest, origin Origin, use func(chunk.Packed) error) error {
	for {
		if found, err := c.lend(name, use); found {
			return err
		}
		switch done, ours := c.claim(name); {
		case ours:
			return c.fetch(ctx, name, origin, use)
		case done != nil:
			// If that fetch fails, perhaps because its job was killed, this one tries.
			select {
			case <-done:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// Ahead starts to fetch a chunk, and reports false if too many are on their way.
func (c *Cache) Ahead(ctx context.Context, name job.Digest, origin Origin) bool {
	select {
	case c.ahead <- struct{}{}:
	default:
		return false
	}
	if _, ours := c.claim(name); !ours {
		<-c.ahead
		return true
	}
	go func() {
		_ = c.fetch(ctx, name, origin, func(chunk.Packed) error { return nil }) // whoever needs it will try again
		<-c.ahead
	}()
	return true
}

// claim makes the caller the one who fetches a chunk, unless it is here or on its way.
func (c *Cache) claim(name job.Digest) (done <-chan struct{}, ours bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if done := c.fetching[name]; done != nil || c.Has(name) {
		return done, false
	}
	c.fetching[name] = make(chan struct{})
	return nil, true
}

func (c *Cache) fetch(ctx context.Context, name job.Digest, origin Origin, use func(chunk.Packed) error) error {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		close(c.fetching[name])
		delete(c.fetching, name)
	}()
	offer, err := origin(false)
	if err == nil && offer.Neighbour != nil {
		if got := c.borrow(ctx, name, offer); got.data != nil {
			defer c.buffers.Put(got.buffer)
			offer.Data = got.data
		} else {
			offer, err = origin(true)
		}
	}
	if err != nil {
		return err
	}
	c.Put(name, offer.Data)
	return use(offer.Data)
}
