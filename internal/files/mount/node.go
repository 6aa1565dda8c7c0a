package mount

import (
	"context"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
)

// node is one file of any kind. This file has its names and attributes.
type node struct {
	fs.Inode
	mount  *Mount
	inode  files.Inode
	like   files.Likeness
	paged  atomic.Pointer[files.Attr] // the version in the kernel's page cache
	seen   atomic.Pointer[sighting]
	writes atomic.Uint64
	ahead  readAhead
	target string // of a link that was made here
}

// path is empty once the file has been unlinked.
func (n *node) path() string {
	name := ""
	for at := n.EmbeddedInode(); !at.IsRoot(); {
		base, parent := at.Parent()
		if parent == nil {
			return ""
		}
		name, at = "/"+base+name, parent
	}
	return path.Join("/", name)
}

func (n *node) child(name string) string {
	dir := n.path()
	if dir == "" {
		return ""
	}
	return path.Join(dir, name)
}

// request starts a request about n, through f if that is an open file.
func (n *node) request(op files.Op, f fs.FileHandle) (*Client, files.Request) {
	request := files.Request{Op: op, Path: n.path(), Inode: n.inode, Like: n.like}
	if open, ok := f.(*handle); ok {
		request.Handle, request.Flags = open.id, open.flags
		return open.client, request
	}
	return n.mount.client.Load(), request
}

func (n *node) ask(request files.Request) files.Reply { return n.mount.client.Load().ask(request) }

// askIn makes a request about a name in the directory n.
func (n *node) askIn(name string, request files.Request) files.Reply {
	request.Path, request.Dir = n.child(name), n.inode
	return n.ask(request)
}

func validity(reply files.Reply) time.Duration {
	if reply.Watched {
		return long
	}
	return briefly
}

func fill(out *fuse.Attr, attr *files.Attr) {
	*out = fuse.Attr{
		Ino: attr.Inode.Number, Mode: attr.Mode, Nlink: attr.Links, Owner: fuse.Owner{Uid: attr.UID, Gid: attr.GID},
		Size: attr.Size, Blocks: attr.Blocks, Blksize: chunk.Size,
		Atime: uint64(attr.Atime.Sec), Atimensec: uint32(attr.Atime.Nsec),
		Mtime: uint64(attr.Mtime.Sec), Mtimensec: uint32(attr.Mtime.Nsec),
		Ctime: uint64(attr.Ctime.Sec), Ctimensec: uint32(attr.Ctime.Nsec),
	}
}

// entry turns the reply about a name in n into an inode.
func (n *node) entry(ctx context.Context, reply files.Reply, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entryFor(ctx, validity(reply), reply, out)
}

func (n *node) entryFor(ctx context.Context, valid time.Duration, reply files.Reply, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if reply.Errno() == 0 || !reply.Watched {
		// Package fs caches a missing name only if it is given no timeout.
		out.SetEntryTimeout(valid)
	}
	if reply.Errno() != 0 {
		return nil, reply.Errno()
	}
	attr := reply.Attr
	out.SetAttrTimeout(valid)
	fill(&out.Attr, attr)
	child := &node{mount: n.mount, inode: attr.Inode, like: attr.Likeness()}
	child.pagesHold(attr, 0)
	return n.NewInode(ctx, child, fs.StableAttr{Mode: attr.Mode & syscall.S_IFMT, Ino: attr.Inode.Number, Gen: attr.Inode.Birth}), 0
}

func attributes(reply files.Reply, out *fuse.AttrOut) syscall.Errno {
	if reply.Errno() == 0 {
		out.SetTimeout(validity(reply))
		fill(&out.Attr, reply.Attr)
	}
	return reply.Errno()
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	reply, valid := files.Reply{}, briefly
	if r, retrying := n.mount.takeRetry(ctx); retrying {
		reply = n.lookUpAgain(ctx, name, r)
	} else {
		reply, valid = n.lookUp(name)
	}
	if known := n.GetChild(name); known != nil && reply.Attr != nil {
		// Package fs keeps the node that it has, which must not lag behind the kernel.
		if child := own(known.Operations()); child.inode == reply.Attr.Inode {
			if version := child.knownVersion(); version != nil && *version != reply.Attr.Version() {
				child.seen.Store(nil)
			}
			if paged := child.paged.Load(); paged != nil && !child.IsDir() && paged.Version() != reply.Attr.Version() {
				child.paged.Store(nil)
			}
		}
	}
	return n.entryFor(ctx, valid, reply, out)
}

