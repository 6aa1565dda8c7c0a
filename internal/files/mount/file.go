package mount

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// handle is an open file. It stays with the attempt that opened it.
type handle struct {
	client  *Client
	id      files.Handle
	flags   uint32
	failure syscall.Errno // of a write that was behind; guarded by client.behind.mu
}

func (n *node) newHandle(flags uint32) *handle {
	client := n.mount.client.Load()
	return &handle{client: client, id: files.Handle(client.handles.Add(1)), flags: flags & files.OpenFlags}
}

// caching keeps appends out of the page cache, since only the head knows where
// they land.
func (h *handle) caching() uint32 {
	if h.flags&syscall.O_APPEND != 0 {
		return fuse.FOPEN_DIRECT_IO
	}
	return 0
}

// maxInline is the largest file whose content comes with its Open. Sending it
// takes no longer than asking a neighbour would.
const maxInline = 16 << 10

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	h, writes := n.newHandle(flags), n.writes.Load()
	r, retrying := n.mount.takeRetry(ctx)
	attr := r.attr
	if retrying && r.opened != nil && r.opened.flags == h.flags && attr.Inode == n.inode {
		h = r.opened
	} else {
		if retrying && r.opened != nil {
			r.opened.release()
		}
		reply := n.open(h)
		if reply.Errno() == syscall.ESTALE && h.flags == syscall.O_RDONLY { // even if retrying: that may be left from a walk which ended elsewhere
			n.mount.expectRetry(ctx)
		}
		if attr = reply.Attr; reply.Errno() != 0 {
			return nil, 0, reply.Errno()
		}
	}
	if n.pagesHold(attr, writes) {
		return h, h.caching() | fuse.FOPEN_KEEP_CACHE, 0
	}
	_ = n.NotifyContent(-1, 0) // drops the size too; fails only if nothing is cached
	return h, h.caching(), 0
}

func (n *node) open(h *handle) files.Reply {
	client, request := n.request(files.Open, h)
	request.Reclaim = client.reopening.Load()
	if known := n.knownVersion(); known != nil && known.Size > 0 && known.Size <= maxInline && !client.cache.Has(firstChunk(known)) {
		request.Size = maxInline
	}
	reply, content := client.call(request, nil)
	if len(content) > 0 {
		client.cache.Put(firstChunk(new(reply.Attr.Version())), content)
	}
	return reply
}

func firstChunk(version *files.Version) job.Digest {
	return (&files.Request{Version: version}).ChunkName()
}

// sighting is a file's attributes as the head gave them after a number of this mount's writes.
type sighting struct {
	*files.Attr
	writes uint64
}

// knownVersion is nil unless the file's chunks can be named.
func (n *node) knownVersion() *files.Version {
	if seen := n.seen.Load(); seen != nil && seen.Settled && seen.writes == n.writes.Load() {
		return new(seen.Version())
	}
	return nil
}

// pagesHold takes note of fresh attributes, and reports whether what the kernel
// has cached is still true. If not, the caller has it dropped.
func (n *node) pagesHold(now *files.Attr, writes uint64) bool {
	n.seen.Store(&sighting{now, writes})
	was := n.paged.Swap(now)
	return was != nil && was.Settled && was.Version() == now.Version()
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	h := n.newHandle(flags)
	reply := n.askIn(name, files.Request{Op: files.Open, Handle: h.id, Flags: h.flags | syscall.O_CREAT, Mode: mode})
	inode, errno := n.entry(ctx, reply, out)
	return inode, h, h.caching(), errno
}

func (n *node) Read(_ context.Context, f fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	client, request := n.request(files.ReadChunk, f)
	// At the end of a file that others append to, only the head knows.
	if version := n.knownVersion(); version != nil && uint64(offset) < version.Size {
		data, err := chunked{client: client, size: int64(version.Size), ahead: &n.ahead, request: func(index int64) (files.Request, bool) {
			piece := request
			piece.Version, piece.Offset = version, index*chunk.Size
			return piece, true
		}}.read(dest, offset)
		if !errors.Is(err, syscall.EAGAIN) {
			return readResult(data, toErrno(err))
		}
		n.seen.Store(nil)
	}
	request.Op, request.Offset, request.Size = files.Read, offset, uint32(len(dest))
	reply, data := client.call(request, nil)
	return readResult(data, reply.Errno())
}

// readResult has no data beside an error, or go-fuse would report the end of the file.
func readResult(data []byte, errno syscall.Errno) (fuse.ReadResult, syscall.Errno) {
	if errno != 0 {
		return nil, errno
	}
	return fuse.ReadResultData(data), 0
}

func (n *node) Write(_ context.Context, f fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	h, open := f.(*handle)
	if !open {
		return 0, syscall.EBADF
	}
	defer n.writes.Add(1)
	client, request := n.request(files.Write, f)
	request.Offset = offset
	return uint32(len(data)), client.write(h, request, data)
}

func (n *node) Allocate(_ context.Context, f fs.FileHandle, offset, size uint64, mode uint32) syscall.Errno {
	defer n.writes.Add(1)
	client, request := n.request(files.Allocate, f)
	request.Offset, request.Mode, request.Set = int64(offset), mode, &files.Changes{Size: &size}
	return client.ask(request).Errno()
}

// Flush is what makes a close visible to the next open, wherever that is.
func (n *node) Flush(_ context.Context, f fs.FileHandle) syscall.Errno {
	h, open := f.(*handle)
	if !open || h.flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		return 0
	}
	h.client.behind.await(n.inode)
	errno, _ := h.client.behind.failed(h)
	return errno
}

func (n *node) Fsync(ctx context.Context, f fs.FileHandle, _ uint32) syscall.Errno {
	if errno := n.Flush(ctx, f); errno != 0 || n.mount.image {
		return errno
	}
	client, request := n.request(files.Fsync, f)
	return client.ask(request).Errno()
}

func (n *node) Release(_ context.Context, f fs.FileHandle) syscall.Errno {
	if h, open := f.(*handle); open {
		h.release()
	}
	return 0
}

func (h *handle) release() {
	if !h.client.locks.release(h.id) && h.flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		select {
		case h.client.released <- h.id:
			return
		default:
		}
	}
	h.client.ask(files.Request{Op: files.Release, Handle: h.id})
}
