package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/quantity"
)

// SaveID numbers an attempt's saves from 1.
type SaveID struct {
	Attempt int `cbor:"1,keyasint"`
	Serial  int `cbor:"2,keyasint"`
}

func (id SaveID) String() string { return fmt.Sprintf("%d.%d", id.Attempt, id.Serial) }

// ParseSaveID reads what String wrote, at the start of a file's name.
func ParseSaveID(name string) (id SaveID, err error) {
	_, err = fmt.Sscanf(name, "%d.%d", &id.Attempt, &id.Serial)
	return id, err
}

// Compare puts the earlier save first.
func (id SaveID) Compare(other SaveID) int {
	return cmp.Or(cmp.Compare(id.Attempt, other.Attempt), cmp.Compare(id.Serial, other.Serial))
}

// Pack is one file of a saved state on the head.
type Pack struct {
	Save SaveID `cbor:"1,keyasint"`
	// Kept packs hold copies of system files, which the task's later saves share.
	Kept bool `cbor:"2,keyasint,omitempty"`
}

// Block is a compressed piece of a pack.
type Block struct {
	_      struct{} `cbor:",toarray"`
	Offset int64
	Size   int
	Sum    uint32 // CRC-32C of those bytes
	End    int64  // of its plain bytes, in the file that it is part of
}

// Save is a task's state at one moment, as its node has stored it.
type Save struct {
	ID       SaveID  `cbor:"1,keyasint"`
	Packs    []Pack  `cbor:"2,keyasint"`
	Manifest []Block `cbor:"3,keyasint"`
	// Memory is what the job held, and Sent what that came to on the link.
	Memory quantity.Bytes `cbor:"4,keyasint"`
	Sent   quantity.Bytes `cbor:"5,keyasint"`
	// Output and Input are how far its streams had come.
	Output int64 `cbor:"6,keyasint,omitempty"`
	Input  int64 `cbor:"7,keyasint,omitempty"`
	// Ran is how long the attempt had run, and Took how long its memory took to save.
	Ran       time.Duration `cbor:"8,keyasint"`
	Took      time.Duration `cbor:"9,keyasint"`
	Processor Processor     `cbor:"10,keyasint"`
}

// Trouble is why a save failed.
type Trouble struct {
	Reason string `cbor:"1,keyasint,omitempty"`
	// Own is true if the cause lies with the job, so that the next night would be no better.
	Own bool `cbor:"2,keyasint,omitempty"`
}

// WakeFailure is why an attempt could not carry on from its task's save.
type WakeFailure uint8

// The failures.
const (
	Untrue     WakeFailure = iota + 1 // the state is damaged, or its files have changed
	Unrestored                        // another node may do better
)

// Processor is what a running program may have come to rely on.
type Processor struct {
	// Registers is the architecture, and all that decides how its registers are stored.
	Registers string `cbor:"1,keyasint,omitempty"`
	// Instructions are the names of its extensions, with spaces between.
	Instructions string `cbor:"2,keyasint,omitempty"`
}

// Runs reports whether a program that began on another processor can go on with this one.
func (p Processor) Runs(other Processor) bool {
	if p == other || p.Registers != other.Registers {
		return p == other
	}
	own := strings.Fields(p.Instructions)
	return !slices.ContainsFunc(strings.Fields(other.Instructions), func(name string) bool { return !slices.Contains(own, name) })
}
