package mount

import (
	"cmp"
	"context"
	"hash/fnv"
	"slices"
	"sort"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"nightgrid/internal/files"
)

const (
	maxListings = 32 // in one mount
	// A directory of at most maxGuessed names is fetched whole at its guessAfter'th lookup.
	maxGuessed = 128
	guessAfter = 2
)

// openDir lists a directory when the kernel first asks, which it may never do
// if it has the list cached.
type openDir struct {
	dir     *fs.Inode
	list    func() ([]fuse.DirEntry, syscall.Errno)
	entries []fuse.DirEntry
	after   uint64 // the position of the last entry that was read
}

// position follows from the name alone, so it holds in any listing, on any
// node. A job that wakes in the middle of a directory goes on where it was.
func position(name string) uint64 {
	const dots = 2
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return hash.Sum64()>>2 + dots + 1
}

func (d *openDir) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) {
	if d.entries == nil {
		listed, errno := d.list()
		if errno != 0 {
			return nil, errno
		}
		for i := range listed {
			listed[i].Off = position(listed[i].Name)
		}
		slices.SortFunc(listed, func(a, b fuse.DirEntry) int { return cmp.Compare(a.Off, b.Off) })
		d.entries = append([]fuse.DirEntry{{Name: ".", Mode: syscall.S_IFDIR, Ino: d.dir.StableAttr().Ino, Off: 1}, {Name: "..", Mode: syscall.S_IFDIR, Off: 2}}, listed...)
		if _, parent := d.dir.Parent(); parent != nil {
			d.entries[1].Ino = parent.StableAttr().Ino
		}
	}
	at := sort.Search(len(d.entries), func(i int) bool { return d.entries[i].Off > d.after })
	if at == len(d.entries) {
		return nil, 0
	}
	entry := d.entries[at]
	d.after = entry.Off
	return &entry, 0
}

func (d *openDir) Seekdir(_ context.Context, offset uint64) syscall.Errno {
	if d.after = offset; offset == 0 {
		d.entries = nil
	}
	return 0
}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	var flags uint32
	if n.mount.image {
		flags = fuse.FOPEN_CACHE_DIR
	}
	return &openDir{dir: n.EmbeddedInode(), list: n.list}, flags, 0
}

func (n *node) list() (entries []fuse.DirEntry, _ syscall.Errno) {
	for request := (files.Request{Op: files.ReadDir, Path: n.path(), Inode: n.inode}); ; {
		fresh := n.newListing()
		reply := n.ask(request)
		whole := request.Target == "" && !reply.More && reply.Errno() == 0
		for _, entry := range reply.Entries {
			entries = append(entries, fuse.DirEntry{Name: entry.Name, Mode: entry.Type, Ino: entry.Number})
			request.Target = entry.Name
		}
		if whole && len(entries) <= files.MaxDescribed {
			fresh.fill(reply)
			n.mount.listings.Add(n, fresh)
		}
		if !reply.More {
			return entries, reply.Errno()
		}
	}
}

// listing answers a directory's lookups without the head.
type listing struct {
	client  *Client
	changes uint64 // the client's, before it was fetched
	expires time.Time

	mu      sync.Mutex
	lookups int
	reply   *files.Reply
}

func (n *node) newListing() *listing {
	client := n.mount.client.Load()
	return &listing{client: client, changes: client.changes.Load(), expires: time.Now().Add(briefly)}
}

func (l *listing) fill(reply files.Reply) {
	l.reply, l.expires = &reply, l.expires.Add(validity(reply)-briefly)
}

func (l *listing) holds(client *Client) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.client == client && l.changes == client.changes.Load() && time.Now().Before(l.expires)
}

// lookUp gives the reply to a Stat of name, and how long that holds.
func (n *node) lookUp(name string) (files.Reply, time.Duration) {
	client := n.mount.client.Load()
	l, _ := n.mount.listings.Get(n)
	if l == nil || !l.holds(client) {
		l = n.newListing()
		n.mount.listings.Add(n, l)
	}
	if reply, left := l.lookUp(n, name); left > 0 {
		return reply, left
	}
	reply := n.askIn(name, files.Request{Op: files.Stat})
	return reply, validity(reply)
}

func (l *listing) lookUp(dir *node, name string) (reply files.Reply, left time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lookups++; l.reply == nil && l.lookups == guessAfter {
		l.fill(l.client.ask(files.Request{Op: files.ReadDir, Path: dir.path(), Inode: dir.inode, Size: maxGuessed}))
	}
	if l.reply == nil || l.reply.Errno() != 0 {
		return reply, 0
	}
	reply.Watched, left = l.reply.Watched, time.Until(l.expires)
	at, found := slices.BinarySearchFunc(l.reply.Entries, name, func(e files.Entry, name string) int { return strings.Compare(e.Name, name) })
	if found {
		// Each serves once: the kernel asks again only when it doubts the answer.
		reply.Attr, l.reply.Entries[at].Attr = l.reply.Entries[at].Attr, nil
	}
	switch {
	case !found && reply.Watched && dir.path() != "/etc": // which lists less than it has
		reply.Failure = uint32(syscall.ENOENT)
	case reply.Attr == nil: // another machine may have made it just now
		return reply, 0
	}
	return reply, left
}
