package mount

import (
	"errors"
	"sync"
	"syscall"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
	"nightgrid/internal/swarm"
)

// maxWindow is how many chunks are fetched ahead of one reader.
const maxWindow = 16

// origin asks the head for the chunk of a ReadChunk.
func (c *Client) origin(request files.Request) swarm.Origin {
	return func(direct bool) (swarm.Offer, error) {
		request.Direct = direct
		reply, data := c.call(request, nil)
		offer := swarm.Offer{Data: data, Neighbour: reply.Neighbour, Digest: reply.Digest}
		if reply.Errno() != 0 {
			return offer, reply.Errno()
		}
		if request.Version == nil {
			if offer.Digest = request.Digest; offer.Neighbour == nil && offer.Data.Digest() != offer.Digest {
				return offer, chunk.ErrDamaged
			}
		}
		return offer, nil
	}
}

func (c *Client) useChunk(request files.Request, use func(chunk.Packed) error) error {
	return c.cache.Use(c.ctx, request.ChunkName(), c.origin(request), use)
}

// chunked is a file that is read through the node's cache.
type chunked struct {
	client *Client
	size   int64
	ahead  *readAhead
	// request gives the ReadChunk for an index, unless that is a hole.
	request func(index int64) (files.Request, bool)
}

func (f chunked) read(dest []byte, offset int64) ([]byte, error) {
	dest = dest[:max(0, min(int64(len(dest)), f.size-offset))]
	if len(dest) > 0 {
		f.readAhead((offset + int64(len(dest)) - 1) / chunk.Size)
	}
	for rest := dest; len(rest) > 0; {
		index, skip := offset/chunk.Size, int(offset%chunk.Size)
		part := rest[:min(len(rest), chunk.Size-skip)]
		if request, found := f.request(index); !found {
			clear(part)
		} else if err := f.client.useChunk(request, func(packed chunk.Packed) error {
			return unpackPart(part, packed, skip, int(min(chunk.Size, f.size-index*chunk.Size)))
		}); err != nil {
			return nil, err
		}
		rest, offset = rest[len(part):], offset+int64(len(part))
	}
	return dest, nil
}

func unpackPart(part []byte, packed chunk.Packed, skip, size int) error {
	plain, err := packed.Unpack(part)
	if err != nil || len(plain) != size {
		return chunk.ErrDamaged
	}
	if len(part) < size {
		copy(part, plain[skip:])
	}
	return nil
}

// readAhead tells a file that is read in order from one that is not. The
// kernel looks only one chunk ahead, which leaves the link half idle.
type readAhead struct {
	mu            sync.Mutex
	last, fetched int64
	streak        int64
}

func (f chunked) readAhead(index int64) {
	const jitter = 3 // the kernel's requests overtake one another
	a := f.ahead
	a.mu.Lock()
	defer a.mu.Unlock()
	switch step := index - a.last; {
	case step > jitter || step < -jitter:
		a.last, a.fetched, a.streak = index, index, 0
	case step > 0:
		a.last, a.fetched, a.streak = index, max(a.fetched, index), a.streak+1
	}
	for until := min(index+min(a.streak-1, maxWindow), chunk.Count(f.size)-1); a.fetched < until; a.fetched++ {
		if request, found := f.request(a.fetched + 1); found && !f.client.cache.Ahead(f.client.ctx, request.ChunkName(), f.client.origin(request)) {
			return
		}
	}
}

func toErrno(err error) syscall.Errno {
	if errno, ok := errors.AsType[syscall.Errno](err); ok || err == nil {
		return errno
	}
	return syscall.EIO
}
