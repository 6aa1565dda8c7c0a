package link

import (
	"time"

	"nightgrid/internal/job"
)

// DesktopDrivers is the image that holds the drivers for a desktop. No user's image can have its name.
const DesktopDrivers job.Image = ".drivers"

// Seat is the orders for a PC whose desktop comes from the head.
type Seat struct {
	Desktop Desktop `cbor:"1,keyasint"`
	Shown   bool    `cbor:"2,keyasint,omitempty"` // although nobody has asked for it
	// Harvest keeps jobs through a key press, until someone logs in.
	Harvest bool `cbor:"3,keyasint,omitempty"`
	// Quiet is how long after the last key or movement a person is taken to have gone.
	Quiet time.Duration `cbor:"4,keyasint"`
}

// Desktop is all that a login screen is made from.
type Desktop struct {
	Build    job.Digest `cbor:"1,keyasint"`
	Keyboard string     `cbor:"2,keyasint"`
	Language string     `cbor:"3,keyasint"`
	Zone     string     `cbor:"4,keyasint"`
	Guests   bool       `cbor:"5,keyasint,omitempty"`
}

// Furniture is a desktop, and the files and symbolic links to lay over its image.
type Furniture struct {
	Desktop Desktop           `cbor:"1,keyasint"`
	Files   map[string]string `cbor:"2,keyasint"`
	Links   map[string]string `cbor:"3,keyasint"`
}

// HookPath is where a desktop finds the agent's program, to tell it of a Hook.
const HookPath = "/.nightgrid/hook"

// Hook is an event in a desktop, and the argument that names it.
type Hook string

// The hooks.
const (
	Greeted        Hook = "greeted"
	Authenticating Hook = "authenticating" // through PAM
	Opened         Hook = "opened"
	Closed         Hook = "closed"
)

// SeatReport is what goes on at a PC.
type SeatReport struct {
	Build    job.Digest `cbor:"1,keyasint,omitzero"` // of the desktop that runs
	Greeting bool       `cbor:"2,keyasint,omitempty"`
	Attended bool       `cbor:"3,keyasint,omitempty"`
	// Over is the Serial of the latest Login that has failed or ended.
	Over    uint64 `cbor:"4,keyasint,omitempty"`
	Failure string `cbor:"5,keyasint,omitempty"` // why the last desktop did not start
}

// Login is what someone has typed.
type Login struct {
	User     string `cbor:"1,keyasint"`
	Password string `cbor:"2,keyasint"`
	Serial   uint64 `cbor:"3,keyasint,omitempty"` // zero: only to unlock the session that there is
}

// Admission answers a Login.
type Admission struct {
	Refusal string `cbor:"1,keyasint,omitempty"`
	// Owner has all the lines that the desktop's /etc needs.
	Owner job.Owner `cbor:"2,keyasint,omitzero"`
	// Files opens the home. It is zero for a guest, whose home is in RAM.
	Files job.Attempt `cbor:"3,keyasint,omitzero"`
}
