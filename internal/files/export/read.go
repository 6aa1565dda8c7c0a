package export

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"nightgrid/internal/chunk"
	"nightgrid/internal/files"
)

// maxDigests is enough for 4 GiB that a room is reading at once.
const maxDigests = 1 << 15

// readAt returns the session's buffer.
func (s *session) readAt(file *os.File, offset int64, size int) ([]byte, error) {
	s.buffer = slices.Grow(s.buffer[:0], size)
	n, err := file.ReadAt(s.buffer[:size], offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return s.buffer[:n], err
}

// read answers a Read or a ReadChunk.
func (s *session) read(file *os.File, r *files.Request) ([]byte, error) {
	if r.Op == files.Read {
		return s.readAt(file, r.Offset, int(min(r.Size, files.MaxData)))
	}
	if r.Version == nil {
		return nil, unix.EINVAL
	}
	// A write sets the times before it copies. This waits for one that is under way.
	_, _ = unix.Seek(descriptor(file), r.Offset, unix.SEEK_DATA)
	name, size := r.ChunkName(), chunk.Size
	digest, known := s.digests.Get(name)
	if known && r.Neighbour != nil {
		size = 1 // only to prove that the job may
	}
	plain, err := s.readAt(file, r.Offset, size)
	if err != nil {
		return nil, err
	}
	if attr, err := stat(file); err != nil || attr.Version() != *r.Version || !attr.Settled {
		return nil, unix.EAGAIN
	}
	if r.Neighbour == nil {
		return chunk.Pack(plain), nil
	}
	if !known {
		digest = chunk.Pack(plain).Digest()
		s.digests.Add(name, digest)
	}
	s.reply.Neighbour, s.reply.Digest = r.Neighbour, digest
	return nil, nil
}

// openAndRead saves a small file its second round trip.
func (s *session) openAndRead(r *files.Request) ([]byte, error) {
	if err := s.open(r); err != nil || s.reply.Attr.Size > uint64(min(r.Size, chunk.Size)) {
		return nil, err
	}
	// The job may never read it. This works only for the owner.
	_, _ = unix.FcntlInt(s.handles[r.Handle].Fd(), unix.F_SETFL, unix.O_NOATIME)
	data, _ := s.read(s.handles[r.Handle].File, &files.Request{Op: files.ReadChunk, Version: new(s.reply.Attr.Version())})
	return data, nil
}