func (n *node) Getattr(_ context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	client, request := n.request(files.Stat, f)
	if last := n.paged.Load(); request.Path == "" && n.IsDir() && last != nil {
		fill(&out.Attr, last) // the head keeps no directory open
		out.Nlink = 0
		return 0
	}
	writes := n.writes.Load()
	reply := client.ask(request)
	if reply.Errno() == 0 {
		n.seen.Store(&sighting{reply.Attr, writes})
	}
	return attributes(reply, out)
}

// Statx has the kernel use Getattr from now on.
func (n *node) Statx(context.Context, fs.FileHandle, uint32, uint32, *fuse.StatxOut) syscall.Errno {
	return syscall.ENOSYS
}

func (n *node) Setattr(_ context.Context, f fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	defer n.writes.Add(1)
	client, request := n.request(files.SetAttr, f)
	request.Set = &files.Changes{
		Mode: ifSet(in.GetMode()), UID: ifSet(in.GetUID()), GID: ifSet(in.GetGID()), Size: ifSet(in.GetSize()),
		Atime: ifSet(newTime(in.Atime, in.Atimensec, in.Valid&fuse.FATTR_ATIME_NOW), in.Valid&fuse.FATTR_ATIME != 0),
		Mtime: ifSet(newTime(in.Mtime, in.Mtimensec, in.Valid&fuse.FATTR_MTIME_NOW), in.Valid&fuse.FATTR_MTIME != 0),
	}
	return attributes(client.ask(request), out)
}

func ifSet[T any](value T, set bool) *T {
	if !set {
		return nil
	}
	return &value
}

// newTime leaves "now" to the head, so that all of a file's times are by one clock.
func newTime(sec uint64, nsec, now uint32) files.Time {
	if now != 0 {
		return files.Time{Nsec: unix.UTIME_NOW}
	}
	return files.Time{Sec: int64(sec), Nsec: int64(nsec)}
}

func (n *node) Access(_ context.Context, mask uint32) syscall.Errno {
	client, request := n.request(files.Access, nil)
	request.Mode = mask
	return client.ask(request).Errno()
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	client, request := n.request(files.StatFS, nil)
	reply := client.ask(request)
	if space := reply.Space; space != nil {
		*out = fuse.StatfsOut{
			Blocks: space.Blocks, Bfree: space.Free, Bavail: space.Available, Files: space.Files, Ffree: space.FreeFiles,
			Bsize: space.BlockSize, Frsize: space.BlockSize, NameLen: unix.NAME_MAX,
		}
	}
	return reply.Errno()
}

func (n *node) Readlink(ctx context.Context) ([]byte, syscall.Errno) {
	if n.mount.client.Load().reopening.Load() {
		return nil, syscall.ELOOP
	}
	name := n.path()
	if name == "" && n.target != "" { // a walk may still be at a link that a rename has replaced
		return []byte(n.target), 0
	}
	reply := n.ask(files.Request{Op: files.Readlink, Path: name})
	if reply.Errno() == syscall.ESTALE {
		n.mount.expectRetry(ctx)
	}
	return []byte(reply.Text), reply.Errno()
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, n.askIn(name, files.Request{Op: files.Mkdir, Mode: mode}), out)
}

func (n *node) Mknod(ctx context.Context, name string, mode, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, n.askIn(name, files.Request{Op: files.Mknod, Mode: mode}), out)
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	link, errno := n.entry(ctx, n.askIn(name, files.Request{Op: files.Symlink, Target: target}), out)
	if errno == 0 {
		own(link.Operations()).target = target
	}
	return link, errno
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, n.askIn(name, files.Request{Op: files.Link, Target: own(target).path()}), out)
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.askIn(name, files.Request{Op: files.Unlink}).Errno()
}

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	return n.askIn(name, files.Request{Op: files.Rmdir}).Errno()
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	return n.askIn(name, files.Request{Op: files.Rename, Target: own(newParent).child(newName), TargetDir: own(newParent).inode, Flags: flags}).Errno()
}

func own(inode fs.InodeEmbedder) *node {
	return inode.(*node) //nolint:forcetypeassert // the mount has no other kind
}
