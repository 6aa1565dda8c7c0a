// Package chunk is the piece in which images and files are stored, sent and cached.
package chunk

import (
	"crypto/sha256"
	"errors"

	"github.com/klauspost/compress/s2"

	"nightgrid/internal/job"
)

// Size is the most that a chunk holds. It is what the kernel reads in one go.
const Size = 128 << 10

// MaxPacked bounds a Packed.
const MaxPacked = Size + 64

// ErrDamaged is a chunk that is not what its digest or its format says.
var ErrDamaged = errors.New("a chunk is damaged")

// Packed is a chunk as an S2 block, which even a Pi unpacks faster than its link delivers.
type Packed []byte

// Pack is for what is sent once or twice.
func Pack(plain []byte) Packed { return s2.Encode(nil, plain) }

// PackWell is for what is stored.
func PackWell(plain []byte) Packed { return s2.EncodeBetter(nil, plain) }

// Digest covers the packed form, so nothing is unpacked before it is verified.
func (p Packed) Digest() job.Digest { return sha256.Sum256(p) }

// Unpack uses buffer if that is large enough.
func (p Packed) Unpack(buffer []byte) ([]byte, error) {
	if size, err := s2.DecodedLen(p); err != nil || size > Size {
		return nil, ErrDamaged
	}
	plain, err := s2.Decode(buffer[:0:len(buffer)], p)
	if err != nil {
		return nil, ErrDamaged
	}
	return plain, nil
}

// Count gives the number of chunks that size bytes fill.
func Count(size int64) int64 { return (size + Size - 1) / Size }

// Referral is the head's leave for one node to fetch one chunk from another.
type Referral struct {
	_       struct{} `cbor:",toarray"`
	Address string
	Key     [sha256.Size]byte // the fingerprint of that node's key
	Ticket  Ticket
}

// Ticket proves a Referral to the node that it names.
type Ticket [16]byte
