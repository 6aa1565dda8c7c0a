package mount

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"nightgrid/internal/files"
)

// heldLocks is the shortest list of requests that would take the attempt's
// locks again, for when the head has lost them with a stream.
type heldLocks struct {
	mu       sync.Mutex
	requests []files.Request
	guarding sync.Once
}

func sameHolder(a, b files.Request) bool {
	return a.Inode == b.Inode && a.Lock.Flock == b.Lock.Flock && a.Lock.Owner == b.Lock.Owner
}

func (h *heldLocks) holds(r files.Request) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.requests, func(held files.Request) bool { return sameHolder(held, r) })
}

func (h *heldLocks) record(r files.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = slices.DeleteFunc(h.requests, func(held files.Request) bool {
		return sameHolder(held, r) && r.Lock.Start <= held.Lock.Start && held.Lock.End <= r.Lock.End
	})
	cutsInto := func(held files.Request) bool {
		return sameHolder(held, r) && r.Lock.Start <= held.Lock.End && held.Lock.Start <= r.Lock.End
	}
	if r.Lock.Type != syscall.F_UNLCK || slices.ContainsFunc(h.requests, cutsInto) {
		h.requests = append(h.requests, r)
	}
}

func (h *heldLocks) release(handle files.Handle) (held bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := len(h.requests)
	h.requests = slices.DeleteFunc(h.requests, func(held files.Request) bool { return held.Handle == handle })
	return len(h.requests) < before
}

// reclaim fails if someone else now has one of the locks: the job would go on
// writing in the belief that it is alone.
func (h *heldLocks) reclaim(s *stream) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, request := range h.requests {
		request.Reclaim = true
		if reply, _, err := s.call(&request, nil); err == nil && reply.Errno() != 0 {
			return fmt.Errorf("its lock on %s was lost while the head was away", request.Path)
		}
	}
	return nil
}

// guardLocks finds a lost stream while the job computes, and so takes its locks again in time.
func (c *Client) guardLocks() {
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(briefly):
			c.exchange(files.Request{Op: files.Release}, nil)
		}
	}
}

func (n *node) lockRequest(op files.Op, f fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) (*Client, files.Request) {
	client, request := n.request(op, f)
	request.Lock = &files.Lock{Flock: flags&fuse.LK_FLOCK != 0, Owner: owner, Type: lk.Typ, Start: lk.Start, End: lk.End}
	return client, request
}

func (n *node) Getlk(_ context.Context, f fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32, out *fuse.FileLock) syscall.Errno {
	client, request := n.lockRequest(files.TestLock, f, owner, lk, flags)
	reply := client.ask(request)
	if reply.Lock != nil {
		*out = fuse.FileLock{Start: reply.Lock.Start, End: reply.Lock.End, Typ: reply.Lock.Type}
	}
	return reply.Errno()
}

func (n *node) Setlk(ctx context.Context, f fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) syscall.Errno {
	client, request := n.lockRequest(files.SetLock, f, owner, lk, flags)
	if lk.Typ == syscall.F_UNLCK && (!client.locks.holds(request) || client.reopening.Load() && lk.Start == 0 && lk.End == files.LockToEnd) {
		return 0
	}
	writes := n.writes.Load()
	reply := client.ask(request)
	if reply.Errno() != 0 {
		return reply.Errno()
	}
	request.Thread = thread(ctx)
	client.locks.record(request)
	client.locks.guarding.Do(func() { go client.guardLocks() })
	// As with NFS, taking a lock shows what its last holder wrote.
	if lk.Typ != syscall.F_UNLCK && !n.pagesHold(reply.Attr, writes) {
		_ = n.NotifyContent(0, 0) // fails only if nothing is cached
	}
	return 0
}

// Setlkw asks again and again: a request that waited on the head would hold up
// the stream, and with it the unlock by another of the job's processes.
func (n *node) Setlkw(ctx context.Context, f fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) syscall.Errno {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if errno := n.Setlk(ctx, f, owner, lk, flags); errno != syscall.EAGAIN {
			return errno
		}
		select {
		case <-ctx.Done():
			return syscall.EINTR
		case <-time.After(pause):
		}
	}
}

// unlockOnClose ends a process's fcntl locks when it closes the file. The
// kernel names the owner only in FLUSH, where package fs drops it.
type unlockOnClose struct{ fuse.RawFileSystem }

func (u unlockOnClose) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	all := fuse.FileLock{Typ: syscall.F_UNLCK, End: files.LockToEnd}
	return cmp.Or(u.RawFileSystem.Flush(cancel, in), u.SetLk(cancel, &fuse.LkIn{InHeader: in.InHeader, Fh: in.Fh, Owner: in.LockOwner, Lk: all}))
}
