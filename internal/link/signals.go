package link

import "nightgrid/internal/job"

// SignalOrder has a node signal an attempt's processes.
type SignalOrder struct {
	Attempt job.Attempt  `cbor:"1,keyasint"`
	Signal  int          `cbor:"2,keyasint"`
	To      job.Audience `cbor:"3,keyasint"`
}
