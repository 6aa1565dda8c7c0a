// Package api is how commands talk to the head: HTTP with JSON, on a Unix
// socket in the state directory, where the kernel tells the head who is calling,
// or over TLS with a user's token.
package api

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"time"
	"unicode/utf8"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

const (
	// SocketName is the socket's name in the state directory.
	SocketName = "head.sock"
	// MaxRequest bounds a request's body. Linux itself passes a program 2 MiB.
	MaxRequest = 4 << 20
	// MaxInput bounds one piece of a job's standard input.
	MaxInput = 1 << 20
	// DetachAfter is how long an attached job outlives the last call that follows it.
	DetachAfter = 30 * time.Second
)

// Text is bytes that are usually UTF-8, as file names and arguments are. JSON
// holds it as a string if it can, and else as {"base64": "..."}.
type Text string

type binaryText struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON loses no byte.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

// UnmarshalJSON reads either form.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] == '"' && bytes.IndexByte(data, '\\') < 0 { // the caller has checked the syntax
		*t = Text(data[1 : len(data)-1])
		return nil
	}
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var binary binaryText
	err := json.Unmarshal(data, &binary)
	*t = Text(binary.Base64)
	return err
}

// Convert turns strings into Texts, or back.
func Convert[To, From ~string](list []From) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = To(item)
	}
	return converted
}

// Link is a symbolic link by which the user knows a path.
type Link struct {
	Path   Text `json:"path"`
	Target Text `json:"target"`
}

// Submission asks for a job. Its paths are absolute and free of symbolic links.
type Submission struct {
	Key      string         `json:"key,omitempty"` // the same key again makes no second job
	Name     string         `json:"name,omitempty"`
	Command  []Text         `json:"command"`
	Env      []Text         `json:"env,omitempty"`
	Dir      Text           `json:"dir"`
	Umask    uint32         `json:"umask"`
	CPUs     int            `json:"cpus,omitempty"`
	Memory   quantity.Bytes `json:"memory_bytes,omitempty"`
	Scratch  quantity.Bytes `json:"scratch_bytes,omitempty"`
	IO       quantity.Bytes `json:"io_bytes_per_second,omitempty"`
	Seconds  float64        `json:"time_seconds,omitempty"`
	Array    string         `json:"array,omitempty"`
	Output   Text           `json:"output,omitempty"`
	Mounts   []Text         `json:"mounts,omitempty"`
	Links    []Link         `json:"links,omitempty"`
	Image    job.Image      `json:"image,omitempty"`
	Room     job.RoomName   `json:"room,omitempty"`
	Attached bool           `json:"attached,omitempty"`
	Stdin    bool           `json:"stdin,omitempty"`
	// AtHome lets Dir be relative to the user's home on the head, and puts a login's usual variables before Env.
	AtHome bool `json:"at_home,omitempty"`
	Scheduling
	Parallel
	Placement
	Batch  *Batch  `json:"batch,omitempty"`
	Notify *Notify `json:"notify,omitempty"`
}

// Submitted acknowledges a job, which is then on disk.
type Submitted struct {
	ID   job.ID `json:"id"`
	Note string `json:"note,omitempty"` // for the user
}

// Job is a job, a whole array, or one task.
type Job struct {
	ID         job.ID            `json:"id"`
	Task       *int              `json:"task,omitempty"`
	Step       bool              `json:"step,omitempty"` // the task is a workflow's, and Name is its own
	Name       string            `json:"name"`
	User       string            `json:"user"`
	State      job.State         `json:"state"`
	Node       job.NodeName      `json:"node"`
	ExitCode   *int              `json:"exit_code"` // null until it has ended
	Attempts   int               `json:"attempts"`
	Reason     string            `json:"reason,omitempty"`
	CPUs       int               `json:"cpus"`
	Array      string            `json:"array,omitempty"`
	Counts     map[job.State]int `json:"counts,omitempty"`
	Submitted  time.Time         `json:"submitted,omitzero"`
	Started    time.Time         `json:"started,omitzero"`
	Ended      time.Time         `json:"ended,omitzero"`
	Earlier    float64           `json:"earlier_seconds,omitempty"` // of run time, before it last slept
	CPUSeconds float64           `json:"cpu_seconds,omitempty"`
	PeakMemory quantity.Bytes    `json:"peak_memory_bytes,omitempty"`
}

// Ref names the job as a user would.
func (j Job) Ref() job.Ref { return job.Ref{Job: j.ID, Task: j.Task} }

// Detail is all that is known of a job.
type Detail struct {
	Job
	Command []Text         `json:"command"`
	Dir     Text           `json:"dir"`
	Memory  quantity.Bytes `json:"memory_bytes,omitempty"`
	Seconds float64        `json:"time_seconds,omitempty"`
	Output  Text           `json:"output,omitempty"`
	Sees    []Text         `json:"sees"`
	Hidden  []Text         `json:"hidden,omitempty"`
	Private []Text         `json:"private,omitempty"`
	// Troubled is an array's first tasks that have ended and not completed.
	Troubled []Job `json:"troubled,omitempty"`
	// Steps is a workflow's first tasks.
	Steps    []Job     `json:"steps,omitempty"`
	Priority int       `json:"priority,omitempty"`
	Image    job.Image `json:"image,omitempty"`
	// Digests name the builds that an added image had at submission.
	Digests  map[job.Arch]string `json:"image_digests,omitempty"`
	Scratch  quantity.Bytes      `json:"scratch_bytes,omitempty"`
	Features []job.Feature       `json:"features,omitempty"`
	Sleeps   bool                `json:"sleeps"`
	Signal   string              `json:"signal,omitempty"`
	Saved    *Saved              `json:"saved,omitempty"`
	// Parts is what a task holds while it runs on several nodes.
	Parts []job.Part `json:"parts,omitempty"`
}

