// Package job is the vocabulary that the scheduler, the head and the nodes
// share: what a job asks for, and how one run of it ended.
//
// The cbor field numbers are stored in the journal and sent to nodes. Never
// reuse one.
package job

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unique"

	"nightgrid/internal/quantity"
)

// ID numbers a job. The first is 1, and none is used twice.
type ID uint64

// NodeName is the host name of a node, unique on its head.
type NodeName string

// RoomName names a set of machines with one timetable.
type RoomName string

// DefaultRoom holds the machines that are in no other.
const DefaultRoom RoomName = "default"

// Image names the software that a job sees.
type Image string

// The images.
const (
	// DefaultImage is the host image, or Debian's where no node could run that.
	DefaultImage Image = ""
	HostImage    Image = "host"
	DebianImage  Image = "debian"
)

// Feature is a word that the site has given some of its nodes.
type Feature string

// ParseFeatures reads words in any case, separated by commas or spaces.
func ParseFeatures(text string) (features []Feature, err error) {
	const longest, most = 40, 32
	for word := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(text, ",", " "))) {
		if len(word) > longest || len(features) == most || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			return nil, fmt.Errorf("%.50q cannot be a feature; write up to %d words, each of up to %d letters, digits and dashes", word, most, longest)
		}
		features = append(features, Feature(word))
	}
	return features, nil
}

// Arch is a processor architecture, as Debian and Go both name it.
type Arch string

// Digest is the SHA-256 of a manifest or a chunk, which names it.
type Digest [sha256.Size]byte

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// Attempt names one run of one task. A job that is no array has only task 0.
type Attempt struct {
	Job    ID  `cbor:"1,keyasint"`
	Task   int `cbor:"2,keyasint"`
	Number int `cbor:"3,keyasint"`
}

func (a Attempt) String() string {
	return fmt.Sprintf("%d.%d.%d", a.Job, a.Task, a.Number)
}

// Ref is a job, or one task of an array, as users write it: 12 or 12_3.
type Ref struct {
	Job  ID   `cbor:"1,keyasint"`
	Task *int `cbor:"2,keyasint,omitempty"` // nil means every task
}

// ParseRef reads the form that Ref.String writes.
func ParseRef(text string) (Ref, error) {
	idText, taskText, hasTask := strings.Cut(strings.TrimSpace(text), "_")
	id, err := strconv.ParseUint(idText, 10, 64)
	ref := Ref{Job: ID(id)}
	if err == nil && hasTask {
		var task uint64
		task, err = strconv.ParseUint(taskText, 10, 31)
		ref.Task = new(int(task))
	}
	if err != nil {
		return Ref{}, fmt.Errorf("%q is not a job id; write a number such as 12, or 12_3 for one task of an array", text)
	}
	return ref, nil
}

func (r Ref) String() string {
	if r.Task == nil {
		return strconv.FormatInt(int64(r.Job), 10)
	}
	return fmt.Sprintf("%d_%d", r.Job, *r.Task)
}

// Owner is the account that a job runs as.
type Owner struct {
	UID    uint32   `cbor:"1,keyasint"`
	GID    uint32   `cbor:"2,keyasint"`
	Groups []uint32 `cbor:"3,keyasint,omitempty"`
	Name   string   `cbor:"4,keyasint"`
	Home   string   `cbor:"5,keyasint,omitempty"` // without symbolic links
	// Passwd and Group are the lines that the head's /etc files lack for an
	// account from a directory service, which a node cannot ask.
	Passwd string `cbor:"6,keyasint,omitempty"`
	Group  string `cbor:"7,keyasint,omitempty"`
}

// Link is a symbolic link to make inside the sandbox.
type Link struct {
	Path   string `cbor:"1,keyasint"`
	Target string `cbor:"2,keyasint"`
}

