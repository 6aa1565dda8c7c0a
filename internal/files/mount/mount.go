package mount

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"
)

const (
	// briefly is how long another machine's change to a name or size can go
	// unseen. Opening a file always asks the head.
	briefly = time.Second
	// long bounds the same for the host image where inotify is blind, as on NFS.
	long       = time.Minute
	maxRetries = 256
)

// Mount is one FUSE file system, whose root is the head's. It is served until
// the last reference to it is gone.
type Mount struct {
	image    bool
	root     node
	client   atomic.Pointer[Client]
	listings *lru.Cache[*node, *listing]
	retries  *lru.Cache[uint32, retry] // by thread
}

func newMount(client *Client, image bool) *Mount {
	m := &Mount{image: image}
	m.listings, _ = lru.New[*node, *listing](maxListings)
	m.retries, _ = lru.New[uint32, retry](maxRetries)
	m.root.mount = m
	m.Use(client)
	return m
}

// Use sends the mount's further requests through client.
func (m *Mount) Use(client *Client) { m.client.Store(client) }

// Forget has the kernel drop all that it has cached, except the names that lead
// to the paths in use. It fails if one of those is gone, or names another file.
func (m *Mount) Forget(inUse []string) bool {
	inUse = slices.Compact(slices.Sorted(slices.Values(inUse)))
	return m.root.forget("/", inUse) == len(inUse)
}

func (n *node) forget(at string, inUse []string) (unchanged int) {
	if slices.Contains(inUse, at) && n.ask(files.Request{Op: files.Stat, Path: at, Inode: n.inode}).Errno() == 0 {
		unchanged++
	}
	_ = n.NotifyContent(0, 0) // these fail only for what is not cached
	for name, child := range n.Children() {
		if below := path.Join(at, name); files.AboveAny(below, inUse) {
			unchanged += own(child.Operations()).forget(below, inUse)
		} else {
			_ = n.NotifyEntry(name)
		}
	}
	return unchanged
}

// Files makes a mount for a job's own files, and returns it attached nowhere.
func Files(client *Client) (*Mount, *os.File, error) {
	m := newMount(client, false)
	tree, err := serve(&m.root, jobsFiles, 0, func() {})
	return m, tree, err
}

// Image makes a read-only mount of the host image, attached nowhere. It closes
// client when the mount is gone.
func Image(client *Client) (*os.File, error) {
	return serve(&newMount(client, true).root, readOnly, long, client.Close)
}

// Plain mounts another package's file system, attached nowhere.
func Plain(root fs.InodeEmbedder) (*os.File, error) { return serve(root, plain, 0, func() {}) }

type kind uint8

const (
	plain kind = iota
	jobsFiles
	readOnly
)

// serve has the kernel remember that a name is missing for as long as missing.
func serve(root fs.InodeEmbedder, kind kind, missing time.Duration, gone func()) (*os.File, error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	tree, err := create(device, kind == readOnly)
	if err != nil {
		unix.Close(device)
		return nil, fmt.Errorf("mount FUSE: %w", err)
	}
	options := &fs.Options{
		NullPermissions: true,
		MountOptions: fuse.MountOptions{
			MaxWrite: chunk.Size, MaxBackground: 16, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true,
			EnableLocks: kind == jobsFiles, EnableSymlinkCaching: true,
		},
	}
	if kind == readOnly {
		options.NegativeTimeout = &missing
	}
	raw := fs.NewNodeFS(root, options)
	switch kind {
	case jobsFiles:
		raw = unlockOnClose{raw}
	case readOnly:
		raw = unopened{raw}
	}
	server, err := fuse.NewServer(raw, "/dev/fd/"+strconv.Itoa(device), &options.MountOptions)
	if err != nil {
		tree.Close()
		return nil, fmt.Errorf("serve FUSE: %w", err)
	}
	go func() {
		server.Serve()
		gone()
	}()
	return tree, nil
}

// unopened has the kernel open and close an image's files by itself and keep
// their pages, so a program that has run once starts without a request.
type unopened struct{ fuse.RawFileSystem }

func (unopened) Open(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status    { return fuse.ENOSYS }
func (unopened) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status                 { return fuse.ENOSYS }
func (unopened) Statx(<-chan struct{}, *fuse.StatxIn, *fuse.StatxOut) fuse.Status { return fuse.ENOSYS }

func create(device int, image bool) (*os.File, error) {
	context, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(context)
	for _, option := range [][2]string{
		{"source", "nightgrid"}, {"fd", strconv.Itoa(device)}, {"rootmode", "40000"},
		{"user_id", "0"}, {"group_id", "0"}, {"max_read", strconv.Itoa(chunk.Size)},
	} {
		err = errors.Join(err, unix.FsconfigSetString(context, option[0], option[1]))
	}
	err = errors.Join(err, unix.FsconfigSetFlag(context, "allow_other"))
	attributes := unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOATIME
	if image {
		// Opens of the image never reach us, so the kernel checks the modes.
		// For a job's own files the head does, which knows the ACLs.
		err = errors.Join(err, unix.FsconfigSetFlag(context, "default_permissions"),
			unix.FsconfigSetFlag(context, "ro")) // or each read would outdate the cached attributes, for the sake of atime
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	if err = errors.Join(err, unix.FsconfigCreate(context)); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "mount"), nil
}
