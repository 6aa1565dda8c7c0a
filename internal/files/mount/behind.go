package mount

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"nightgrid/internal/files"
)

// Enough to fill a gigabit link, and little enough for a node's reserve.
const (
	maxBatch   = 256 << 10
	maxFlying  = 4
	maxBatches = 64
	maxBehind  = 2 * maxFlying * maxBatch
)

// writeBehind holds the writes that a program has been told are done. They go
// to the head at once, and are joined only while they must wait. The kernel's
// own write-back cache would not do: it stops believing the head about sizes.
type writeBehind struct {
	mu      sync.Mutex
	changed sync.Cond
	batches []*batch // oldest first
	made    uint64
	bytes   int
	failure error
}

type batch struct {
	number  uint64
	request files.Request
	data    []byte
	through *handle
	flying  bool
}

func (b *batch) appends() bool { return b.request.Flags&syscall.O_APPEND != 0 }

func (b *batch) end() int64 { return b.request.Offset + int64(len(b.data)) }

// follows reports whether b must wait for an earlier batch. Those that fly
// together can land in any order after a lost connection.
func (b *batch) follows(earlier *batch) bool {
	return b.request.Inode == earlier.request.Inode &&
		(b.appends() || earlier.appends() || b.request.Offset < earlier.end() && earlier.request.Offset < b.end())
}

// write fails only if an earlier write to the handle has.
func (c *Client) write(through *handle, request files.Request, data []byte) syscall.Errno {
	c.changes.Add(1)
	w := &c.behind
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.bytes >= maxBehind || len(w.batches) >= maxBatches {
		w.changed.Wait()
	}
	if through.failure != 0 {
		return through.failure
	}
	if last := w.lastOf(request.Inode); last != nil && !last.flying && last.through == through &&
		len(last.data)+len(data) <= maxBatch && (last.appends() || last.end() == request.Offset) {
		last.data = append(last.data, data...)
	} else {
		w.made++
		w.batches = append(w.batches, &batch{number: w.made, request: request, data: slices.Clone(data), through: through})
	}
	w.bytes += len(data)
	c.launch()
	return 0
}

func (w *writeBehind) lastOf(inode files.Inode) *batch {
	for _, b := range slices.Backward(w.batches) {
		if b.request.Inode == inode {
			return b
		}
	}
	return nil
}

func (c *Client) launch() {
	batches := c.behind.batches
	for i, b := range batches[:min(len(batches), maxFlying)] {
		if b.flying {
			continue
		}
		if i > 0 && i == len(batches)-1 && len(b.data) <= maxBatch/2 || slices.ContainsFunc(batches[:i], b.follows) {
			return
		}
		b.flying = true
		go c.land(b)
	}
}

func (c *Client) land(b *batch) {
	reply, _ := c.exchange(b.request, b.data)
	w := &c.behind
	w.mu.Lock()
	defer w.mu.Unlock()
	if errno := reply.Errno(); errno != 0 {
		if b.through.failure = errno; w.failure == nil {
			w.failure = fmt.Errorf("a write to %s failed: %w", cmp.Or(b.request.Path, "a deleted file"), errno)
		}
	}
	// What follows a lost write would leave a gap that looks like data.
	w.batches = slices.DeleteFunc(w.batches, func(other *batch) bool { return other == b || !other.flying && other.through.failure != 0 })
	w.bytes = 0
	for _, other := range w.batches {
		w.bytes += len(other.data)
	}
	c.launch()
	w.changed.Broadcast()
}

// await returns when the writes so far have landed: those to one file, or with no inode all.
func (w *writeBehind) await(inode files.Inode) {
	w.mu.Lock()
	defer w.mu.Unlock()
	made := w.made
	for slices.ContainsFunc(w.batches, func(b *batch) bool { return b.number <= made && (inode == files.Inode{} || inode == b.request.Inode) }) {
		w.changed.Wait()
	}
}

// failed gives a handle's lost write, and the client's first.
func (w *writeBehind) failed(through *handle) (syscall.Errno, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return through.failure, w.failure
}
