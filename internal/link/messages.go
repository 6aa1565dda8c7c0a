// Package link is the protocol between the head and its nodes.
//
// A node first connects without a certificate and trades a Token for one. From
// then on it holds one mutual-TLS connection, and opens a stream on it for each
// purpose. The head pushes work down the control stream; nothing polls.
package link

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/mac"
	"nightgrid/internal/quantity"
)

// Version rises when a message changes in a way that an older peer cannot ignore.
const Version = 1

const (
	// Heartbeat is how often a node reports.
	Heartbeat = 2 * time.Second
	// Lease is how long a node's jobs may run after it sent a heartbeat that the
	// head answered. Then it freezes them.
	Lease = 15 * time.Second
	// LostAfter is how long after hearing a node the head may run its jobs
	// elsewhere. It exceeds Lease, so by then they are frozen.
	LostAfter = Lease + 5*time.Second
)

// MaxCPUs bounds what one node offers.
const MaxCPUs = 4096

// Enrolment asks for a certificate.
type Enrolment struct {
	Version   int          `cbor:"1,keyasint"`
	Token     string       `cbor:"2,keyasint"`
	Name      job.NodeName `cbor:"3,keyasint,omitempty"` // a booted machine is named by the head
	PublicKey []byte       `cbor:"4,keyasint"`
	Proof     Proof        `cbor:"5,keyasint,omitzero"` // from a booted machine that has a TPM
}

// Answer is the head's first reply to an Enrolment or on a stream.
type Answer struct {
	Refusal     string       `cbor:"1,keyasint,omitempty"`
	Name        job.NodeName `cbor:"2,keyasint,omitempty"`
	Certificate []byte       `cbor:"3,keyasint,omitempty"`
	Measure     bool         `cbor:"4,keyasint,omitempty"` // the head does not know the machine's speed
	Desktop     bool         `cbor:"5,keyasint,omitempty"` // the refusal is no fault: the PC's room is needed
}

// Purpose is what a stream carries.
type Purpose uint8

// The purposes.
const (
	Control Purpose = iota + 1 // Hello and Welcome, then FromNode and FromHead
	Image                      // package files, on an image
	Files                      // package files, for an attempt
	Output                     // Chunk and Stored, in turn
	Input                      // InputChunk, from the head
	Names                      // one DNS query and its reply
	Chunks                     // package files, for the chunks of an added image
	Saves                      // SaveRequest and SaveReply, in turn
	Calls                      // HTTP, from a job to the head's API
	Steps                      // package line, between a step's launcher and its host
	Furnish                    // Furniture, from the head
	Logins                     // one Login and its Admission
	Home                       // package files, for whoever is logged in
)

// Open starts a stream. The head refuses any attempt that is not current on
// this node, and closes the stream when the attempt ends.
type Open struct {
	Purpose Purpose     `cbor:"1,keyasint"`
	Attempt job.Attempt `cbor:"2,keyasint,omitzero"`
	Offset  int64       `cbor:"3,keyasint,omitempty"` // for Input
	Image   job.Image   `cbor:"4,keyasint,omitempty"`
	Build   job.Digest  `cbor:"5,keyasint,omitzero"` // for Chunks
}

// Hardware is a node's inventory. The journal stores it.
type Hardware struct {
	Arch      string         `cbor:"1,keyasint"`
	CPUs      int            `cbor:"2,keyasint"`
	Memory    quantity.Bytes `cbor:"3,keyasint"` // for jobs
	CPUModel  string         `cbor:"4,keyasint,omitempty"`
	Model     string         `cbor:"5,keyasint,omitempty"`
	Kernel    string         `cbor:"6,keyasint,omitempty"`
	Drivers   []string       `cbor:"7,keyasint,omitempty"`
	NoLimits  bool           `cbor:"8,keyasint,omitempty"`
	CPU       string         `cbor:"9,keyasint,omitempty"`  // maker, family, model and stepping, for its microcode
	Lockdown  bool           `cbor:"10,keyasint,omitempty"` // as under Secure Boot
	Watchdog  bool           `cbor:"11,keyasint,omitempty"`
	Wakes     bool           `cbor:"12,keyasint,omitempty"` // Wake-on-LAN is armed
	Flops     float64        `cbor:"13,keyasint,omitempty"` // of one CPU; zero if it was not asked to measure
	Processor job.Processor  `cbor:"14,keyasint,omitzero"`
}

// Hello opens the control stream.
type Hello struct {
	Hardware Hardware      `cbor:"1,keyasint"`
	Attempts []job.Attempt `cbor:"2,keyasint,omitempty"` // running, or ended and not yet acknowledged
	// NetworkWait is how long DHCP went unanswered on a link that was up.
	NetworkWait time.Duration `cbor:"3,keyasint,omitempty"`
	// Its neighbours find it at LendingPort, with tickets that Secret signs.
	LendingPort uint16   `cbor:"4,keyasint,omitempty"`
	Secret      [32]byte `cbor:"5,keyasint,omitzero"`
}

// Root is how an image's trees make a root directory.
type Root struct {
	Trees []string   `cbor:"1,keyasint"`
	Links []job.Link `cbor:"2,keyasint,omitempty"`
}