// Spec is what was submitted. It never changes afterwards.
type Spec struct {
	Name   string         `cbor:"1,keyasint"`
	Owner  Owner          `cbor:"2,keyasint"`
	Args   []string       `cbor:"3,keyasint"`
	Env    Environment    `cbor:"4,keyasint"`
	Dir    string         `cbor:"5,keyasint"`
	Umask  uint32         `cbor:"6,keyasint"`
	CPUs   int            `cbor:"7,keyasint"`
	Memory quantity.Bytes `cbor:"8,keyasint,omitempty"` // zero: the CPUs' share of a node
	Time   time.Duration  `cbor:"9,keyasint,omitempty"` // zero: no limit
	Output string         `cbor:"10,keyasint,omitempty"`
	// Exports are the head's paths that the job sees, none inside another.
	Exports []string `cbor:"11,keyasint,omitempty"`
	// Mounts were named by the user, which lifts the rules for home's dot entries.
	Mounts []string `cbor:"12,keyasint,omitempty"`
	Links  []Link   `cbor:"13,keyasint,omitempty"`
	// Attached jobs belong to a waiting `run` and end when it goes away.
	Attached bool     `cbor:"14,keyasint,omitempty"`
	Stdin    bool     `cbor:"15,keyasint,omitempty"`
	Image    Image    `cbor:"16,keyasint,omitempty"`
	Room     RoomName `cbor:"17,keyasint,omitempty"` // none: any
	// Builds are the manifests that an added image had at submission.
	Builds map[Arch]Digest `cbor:"18,keyasint,omitempty"`
	// Scratch is local space in RAM, granted on top of Memory.
	Scratch quantity.Bytes `cbor:"19,keyasint,omitempty"`
	// IO is the most that it moves to and from the head in a second. Zero: no limit.
	IO quantity.Bytes `cbor:"20,keyasint,omitempty"`
	// Priority puts it before every job with a lower one.
	Priority int       `cbor:"21,keyasint,omitempty"`
	Features []Feature `cbor:"22,keyasint,omitempty"` // that its node must have
	Retries  int       `cbor:"23,keyasint,omitempty"` // how often a task that fails runs again
	// Divisible jobs may take their CPUs from several nodes of one room.
	Divisible bool `cbor:"24,keyasint,omitempty"`
	// Estimate is the owner's guess of its run time. It never ends a job.
	Estimate time.Duration `cbor:"25,keyasint,omitempty"`
	// Sleeps is true if the job is saved when its node is needed, and carries on later.
	Sleeps bool `cbor:"26,keyasint,omitempty"`
	// Requeue leaves its files as they are when it starts again.
	Requeue bool `cbor:"27,keyasint,omitempty"`
	// Warning is for a job that saves itself.
	Warning Warning `cbor:"28,keyasint,omitzero"`
	Shape   Shape   `cbor:"40,keyasint,omitzero"`
	Through Program `cbor:"41,keyasint,omitempty"`
	// Head has the job's files on its own disk.
	Head   HeadID  `cbor:"60,keyasint,omitempty"`
	Batch  *Batch  `cbor:"50,keyasint,omitempty"`
	Notify *Notify `cbor:"51,keyasint,omitempty"`
	// Only and Avoid narrow the choice of nodes.
	Only  []NodeName `cbor:"52,keyasint,omitempty"`
	Avoid []NodeName `cbor:"53,keyasint,omitempty"`
	// Exclusive jobs get all the memory of their nodes, and so share them with none.
	Exclusive bool `cbor:"54,keyasint,omitempty"`
	// Once forbids a second start from the beginning.
	Once bool `cbor:"55,keyasint,omitempty"`
	// Pilot is the head's own job, which lends a node to another batch system and may run that one's users' jobs.
	Pilot bool `cbor:"56,keyasint,omitempty"`
}

// OutputPath expands %j (job), %a (task) and %% in the --output pattern.
func (s *Spec) OutputPath(a Attempt) string {
	return strings.NewReplacer("%%", "%", "%j", fmt.Sprint(a.Job), "%a", strconv.Itoa(a.Task)).Replace(s.Output)
}

// Environment is a list of NAME=value pairs. Equal lists share their memory,
// because a shell that submits 50,000 jobs sends the same one each time.
type Environment struct{ joined unique.Handle[string] }

// NewEnvironment interns pairs, none of which may hold a NUL.
func NewEnvironment(pairs []string) Environment {
	return Environment{unique.Make(strings.Join(pairs, "\x00"))}
}

// Pairs returns a copy of the list.
func (e Environment) Pairs() []string {
	return strings.FieldsFunc(e.text(), func(r rune) bool { return r == 0 })
}

func (e Environment) text() string {
	if e == (Environment{}) {
		return ""
	}
	return e.joined.Value()
}

// MarshalBinary gives the pairs, separated by NULs.
func (e Environment) MarshalBinary() ([]byte, error) { return []byte(e.text()), nil }

// UnmarshalBinary reverses MarshalBinary.
func (e *Environment) UnmarshalBinary(data []byte) error {
	e.joined = unique.Make(string(data))
	return nil
}

// State is where a task, or a whole job, stands.
type State string

// The states. Lost is only ever an attempt's outcome: its task becomes pending.
// Sleeping is one too, and how users see a pending task that has been saved.
const (
	Pending     State = "pending"
	Running     State = "running"
	Held        State = "held"
	Completed   State = "completed"
	Failed      State = "failed"
	Cancelled   State = "cancelled"
	Timeout     State = "timeout"
	OutOfMemory State = "out_of_memory"
	Lost        State = "lost"
	Sleeping    State = "sleeping"
)

// Final reports whether only a retry can change the state.
func (s State) Final() bool {
	return s == Completed || s == Failed || s == Cancelled || s == Timeout || s == OutOfMemory
}

// Exit codes for ends that the program did not choose, as shells and
// timeout(1) number them.
const (
	ExitTimeout       = 124
	ExitCannotStart   = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	ExitSignalBase    = 128
	ExitCancelled     = 130
	ExitOutOfMemory   = 137
)

// ExitAgain is how a program that has saved itself asks to be run again, as under HTCondor.
const ExitAgain = 85

// Outcome is how an attempt ended.
type Outcome struct {
	State      State          `cbor:"1,keyasint"`
	ExitCode   int            `cbor:"2,keyasint,omitempty"`
	Reason     string         `cbor:"3,keyasint,omitempty"`
	CPUTime    time.Duration  `cbor:"4,keyasint,omitempty"`
	PeakMemory quantity.Bytes `cbor:"5,keyasint,omitempty"`
	// Hidden lists paths that the job asked for and was not shown.
	Hidden []string `cbor:"6,keyasint,omitempty"`
	// Private lists dot entries of home whose changes ended with the job.
	Private []string `cbor:"7,keyasint,omitempty"`
	// EvictedAfter is how long it had run when its room was needed.
	EvictedAfter time.Duration `cbor:"8,keyasint,omitempty"`
	// Traffic is what it read and wrote on the head's files, beyond the node's cache.
	Traffic quantity.Bytes `cbor:"9,keyasint,omitempty"`
	// Late is true if its last save had to be dropped.
	Late        bool        `cbor:"10,keyasint,omitempty"`
	WakeFailure WakeFailure `cbor:"11,keyasint,omitempty"`
	// Entered is true if another machine has started a step on the node.
	Entered bool `cbor:"40,keyasint,omitempty"`
}
