package mount

import (
	"crypto/sha256"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// trail is the first chunks that were read of an added image, in order.
type trail struct {
	mu      sync.Mutex
	seen    map[job.Digest]struct{}
	digests []byte
	told    int
}

func (t *trail) note(digest job.Digest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, seen := t.seen[digest]; seen || len(t.seen) == files.MaxRecalled {
		return
	}
	if t.seen == nil {
		t.seen = map[job.Digest]struct{}{}
	}
	t.seen[digest], t.digests = struct{}{}, append(t.digests, digest[:]...)
}

// Recount tells the head what has been read, for the next node to fetch ahead.
func (a *Added) Recount() {
	t := &a.trail
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.digests) > t.told {
		t.told = len(t.digests)
		go a.client.call(files.Request{Op: files.Recount}, t.digests[:t.told])
	}
}

// prefetch takes a quarter of the cache at most, so that it does not push out its own start.
func (a *Added) prefetch() {
	const workers = 6
	_, recalled := a.client.call(files.Request{Op: files.Recall}, nil)
	count := min(len(recalled)/sha256.Size, int(a.client.cache.Size()/4/chunk.Size))
	var group errgroup.Group
	group.SetLimit(workers)
	for digest := range slices.Chunk(recalled[:count*sha256.Size], sha256.Size) {
		if a.client.ctx.Err() != nil {
			return
		}
		group.Go(func() error {
			return a.client.useChunk(files.Request{Op: files.ReadChunk, Digest: job.Digest(digest)}, func(chunk.Packed) error { return nil })
		})
	}
}
