package saved

import (
	"context"
	"os"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
)

// Mount gives the state as a directory that is attached nowhere. Its files can only grow at their ends.
func (s *State) Mount() (*os.File, error) { return mount.Plain(&directory{state: s}) }

type directory struct {
	fs.Inode
	state *State
}

func (d *directory) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	d.state.writing.Lock()
	defer d.state.writing.Unlock()
	if d.state.files[name] == nil {
		return nil, syscall.ENOENT
	}
	return d.child(ctx, name, out), 0
}

func (d *directory) child(ctx context.Context, name string, out *fuse.EntryOut) *fs.Inode {
	e := &entry{state: d.state, file: d.state.files[name]}
	if e.fill(&out.Attr); d.GetChild(name) != nil {
		return d.GetChild(name)
	}
	return d.NewInode(ctx, e, fs.StableAttr{Mode: syscall.S_IFREG})
}

func (d *directory) Create(ctx context.Context, name string, _, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	if d.state.sealed {
		return nil, nil, 0, syscall.EROFS
	}
	d.state.writing.Lock()
	defer d.state.writing.Unlock()
	d.state.files[name] = &file{Pack: job.Pack{Save: d.state.id, Kept: strings.HasPrefix(name, KeptPrefix)}, Mode: mode & 0o7777}
	return d.child(ctx, name, out), nil, fuse.FOPEN_DIRECT_IO, 0
}

type entry struct {
	fs.Inode
	state *State
	file  *file
}

func (e *entry) fill(out *fuse.Attr) {
	out.Mode, out.Size, out.Nlink = syscall.S_IFREG|e.file.Mode, uint64(e.file.size()), 1
}

func (e *entry) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	e.state.writing.Lock()
	defer e.state.writing.Unlock()
	e.fill(&out.Attr)
	return 0
}

// Open keeps a job's memory out of the page cache, for which there may be no room. Kept files are mapped.
func (e *entry) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if e.state.sealed && flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		return nil, 0, syscall.EROFS
	}
	if e.file.Pack.Kept {
		return nil, fuse.FOPEN_KEEP_CACHE, 0
	}
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (e *entry) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	data, err := e.state.read(e.file, dest, offset)
	if err != nil {
		return nil, syscall.EIO
	}
	return fuse.ReadResultData(data), 0
}

func (e *entry) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	e.state.writing.Lock()
	defer e.state.writing.Unlock()
	switch {
	case e.state.Failure() != nil:
		return 0, syscall.EIO
	case offset != e.file.size():
		return 0, syscall.ESPIPE
	}
	e.state.write(e.file, data)
	return uint32(len(data)), 0
}

func (e *entry) Flush(context.Context, fs.FileHandle) syscall.Errno {
	e.state.writing.Lock()
	defer e.state.writing.Unlock()
	if len(e.file.tail) > 0 {
		e.state.flush(e.file)
	}
	return 0
}
