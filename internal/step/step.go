// Package step starts processes, which Slurm calls tasks, inside a job that runs.
//
// A launcher, such as srun, speaks to one host on each of the step's nodes. A host
// runs as the job's owner in its sandbox, and knows only its own tasks: all of their
// input, output and PMI goes through the launcher. When either goes, the step ends.
package step

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"nightgrid/internal/wire"
)

// Program is where the agent's program appears in a sandbox, whatever its image.
const Program = "/.nightgrid/init"

// HostCommand serves one step on its standard input and output.
func HostCommand() []string { return []string{Program, "host"} }

// HoldCommand does nothing, for a job whose work is all in steps. It ends with the
// status that it reads from its input, or after SIGTERM once it is alone.
func HoldCommand() []string { return []string{Program, "hold"} }

// Main runs one of those commands.
func Main() error {
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0)
	switch os.Args[len(os.Args)-1] {
	case "host":
		Host(os.Stdin, os.Stdout)
		return nil
	case "hold":
		os.Exit(hold(os.Stdin))
	}
	return errors.New("this is a part of Nightgrid's agent; to start tasks, use srun")
}

// Size is a terminal's.
type Size struct {
	Rows    uint16 `cbor:"1,keyasint"`
	Columns uint16 `cbor:"2,keyasint"`
}

// launch is what one host is to run.
type launch struct {
	Args []string `cbor:"1,keyasint"`
	// Env takes the place of the job's environment, unless it is empty. More comes on top.
	Env  []string `cbor:"2,keyasint,omitempty"`
	More []string `cbor:"3,keyasint,omitempty"`
	Dir  string   `cbor:"4,keyasint,omitempty"`
	// The host has Tasks of the step's Size, from the rank First on.
	First    int   `cbor:"5,keyasint,omitempty"`
	Tasks    int   `cbor:"6,keyasint"`
	Size     int   `cbor:"7,keyasint"`
	Reader   int   `cbor:"8,keyasint,omitempty"`
	PMI      bool  `cbor:"9,keyasint,omitempty"`
	Terminal *Size `cbor:"10,keyasint,omitempty"` // for rank 0
	Numbered bool  `cbor:"11,keyasint,omitempty"`
}

type kind uint8

const (
	// From the launcher.
	prepare kind = iota + 1
	start
	input // with no bytes, its end
	signalAll
	resize
	// From a host.
	prepared
	wantsInput
	stdout
	stderr
	exited // with the bytes that say why, if it could not start
	// From either.
	pmiBytes
)

// message goes beside bytes.
type message struct {
	Kind   kind           `cbor:"1,keyasint"`
	Rank   int            `cbor:"2,keyasint,omitempty"`
	Launch *launch        `cbor:"3,keyasint,omitempty"`
	Code   int            `cbor:"4,keyasint,omitempty"`
	Signal syscall.Signal `cbor:"5,keyasint,omitempty"`
	Size   Size           `cbor:"6,keyasint,omitzero"`
}

const (
	maxChunk = 64 << 10
	// chunksUnderWay is how much input a host takes before it has asked for more.
	chunksUnderWay = 8
)

var errKilled = errors.New("it was killed")

// sender lets goroutines share a writer. It is the reader that notices a failure.
type sender struct {
	mu sync.Mutex
	to io.Writer
}

func (s *sender) send(m message, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = wire.Send(s.to, m, data)
}
