package source

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"nightgrid/images"
	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
	"nightgrid/internal/wire"
)

const elfMachineAt = 18

// Sink takes a chunk that holds plain bytes. Several goroutines call it.
type Sink func(packed chunk.Packed, plain int) error

// packer compresses on every core while the source is read on one.
type packer struct {
	ctx     context.Context //nolint:containedctx // one import's lifetime
	fail    context.CancelCauseFunc
	sink    Sink
	workers sync.WaitGroup
	buffers chan []byte
	zeros   []byte
	// programs counts by architecture, for sources that do not name one.
	programs map[elf.Machine]int
}

func newTree(ctx context.Context, sink Sink) *tree {
	p := &packer{sink: sink, buffers: make(chan []byte, 4*runtime.NumCPU()), zeros: make([]byte, chunk.Size), programs: map[elf.Machine]int{}}
	p.ctx, p.fail = context.WithCancelCause(ctx)
	for range cap(p.buffers) {
		p.buffers <- make([]byte, chunk.Size)
	}
	return &tree{packer: p, root: newDir()}
}

// cut gives pieces whose digests are there once the workers are done.
func (p *packer) cut(content io.Reader, size int64) (pieces []*manifest.Piece, err error) {
	for index := range chunk.Count(size) {
		plain := (<-p.buffers)[:min(chunk.Size, size-index*chunk.Size)]
		if _, err = io.ReadFull(content, plain); err != nil {
			err = fmt.Errorf("it is cut short (%w); make or copy the source again", err)
		}
		if err = cmp.Or(context.Cause(p.ctx), err); err != nil || bytes.Equal(plain, p.zeros[:len(plain)]) {
			if p.buffers <- plain; err != nil {
				return nil, err
			}
			continue
		}
		if index == 0 && len(plain) > elfMachineAt+2 && bytes.HasPrefix(plain, []byte(elf.ELFMAG)) {
			p.programs[elf.Machine(binary.LittleEndian.Uint16(plain[elfMachineAt:]))]++
		}
		piece := &manifest.Piece{Index: index}
		pieces = append(pieces, piece)
		p.workers.Go(func() {
			packed := chunk.PackWell(plain)
			piece.Digest = packed.Digest()
			if err := p.sink(packed, len(plain)); err != nil {
				p.fail(err)
			}
			p.buffers <- plain
		})
	}
	return pieces, nil
}

// wait gives the sink's failure, which is the cause of any other.
func (p *packer) wait() error {
	p.workers.Wait()
	return context.Cause(p.ctx)
}

func (p *packer) likelyArch() images.Arch {
	switch pcs, pis := p.programs[elf.EM_X86_64], p.programs[elf.EM_AARCH64]; {
	case pcs > pis:
		return images.AMD64
	case pis > pcs:
		return images.ARM64
	}
	return ""
}

// finish stores the directories and the manifest, and gives that one's digest.
func (t *tree) finish(arch images.Arch, env []string) (digest job.Digest, err error) {
	if len(t.root.children) == 0 {
		return digest, errors.New("it holds no file; name the root directory of a system, or an archive of one")
	}
	if len(strings.Join(env, " ")) > manifest.MaxEnv {
		return digest, errors.New("its environment is larger than 64 KiB; put the settings in a file")
	}
	if _, err := t.enter([]string{"etc"}); err != nil { // a sandbox puts its own files there
		return digest, err
	}
	if err := t.wait(); err != nil {
		return digest, err
	}
	number(t.root, new(uint64))
	if err := t.list(t.root, "/"); err != nil {
		return digest, err
	}
	encoded, err := wire.Marshal(manifest.Manifest{Format: manifest.Format, Arch: job.Arch(arch), Env: env, Root: t.root.entry("")})
	if err != nil {
		return digest, err
	}
	packed := chunk.PackWell(encoded)
	return packed.Digest(), t.sink(packed, 0)
}

func number(f *file, last *uint64) {
	if f.Links++; f.Inode == 0 {
		*last++
		f.Inode = *last
	}
	if f.IsDir() {
		f.Links = 2
	}
	for _, name := range slices.Sorted(maps.Keys(f.children)) {
		child := f.children[name].file
		if number(child, last); child.IsDir() {
			f.Links++
		}
	}
}

func (f *file) entry(name string) manifest.Entry {
	e := f.Entry
	e.Name = name
	for _, piece := range f.pieces {
		e.Pieces = append(e.Pieces, *piece)
	}
	return e
}

func (t *tree) list(dir *file, at string) error {
	listing := make(manifest.Listing, 0, len(dir.children))
	for _, name := range slices.Sorted(maps.Keys(dir.children)) {
		child := dir.children[name].file
		if child.IsDir() {
			if err := t.list(child, at+name+"/"); err != nil {
				return err
			}
		}
		listing = append(listing, child.entry(name))
	}
	encoded, err := wire.Marshal(listing)
	if err != nil {
		return err
	}
	if dir.Size = int64(len(encoded)); dir.Size > manifest.MaxListing {
		return fmt.Errorf("%.100q is too large for one directory, which takes about 250,000 files or 75 GiB; split it", at)
	}
	dir.pieces, err = t.cut(bytes.NewReader(encoded), dir.Size)
	return cmp.Or(t.wait(), err)
}
