package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Node is a machine and its whole size.
type Node struct {
	Name job.NodeName
	Resources
	Room      job.RoomName
	Arch      job.Arch
	Processor job.Processor
	Lacks     []job.Image // that it cannot run
	Features  []job.Feature
	Away      []job.HeadID // whose files it cannot reach now
	// Speed is that of one CPU, as a multiple of the reference machine's. Zero is 1.
	Speed float64
	// Windows are the times at which it can run jobs, in order. Nil is always.
	Windows []Window
	// Bandwidth is its whole room's, in a second. Zero is no limit.
	Bandwidth quantity.Bytes
	// Load is runnable processes for each CPU. Only Weights go by it and by Priority.
	Load, Priority float64
}

// Gigabit is about what such a link carries in a second.
const Gigabit = 112 * quantity.MiB

// Window is a time for jobs. With no End, it lasts for ever.
type Window struct{ Start, End time.Time }

// Policy is what a site may set. The zero value is the default.
type Policy struct {
	// Users, by name, have what they leave at zero from Everyone.
	Users    map[string]Limits
	Everyone Limits
	Weights  Weights
	Without  Ability
	// SaveEvery is the time between a job's saves. Zero goes by what they cost.
	SaveEvery time.Duration
}

// Limits are one user's. Zero is no limit, and a Share of 1.
type Limits struct {
	Share                 float64
	CPUs, Running, Queued int
}

// LimitsOf gives a user's.
func (p *Policy) LimitsOf(user string) Limits {
	own, usual := p.Users[user], p.Everyone
	return Limits{cmp.Or(own.Share, usual.Share, 1), cmp.Or(own.CPUs, usual.CPUs), cmp.Or(own.Running, usual.Running), cmp.Or(own.Queued, usual.Queued)}
}

// Weights send a task to the free node with the highest weighted sum, in place of
// the one where it finishes first, unless all are zero. Memory counts in GiB.
type Weights struct{ Speed, FreeCPUs, FreeMemory, Load, Jobs, Priority float64 }

// Ability is a set of parts of the policy.
type Ability uint8

// The parts that can be left out.
const (
	RoomChoice  Ability = 1 << iota // or else the first room with space is taken
	IOAwareness                     // bandwidth and cached data
	Waiting                         // for a busy node that would finish sooner
	Moving                          // stragglers
	Sleeping                        // which a job asks for by its spec
)

// Refusal is why a node does not run a task now.
type Refusal string

// The refusals.
const (
	OtherRoom     Refusal = "in another room"
	NotNamed      Refusal = "not among the nodes that it names"
	LacksImage    Refusal = "cannot run its image"
	LacksFeature  Refusal = "lacks a feature"
	OtherCPU      Refusal = "its CPU cannot run the saved state"
	HeadAway      Refusal = "the head that has its files is away"
	FewCPUs       Refusal = "too few CPUs"
	LittleMemory  Refusal = "too little memory"
	SmallShare    Refusal = "too small for a share of it"
	FewNeighbours Refusal = "free, but too few others of its room are"
	TooShort      Refusal = "never free for long enough"
	NeededSoon    Refusal = "not free for long enough now"
	BusyCPUs      Refusal = "its CPUs are in use"
	BusyMemory    Refusal = "its memory is in use"
	BusyNetwork   Refusal = "its room's bandwidth is in use"
	Reserved      Refusal = "reserved for a job that is ahead"
	Slower        Refusal = "free, but a busy node should finish it sooner"
)

// Lasts is true of a refusal that no waiting would end.
func (r Refusal) Lasts() bool {
	return slices.Contains([]Refusal{OtherRoom, NotNamed, LacksImage, LacksFeature, OtherCPU, FewCPUs, LittleMemory, SmallShare}, r)
}

// refusal goes by what never changes.
func (n *Node) refusal(spec *job.Spec) Refusal {
	built := spec.Builds == nil
	if !built {
		_, built = spec.Builds[n.Arch]
	}
	switch {
	case spec.Room != "" && spec.Room != n.Room:
		return OtherRoom
	case spec.Only != nil && !slices.Contains(spec.Only, n.Name) || slices.Contains(spec.Avoid, n.Name):
		return NotNamed
	case slices.Contains(n.Away, spec.Head):
		return HeadAway
	case !built || slices.Contains(n.Lacks, spec.Image):
		return LacksImage
	case slices.ContainsFunc(spec.Features, func(f job.Feature) bool { return !slices.Contains(n.Features, f) }):
		return LacksFeature
	case isDivided(spec):
	case spec.CPUs > n.CPUs:
		return FewCPUs
	case spec.Memory+spec.Scratch > n.Memory:
		return LittleMemory
	}
	return ""
}

func isDivided(spec *job.Spec) bool { return spec.Divisible && spec.CPUs > 1 }

// memoryFor is what some of a task's CPUs get with them. needs was learnt by running out.
func (n *Node) memoryFor(spec *job.Spec, cpus int, needs quantity.Bytes) quantity.Bytes {
	switch {
	case spec.Exclusive:
		return max(needs, n.Memory)
	case spec.Memory > 0 && (cpus == spec.CPUs || spec.Shape.MemoryPerNode):
		return spec.Memory + spec.Scratch
	case spec.Memory > 0:
		return spec.Memory/quantity.Bytes(spec.CPUs)*quantity.Bytes(cpus) + spec.Scratch
	}
	return max(needs, min(n.Memory, n.Memory/quantity.Bytes(n.CPUs)*quantity.Bytes(cpus)+spec.Scratch))
}

// cpusFor is how many CPUs a divided task could have of some part of the node, with their memory.
func (n *Node) cpusFor(spec *job.Spec, part Resources) int {
	grain := spec.Shape.Grain()
	cpus := min(spec.CPUs, part.CPUs) / grain * grain
	for cpus > 0 && n.memoryFor(spec, cpus, 0) > part.Memory {
		cpus -= grain
	}
	return max(0, cpus)
}

// stretch is a limit on this node. A faster one never shortens it.
func (n *Node) stretch(limit float64) float64 { return limit / min(1, cmp.Or(n.Speed, 1)) }

// opens gives the first time from a moment on at which the node is free for
// long enough, and the end of that window.
func (n *Node) opens(from, length float64) (start, end float64) {
	if n.Windows == nil {
		return from, never()
	}
	for _, window := range n.Windows {
		if start, end = window.bounds(); max(start, from)+length <= end && from < end {
			return max(start, from), end
		}
	}
	return never(), never()
}

func (w Window) bounds() (start, end float64) {
	if w.End.IsZero() {
		return seconds(w.Start), never()
	}
	return seconds(w.Start), seconds(w.End)
}

// NetworkCost is how much longer a job takes for being spread over some nodes of a room.
func NetworkCost(nodes int, bandwidth quantity.Bytes) float64 {
	const perDoubling = 0.05 // at a gigabit
	if bandwidth == 0 {
		return 1
	}
	return 1 + perDoubling*float64(Gigabit)/float64(bandwidth)*math.Log2(float64(nodes))
}
