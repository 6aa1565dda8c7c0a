package mount

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
)

// forever is how long the kernel may keep what it learns of an added image.
const forever = 365 * 24 * time.Hour

// Added is an image from the head's store. It never changes.
type Added struct {
	manifest.Manifest
	client   *Client
	listings *lru.Cache[uint64, manifest.Listing]
	trail    trail
	failures atomic.Uint64
}

// OpenAdded reads an image's manifest, and starts to fetch what earlier jobs read of it.
func OpenAdded(client *Client, build job.Digest) (*Added, error) {
	a := &Added{client: client}
	a.listings, _ = lru.New[uint64, manifest.Listing](4 * maxListings)
	var err error
	if a.Manifest, err = manifest.Chunks(a.chunk).Manifest(build); err != nil {
		return nil, cmp.Or(client.Refusal(), err)
	}
	go a.prefetch()
	return a, nil
}

// Mount gives the image attached nowhere, and closes the client when it is gone.
func (a *Added) Mount() (*os.File, error) {
	return serve(&addedNode{image: a, entry: a.Root, dir: "/"}, readOnly, forever, a.client.Close)
}

// Failures counts the reads that have failed.
func (a *Added) Failures() uint64 { return a.failures.Load() }

func (a *Added) errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	a.failures.Add(1)
	return syscall.EIO
}

func (a *Added) chunk(digest job.Digest) (data chunk.Packed, err error) {
	a.trail.note(digest)
	err = a.client.useChunk(files.Request{Op: files.ReadChunk, Digest: digest}, func(lent chunk.Packed) error {
		data = slices.Clone(lent)
		return nil
	})
	return data, err
}

// List gives the entries of the directory at name.
func (a *Added) List(dir *manifest.Entry, name string) (manifest.Listing, error) {
	if listing, cached := a.listings.Get(dir.Inode); cached {
		return listing, nil
	}
	listing, err := manifest.Chunks(a.chunk).List(dir)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", name, err)
	}
	if name == "/etc" {
		listing = withNodeFiles(listing)
	}
	a.listings.Add(dir.Inode, listing)
	return listing, nil
}

// withNodeFiles makes sure of the files in /etc that a sandbox fills in.
func withNodeFiles(etc manifest.Listing) manifest.Listing {
	var own manifest.Listing
	add := func(e manifest.Entry) {
		e.Inode, e.Links, e.Size = uint64(2*manifest.MaxEntries+len(own)), 1, int64(len(e.Target))
		own = append(own, e)
	}
	for _, name := range files.NodeFiles() {
		add(manifest.Entry{Name: name, Mode: syscall.S_IFLNK | 0o777, Target: path.Join(files.NodeEtc, name)})
	}
	for _, name := range []string{"passwd", "group"} {
		if e := etc.Find(name); e == nil || e.Type() != syscall.S_IFREG {
			add(manifest.Entry{Name: name, Mode: syscall.S_IFREG | 0o644})
		}
	}
	own = append(own, etc...)
	slices.SortStableFunc(own, func(a, b manifest.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(own, func(a, b manifest.Entry) bool { return a.Name == b.Name })
}

type addedNode struct {
	fs.Inode
	image *Added
	entry manifest.Entry
	dir   string // its path, if it is a directory
	ahead readAhead
}

func (n *addedNode) fill(out *fuse.Attr) {
	const sector = 512
	e, when := &n.entry, uint64(n.entry.Modified)
	*out = fuse.Attr{
		Mode: e.Mode, Nlink: e.Links, Owner: fuse.Owner{Uid: e.UID, Gid: e.GID}, Size: uint64(e.Size), Blksize: chunk.Size,
		Blocks: uint64(min(e.Size, int64(len(e.Pieces))*chunk.Size)+sector-1) / sector, Atime: when, Mtime: when, Ctime: when,
	}
}

func (n *addedNode) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.fill(&out.Attr)
	out.SetTimeout(forever)
	return 0
}

func (n *addedNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	listing, err := n.image.List(&n.entry, n.dir)
	entry := listing.Find(name)
	if entry == nil {
		return nil, cmp.Or(n.image.errno(err), syscall.ENOENT)
	}
	child := &addedNode{image: n.image, entry: *entry}
	if entry.IsDir() {
		child.dir = path.Join(n.dir, name)
	}
	child.fill(&out.Attr)
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(forever)
	return n.NewInode(ctx, child, fs.StableAttr{Mode: entry.Type(), Ino: entry.Inode}), 0
}

func (n *addedNode) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return &openDir{dir: n.EmbeddedInode(), list: func() (entries []fuse.DirEntry, _ syscall.Errno) {
		listing, err := n.image.List(&n.entry, n.dir)
		for _, e := range listing {
			entries = append(entries, fuse.DirEntry{Name: e.Name, Mode: e.Type(), Ino: e.Inode})
		}
		return entries, n.image.errno(err)
	}}, fuse.FOPEN_CACHE_DIR, 0
}

func (n *addedNode) Readlink(context.Context) ([]byte, syscall.Errno) {
	return []byte(n.entry.Target), 0
}

func (n *addedNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	*out = fuse.StatfsOut{Bsize: chunk.Size, Frsize: chunk.Size, NameLen: unix.NAME_MAX}
	return 0
}

func (n *addedNode) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	data, err := chunked{client: n.image.client, size: n.entry.Size, ahead: &n.ahead, request: func(index int64) (files.Request, bool) {
		digest, found := n.entry.Piece(index)
		if found {
			n.image.trail.note(digest)
		}
		return files.Request{Op: files.ReadChunk, Digest: digest}, found
	}}.read(dest, offset)
	return readResult(data, n.image.errno(err))
}
