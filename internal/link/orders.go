package link

import (
	"time"

	"nightgrid/internal/mac"
)

// EvictLead is how long before its deadline a node warns its jobs with SIGTERM.
const EvictLead = 15 * time.Second

// Exit is what a node does at its deadline.
type Exit uint8

// The exits.
const (
	Restart Exit = iota
	PowerOff
	Stay // it only ends its jobs
)

// Orders are what a node needs to give its room back with no further word.
type Orders struct {
	// Left is the time until the deadline, or zero if there is none. It is no
	// time of day, so no clock that is wrong or stepped can move it.
	Left   time.Duration `cbor:"1,keyasint,omitempty"`
	Then   Exit          `cbor:"2,keyasint,omitempty"`
	Notice string        `cbor:"3,keyasint,omitempty"` // for its screen
	Wake   []mac.Address `cbor:"4,keyasint,omitempty"` // as it leaves
	// Heads has an address of each, if there are several, and Term is the sender's if it leads.
	Heads []string `cbor:"5,keyasint,omitempty"`
	Term  uint64   `cbor:"6,keyasint,omitempty"`
	Seat  *Seat    `cbor:"7,keyasint,omitempty"` // nil for a PC that has its own system
}

// Patience is how long a job that is told to go may take. A node that stays has no restart to be in time for.
func (o Orders) Patience(left time.Duration) time.Duration {
	if o.Then == Stay {
		return max(left, 10*time.Second)
	}
	return left
}

// Farewell is a node's last message. Its jobs are dead.
type Farewell struct {
	Exit   Exit `cbor:"1,keyasint,omitempty"`
	WalkIn bool `cbor:"2,keyasint,omitempty"` // someone wants the PC
}
