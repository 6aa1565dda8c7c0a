// Package manifest is the format of an added image.
//
// An image is a tree of chunks, each named by its digest. A directory's content
// is the list of its entries, so the manifest's digest vouches for every byte,
// and a node holds only the directories that its jobs use.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

// Format is the version that this release writes and reads.
const Format = 1

// Limits on one image.
const (
	MaxEntries = 2_000_000
	MaxDepth   = 256
	MaxBytes   = 1 << 40
	// MaxListing bounds one directory's list, which a node holds whole: about 250,000 files.
	MaxListing = 24 << 20
	MaxEnv     = 64 << 10
	MaxName    = 255
	MaxTarget  = 4095
)

// Manifest is an image for one architecture. It fits one chunk.
type Manifest struct {
	Format int      `cbor:"1,keyasint"`
	Arch   job.Arch `cbor:"2,keyasint"`
	Env    []string `cbor:"3,keyasint,omitempty"`
	Root   Entry    `cbor:"4,keyasint"`
}

// Entry is a name in a directory. Hard links are entries with one Inode.
type Entry struct {
	Name     string  `cbor:"1,keyasint,omitempty"`
	Inode    uint64  `cbor:"2,keyasint"`
	Mode     uint32  `cbor:"3,keyasint"`
	UID      uint32  `cbor:"4,keyasint,omitempty"`
	GID      uint32  `cbor:"5,keyasint,omitempty"`
	Links    uint32  `cbor:"6,keyasint"`
	Modified int64   `cbor:"7,keyasint,omitempty"` // Unix time
	Size     int64   `cbor:"8,keyasint,omitempty"`
	Target   string  `cbor:"9,keyasint,omitempty"`
	Pieces   []Piece `cbor:"10,keyasint,omitempty"` // by index; one that is missing is all zeros
}

// Piece is the chunk at Index times chunk.Size.
type Piece struct {
	_      struct{} `cbor:",toarray"`
	Index  int64
	Digest job.Digest
}

// Type is the S_IFMT bits.
func (e *Entry) Type() uint32 { return e.Mode & syscall.S_IFMT }

// IsDir reports whether the entry's content is a Listing.
func (e *Entry) IsDir() bool { return e.Type() == syscall.S_IFDIR }

// Piece finds a chunk, unless it is a hole.
func (e *Entry) Piece(index int64) (job.Digest, bool) {
	at, found := slices.BinarySearchFunc(e.Pieces, index, func(p Piece, index int64) int { return cmp.Compare(p.Index, index) })
	if !found {
		return job.Digest{}, false
	}
	return e.Pieces[at].Digest, true
}

// Listing is a directory's entries, by name.
type Listing []Entry

// Find gives an entry, or nil.
func (l Listing) Find(name string) *Entry {
	at, found := slices.BinarySearchFunc(l, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
	if !found {
		return nil
	}
	return &l[at]
}

// Chunks gives the chunk of a digest, verified.
type Chunks func(job.Digest) (chunk.Packed, error)

func (c Chunks) plain(digest job.Digest) ([]byte, error) {
	packed, err := c(digest)
	if err != nil {
		return nil, err
	}
	return packed.Unpack(nil)
}

// Manifest reads an image's first chunk.
func (c Chunks) Manifest(digest job.Digest) (m Manifest, err error) {
	encoded, err := c.plain(digest)
	if err == nil {
		m, err = wire.Unmarshal[Manifest](encoded)
	}
	if err == nil && m.Format != Format {
		err = fmt.Errorf("the image has format %d, and this release reads %d; upgrade Nightgrid", m.Format, Format)
	}
	return m, err
}

// List reads a directory.
func (c Chunks) List(dir *Entry) (Listing, error) {
	if !dir.IsDir() || len(dir.Pieces) > MaxListing/chunk.Size {
		return nil, errors.New("a directory of the image is too large, or is none")
	}
	var encoded []byte
	for _, piece := range dir.Pieces {
		plain, err := c.plain(piece.Digest)
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, plain...)
	}
	return wire.UnmarshalAtMost[Listing](encoded, len(encoded)/minEntry)
}

// minEntry is the fewest bytes that a real entry takes. It bounds the memory
// that a forged list unfolds to.
const minEntry = 10
