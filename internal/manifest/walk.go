package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
)

// Survey is what an image is made of.
type Survey struct {
	Manifest
	Chunks  map[job.Digest]struct{}
	Entries int
	Bytes   int64 // of its files, each counted once
}

// Survey walks a whole image, and fails if it breaks the format or a limit.
func (c Chunks) Survey(digest job.Digest) (*Survey, error) {
	m, err := c.Manifest(digest)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(m.Env, func(pair string) bool { return strings.ContainsRune(pair, 0) || strings.IndexByte(pair, '=') < 1 }) {
		return nil, errors.New("the image's environment holds something that is not NAME=value")
	}
	w := walk{Survey: &Survey{Manifest: m, Chunks: map[job.Digest]struct{}{digest: {}}}, chunks: c, types: map[uint64]uint32{}}
	return w.Survey, w.dir(&m.Root, 0)
}

type walk struct {
	*Survey
	chunks Chunks
	types  map[uint64]uint32 // by inode
	listed int64
}

func (w *walk) dir(dir *Entry, depth int) error {
	const maxListed = 1 << 30 // which also bounds the chunks that files name
	if err := w.note(dir); err != nil {
		return err
	}
	if w.listed += dir.Size; depth > MaxDepth || w.Entries > MaxEntries || w.Bytes > MaxBytes || w.listed > maxListed {
		return fmt.Errorf("an image can have %d files, %d levels and 1 TiB; put data outside it", MaxEntries, MaxDepth)
	}
	listing, err := w.chunks.List(dir)
	for i := 0; err == nil && i < len(listing); i++ {
		switch e := &listing[i]; {
		case !ValidName(e.Name) || i > 0 && listing[i-1].Name >= e.Name:
			err = fmt.Errorf("the image lists %.60q wrongly", e.Name)
		case e.IsDir():
			err = w.dir(e, depth+1)
		default:
			err = w.note(e)
		}
	}
	return err
}

// ValidName reports whether Linux takes name for an entry of a directory.
func ValidName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= MaxName && !strings.ContainsAny(name, "/\x00")
}

func (w *walk) note(e *Entry) error {
	known, linked := w.types[e.Inode]
	valid := slices.Contains([]uint32{syscall.S_IFDIR, syscall.S_IFREG, syscall.S_IFLNK, syscall.S_IFIFO}, e.Type()) &&
		0 <= e.Size && e.Size <= MaxBytes && len(e.Target) <= MaxTarget && 0 < e.Inode && e.Inode <= MaxEntries+1 &&
		(!linked || known == e.Type() && !e.IsDir())
	for i, piece := range e.Pieces {
		valid = valid && 0 <= piece.Index && piece.Index < chunk.Count(e.Size) && (i == 0 || e.Pieces[i-1].Index < piece.Index)
		w.Chunks[piece.Digest] = struct{}{}
	}
	if !valid {
		return fmt.Errorf("the image describes %.60q wrongly", e.Name)
	}
	if w.types[e.Inode] = e.Type(); !linked && !e.IsDir() {
		w.Bytes += e.Size
	}
	w.Entries++
	return nil
}