// Share is a directory that nodes take from a file server, and not from the head.
type Share struct {
	Path    string `cbor:"1,keyasint"`
	Source  string `cbor:"2,keyasint"` // server:/export
	Options string `cbor:"3,keyasint"` // for the kernel's NFS client
}

// Welcome answers Hello, and starts a lease.
type Welcome struct {
	Time   time.Time          `cbor:"1,keyasint"`
	Roots  map[job.Image]Root `cbor:"2,keyasint"`
	Hosts  string             `cbor:"4,keyasint,omitempty"`
	Stale  []job.Attempt      `cbor:"5,keyasint,omitempty"` // to kill before anything thaws
	Search string             `cbor:"6,keyasint,omitempty"` // the search line of the head's resolv.conf
	Orders Orders             `cbor:"7,keyasint,omitzero"`
}

// Report is an attempt's end. The node repeats it until it is acknowledged.
type Report struct {
	Attempt job.Attempt `cbor:"1,keyasint"`
	Outcome job.Outcome `cbor:"2,keyasint"`
}

// FromNode is any message after Hello.
type FromNode struct {
	Beat      time.Duration `cbor:"1,keyasint,omitempty"` // the node's monotonic clock
	Reports   []Report      `cbor:"2,keyasint,omitempty"`
	Log       []string      `cbor:"3,keyasint,omitempty"`
	Leaving   *Farewell     `cbor:"4,keyasint,omitempty"`
	Condition Condition     `cbor:"5,keyasint,omitzero"`  // with each Beat
	Sleepers  []Sleeper     `cbor:"6,keyasint,omitempty"` // likewise
	Vitals    Vitals        `cbor:"20,keyasint,omitzero"` // likewise
	Seat      SeatReport    `cbor:"21,keyasint,omitzero"` // with every message
}

// Condition is what holds a node back.
type Condition struct {
	Throttling float64 `cbor:"1,keyasint,omitempty"` // the share of its speed that is lost
	Load       float64 `cbor:"2,keyasint,omitempty"` // runnable processes for each CPU
}

// Assignment is an attempt to run.
type Assignment struct {
	Attempt   job.Attempt    `cbor:"1,keyasint"`
	Spec      *job.Spec      `cbor:"2,keyasint"`
	InArray   bool           `cbor:"3,keyasint,omitempty"`
	Memory    quantity.Bytes `cbor:"4,keyasint"`
	Processes int            `cbor:"5,keyasint"`
	Rerun     bool           `cbor:"6,keyasint,omitempty"` // earlier appends must be rolled back
	Edition   uint64         `cbor:"7,keyasint"`           // of the image
	Image     job.Image      `cbor:"8,keyasint"`
	// Time is the limit on this node, and IO the bytes a second for its files. Zero is no limit.
	Time   time.Duration  `cbor:"9,keyasint,omitempty"`
	IO     quantity.Bytes `cbor:"10,keyasint,omitempty"`
	Shares []Share        `cbor:"11,keyasint,omitempty"`
	// Save is the state to carry on from, if there is one.
	Save     *job.Save     `cbor:"12,keyasint,omitempty"`
	Spent    time.Duration `cbor:"14,keyasint,omitempty"` // of its limit before that, besides Time
	Restarts int           `cbor:"13,keyasint,omitempty"` // from the beginning
	// Variables are those that only the head knows.
	Variables job.Variables `cbor:"30,keyasint,omitempty"`
	// Hosts is the lines of /etc/hosts for an attempt on several nodes.
	Hosts string `cbor:"32,keyasint,omitempty"`
}

// FromHead is any message after Welcome.
type FromHead struct {
	Beat         time.Duration `cbor:"1,keyasint,omitempty"` // echoed
	Start        []Assignment  `cbor:"2,keyasint,omitempty"`
	Stop         []job.Attempt `cbor:"3,keyasint,omitempty"`
	Acknowledged []job.Attempt `cbor:"4,keyasint,omitempty"`
	Orders       Orders        `cbor:"5,keyasint,omitzero"` // with each Beat
	Wake         []mac.Address `cbor:"6,keyasint,omitempty"`
	Save         []SaveOrder   `cbor:"7,keyasint,omitempty"`
	Signals      []SignalOrder `cbor:"30,keyasint,omitempty"`
	Steps        []StepOrder   `cbor:"31,keyasint,omitempty"`
}

// Descriptor tells a job's standard output from its standard error.
type Descriptor uint8

// The descriptors.
const (
	Stdout Descriptor = 1
	Stderr Descriptor = 2
)

// MaxChunk bounds the bytes beside a Chunk or an InputChunk.
const MaxChunk = 64 << 10

// Chunk goes beside output. Offset is the last Stored.Next, so that a chunk
// sent twice is stored once.
type Chunk struct {
	Descriptor Descriptor `cbor:"1,keyasint,omitempty"`
	Offset     int64      `cbor:"2,keyasint,omitempty"`
	Sync       bool       `cbor:"3,keyasint,omitempty"` // the last chunk, with no bytes
}

// Stored answers a Chunk.
type Stored struct {
	Next    int64  `cbor:"1,keyasint,omitempty"`
	Refusal string `cbor:"2,keyasint,omitempty"`
}

// InputChunk goes beside standard input.
type InputChunk struct {
	End bool `cbor:"1,keyasint,omitempty"`
}
