package mount

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"nightgrid/internal/files"
)

// handle is an open file. It stays with the attempt that opened it.
type handle struct {
	client *Client
	id     files.Handle
	flags  uint32
}

func (n *node) newHandle(flags uint32) *handle {
	client := n.mount.client.Load()
	return &handle{client, files.Handle(client.handles.Add(1)), flags & files.OpenFlags}
}

// caching keeps appends out of the page cache, since only the head knows where
// they land.
func (h *handle) caching() uint32 {
	if h.flags&syscall.O_APPEND != 0 {
		return fuse.FOPEN_DIRECT_IO
	}
	return 0
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if n.mount.image {
		// The kernel then opens files by itself and keeps their pages, so a
		// program that has run once starts without a request.
		return nil, 0, syscall.ENOSYS
	}
	h := n.newHandle(flags)
	client, request := n.request(files.Open, h)
	reply := client.ask(request)
	if reply.Errno() != 0 {
		return nil, 0, reply.Errno()
	}
	was, now := n.cached.Swap(reply.Attr), reply.Attr
	if was.Size == now.Size && was.Mtime == now.Mtime && was.Ctime == now.Ctime {
		return h, h.caching() | fuse.FOPEN_KEEP_CACHE, 0
	}
	_ = n.NotifyContent(-1, 0) // drops the size too; fails only if nothing is cached
	return h, h.caching(), 0
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	h := n.newHandle(flags)
	reply := h.client.ask(files.Request{Op: files.Open, Path: n.child(name), Handle: h.id, Flags: h.flags | syscall.O_CREAT, Mode: mode})
	inode, errno := n.entry(ctx, reply, out)
	return inode, h, h.caching(), errno
}

func (n *node) Read(_ context.Context, f fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	client, request := n.request(files.Read, f)
	request.Offset, request.Size = offset, uint32(len(dest))
	reply, data := client.call(request, nil)
	return fuse.ReadResultData(data), reply.Errno()
}

func (n *node) Write(_ context.Context, f fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	client, request := n.request(files.Write, f)
	request.Offset = offset
	reply, _ := client.call(request, data)
	return reply.Written, reply.Errno()
}

// Flush has nothing to do, as every write has already reached the head.
func (n *node) Flush(context.Context, fs.FileHandle) syscall.Errno { return syscall.ENOSYS }

func (n *node) Fsync(_ context.Context, f fs.FileHandle, _ uint32) syscall.Errno {
	if n.mount.image {
		return 0
	}
	client, request := n.request(files.Fsync, f)
	return client.ask(request).Errno()
}

func (n *node) Release(_ context.Context, f fs.FileHandle) syscall.Errno {
	client, request := n.request(files.Release, f)
	if request.Handle == 0 {
		return 0
	}
	client.locks.release(request.Handle)
	return client.ask(files.Request{Op: files.Release, Handle: request.Handle}).Errno()
}