// Saved is the state that a task would carry on from.
type Saved struct {
	At      time.Time      `json:"at"`
	Size    quantity.Bytes `json:"sent_bytes"`
	Seconds float64        `json:"took_seconds"`
	Spent   float64        `json:"after_seconds"` // of its run time
}

// Retried says how many tasks will run again.
type Retried struct {
	Tasks int `json:"tasks"`
}

// Event is one line of a job's output stream. Tasks come whole and in order.
type Event struct {
	// Begin precedes an attempt's output, always from its first byte.
	Begin  *Begin `json:"begin,omitempty"`
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	// Waiting says why the job has not started.
	Waiting string `json:"waiting,omitempty"`
	// Finished follows the last output of the attempt that counts.
	Finished bool    `json:"finished,omitempty"`
	End      *Detail `json:"end,omitempty"` // the last line
}

// Begin names the attempt whose output follows.
type Begin struct {
	Task    int    `json:"task"`
	Attempt int    `json:"attempt"`
	Woken   bool   `json:"woken,omitempty"`  // it carries on, and its output with it
	Reason  string `json:"reason,omitempty"` // why the one before it ended
}

// NodeState is where a machine stands.
type NodeState string

// The states of a machine.
const (
	Seen    NodeState = "seen" // it asked to boot, and is not approved
	Booting NodeState = "booting"
	Ready   NodeState = "ready"
	Busy    NodeState = "busy"
	Drained NodeState = "drained" // it finishes its jobs and takes no more
	Desktop NodeState = "desktop" // as far as the head knows, it runs its own system
	Waiting NodeState = "waiting" // its agent runs, and no head leads
	Lost    NodeState = "lost"
	Off     NodeState = "off"
)

// Node is a machine.
type Node struct {
	Name       job.NodeName   `json:"name"`
	MAC        string         `json:"mac"`
	Room       job.RoomName   `json:"room"`
	State      NodeState      `json:"state"`
	Note       string         `json:"note,omitempty"` // why it is a desktop, or drained
	Address    string         `json:"address,omitempty"`
	Firmware   string         `json:"firmware,omitempty"`
	Arch       string         `json:"arch,omitempty"`
	CPUs       int            `json:"cpus"`
	UsedCPUs   int            `json:"used_cpus"`
	Memory     quantity.Bytes `json:"memory_bytes"`
	UsedMemory quantity.Bytes `json:"used_memory_bytes"`
	Jobs       int            `json:"jobs"`
	Speed      float64        `json:"speed,omitempty"`  // as a multiple of the reference machine's
	Gflops     float64        `json:"gflops,omitempty"` // of one CPU, as measured
	Features   []job.Feature  `json:"features,omitempty"`
	CPUModel   string         `json:"cpu_model,omitempty"`
	Model      string         `json:"model,omitempty"`
	Kernel     string         `json:"kernel,omitempty"`
	Drivers    []string       `json:"drivers,omitempty"`
	Watchdog   bool           `json:"watchdog,omitempty"`
	WakeOnLAN  bool           `json:"wake_on_lan,omitempty"`
	Lockdown   bool           `json:"lockdown,omitempty"`
	NoLimits   bool           `json:"no_limits,omitempty"`
}

// NodeAction is something that an administrator does to a machine.
type NodeAction string

// The actions.
const (
	Approve NodeAction = "approve"
	Drain   NodeAction = "drain"
	Resume  NodeAction = "resume"
	Wake    NodeAction = "wake"
	Forget  NodeAction = "forget"
)

// NodeChange is what Approve sets. What is left out stays as it is.
type NodeChange struct {
	Name    job.NodeName `json:"name,omitempty"`
	Room    job.RoomName `json:"room,omitempty"`
	Address netip.Addr   `json:"address,omitzero"`
}

// MaxInventory bounds the machines of one import.
const MaxInventory = 16384

// Listed is one row of an inventory.
type Listed struct {
	Line int    `json:"line"`
	MAC  string `json:"mac"`
	NodeChange
}

// Severity is how much a Finding matters.
type Severity string

// The severities.
const (
	Problem Severity = "problem"
	Warning Severity = "warning"
	Note    Severity = "note"
)

// Finding is something that `doctor` has to say.
type Finding struct {
	Code     string   `json:"code"` // stable, for scripts
	Severity Severity `json:"severity"`
	Subject  string   `json:"subject"`
	Cause    string   `json:"cause"`
	Next     string   `json:"next"`
}

// StageBegin is the stage of the line with which each boot starts.
const StageBegin = "power"

// LogLine is something that a machine did or said.
type LogLine struct {
	Time  time.Time `json:"time"`
	Stage string    `json:"stage"`
	Text  string    `json:"text"`
}

// Token lets one ordinary machine join.
type Token struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// None is a request or a reply that says nothing.
type None struct{}

// Error is the head's refusal, with its cause and fix.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }
