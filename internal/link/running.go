package link

import (
	"net"
	"time"

	"nightgrid/internal/job"
)

// SignalOrder has a node signal an attempt's processes.
type SignalOrder struct {
	Attempt job.Attempt  `cbor:"1,keyasint"`
	Signal  int          `cbor:"2,keyasint"`
	To      job.Audience `cbor:"3,keyasint"`
}

// StepKey is chosen by whoever launches a step, to find it again after a lost connection.
type StepKey string

// StepOrder has a node open a stream for a step, with Serial as its Offset.
type StepOrder struct {
	Attempt job.Attempt `cbor:"1,keyasint"`
	Step    StepKey     `cbor:"2,keyasint"`
	Serial  int64       `cbor:"3,keyasint"`
}

// Closing is a stream whose Close also ends a Read that is under way.
type Closing struct{ net.Conn }

// Close does not wait for the other end to close too.
func (c Closing) Close() error {
	_ = c.SetDeadline(time.Unix(1, 0))
	return c.Conn.Close()
}
