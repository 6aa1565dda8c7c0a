package link

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// SleepTools is the image that holds CRIU. No user's image can have its name.
const SleepTools job.Image = ".sleep"

// MaxBlock bounds the bytes beside a SaveRequest or a SaveReply.
const MaxBlock = 320 << 10

// Sleeper is a running attempt that could be saved.
type Sleeper struct {
	Attempt job.Attempt    `cbor:"1,keyasint"`
	Memory  quantity.Bytes `cbor:"2,keyasint"`
	Saving  bool           `cbor:"3,keyasint,omitempty"`
	Left    time.Duration  `cbor:"4,keyasint,omitempty"` // of its limit, if it has one
}

// SaveOrder has a node save an attempt, which ends if the save is Final and succeeds.
type SaveOrder struct {
	Attempt job.Attempt `cbor:"1,keyasint"`
	Final   bool        `cbor:"2,keyasint,omitempty"`
}

// SaveOp is the kind of a SaveRequest.
type SaveOp uint8

// The kinds. Each may be repeated.
const (
	Put    SaveOp = iota + 1 // the bytes beside it, at Offset of Pack
	Get                      // Size bytes from there
	Commit                   // Save is whole, and becomes the task's
	GiveUp                   // Pack's save has failed, for the sake of Trouble
)

// SaveRequest is about the saved states of the stream's task.
type SaveRequest struct {
	Op      SaveOp      `cbor:"1,keyasint"`
	Pack    job.Pack    `cbor:"2,keyasint,omitzero"`
	Offset  int64       `cbor:"3,keyasint,omitempty"`
	Size    int         `cbor:"4,keyasint,omitempty"`
	Save    *job.Save   `cbor:"5,keyasint,omitempty"`
	Trouble job.Trouble `cbor:"6,keyasint,omitzero"`
}

// SaveReply answers a SaveRequest.
type SaveReply struct {
	Refusal string `cbor:"1,keyasint,omitempty"`
}
