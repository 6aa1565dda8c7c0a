package head

import (
	"cmp"
	"math"
	"slices"
	"time"

	"nightgrid/images"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// kinds describes machines to the scheduler.
type kinds struct {
	*planner
	// foreignOnly is true if no machine could run the host image.
	foreignOnly bool
	reference   float64 // flops
	windows     map[windowsKey][]scheduler.Window
}

type windowsKey struct {
	room job.RoomName
	left time.Duration
}

func (p *planner) kinds() kinds {
	k := kinds{planner: p, foreignOnly: true, windows: map[windowsKey][]scheduler.Window{}}
	var measured []float64
	for _, machine := range p.state.Machines {
		if k.foreignOnly && cmp.Or(images.Arch(machine.Hardware.Arch), p.boot.record(machine.MAC).client.Arch) == images.Native {
			k.foreignOnly = false
		}
		if machine.Hardware.Flops > 0 {
			measured = append(measured, machine.Hardware.Flops)
		}
	}
	if slices.Sort(measured); len(measured) > 0 {
		k.reference = cmp.Or(p.ReferenceFlops, measured[len(measured)/2])
	}
	return k
}

// speedOf is a multiple of the reference machine's: the site's median, unless the config names one.
func (k kinds) speedOf(machine journal.Machine, throttling float64) float64 {
	const slowest, fastest, noise = 0.02, 50, 0.15
	if set := k.Node(machine.Name).Speed; set > 0 || machine.Hardware.Flops == 0 {
		return cmp.Or(set, 1)
	}
	speed := machine.Hardware.Flops / k.reference * k.state.Queue.Correction(machine.Name) * (1 - throttling)
	if math.Abs(math.Log(speed)) < noise {
		return 1
	}
	return math.Round(100*max(slowest, min(speed, fastest))) / 100
}

// describe goes by a machine's size and by its room's timetable, whether it is on or off.
func (k kinds) describe(machine journal.Machine) scheduler.Node {
	own, condition, settings := k.Node(machine.Name), k.roster.presence(machine.Name).condition, k.settingsOf(machine)
	node := scheduler.Node{
		Name: machine.Name, Room: settings.Name, Arch: job.Arch(machine.Hardware.Arch), Bandwidth: settings.Bandwidth, Processor: machine.Hardware.Processor,
		Resources: scheduler.Resources{CPUs: machine.Hardware.CPUs, Memory: machine.Hardware.Memory}, Features: own.Features,
		Speed: k.speedOf(machine, condition.Throttling), Load: condition.Load, Priority: own.Priority,
	}
	if k.harvests(machine) {
		node.Memory -= min(loginScreenMemory, node.Memory/2)
	}
	if images.Arch(machine.Hardware.Arch) != images.Native {
		if node.Lacks = []job.Image{job.HostImage}; !k.foreignOnly {
			node.Lacks = append(node.Lacks, job.DefaultImage)
		}
	}
	// With no free time in sight there is nothing to judge by.
	if windows := k.windowsOf(machine); k.schedules[node.Room] != nil && len(windows) > 0 {
		node.Windows = windows
	}
	return node
}

// describeNow also goes by the room's present mode, and the images that are here.
func (k kinds) describeNow(machine journal.Machine) scheduler.Node {
	node, arch := k.describe(machine), images.Arch(machine.Hardware.Arch)
	node.Away = k.headsAway()
	if node.Windows = k.windowsOf(machine); arch != "" && !k.hasDebian(arch) {
		if node.Lacks = append(node.Lacks, job.DebianImage); arch != images.Native {
			node.Lacks = append(node.Lacks, job.DefaultImage)
		}
	}
	return node
}

// windowsOf lists the times for jobs by the journal's clock, which a test's may differ from.
func (k kinds) windowsOf(machine journal.Machine) []scheduler.Window {
	key := windowsKey{k.roomOf(machine), k.forJobs(machine)}
	windows, known := k.windows[key]
	if known || key.left == 0 {
		return windows
	}
	windows = []scheduler.Window{}
	if key.left > 0 {
		windows = append(windows, scheduler.Window{End: k.journalNow.Add(key.left)})
	}
	var free []room.Span
	if schedule := k.schedules[key.room]; schedule != nil {
		free = schedule.Free
	}
	for _, span := range free {
		start, end := span.Start.Sub(k.now), span.End.Sub(k.now)-link.EvictLead
		// A room that is kept from the grid in its free time may come back at any moment.
		if start = max(start, key.left+link.EvictLead, time.Minute); start < end {
			windows = append(windows, scheduler.Window{Start: k.journalNow.Add(start), End: k.journalNow.Add(end)})
		}
	}
	k.windows[key] = windows
	return windows
}

func imageFor(spec *job.Spec, machine journal.Machine) job.Image {
	if images.Arch(machine.Hardware.Arch) != images.Native && spec.Builds == nil {
		return job.DebianImage
	}
	return cmp.Or(spec.Image, job.HostImage)
}

// working lists the nodes that take work now.
func (k kinds) working() (nodes []scheduler.Node) {
	for _, name := range k.roster.live() {
		if machine := k.state.Machines[name]; !machine.Drained && machine.Hardware.CPUs > 0 && k.forJobs(machine) >= 0 {
			nodes = append(nodes, k.describeNow(machine))
		}
	}
	return nodes
}

// known lists every machine whose size is known.
func (k kinds) known() (nodes []scheduler.Node) {
	for _, machine := range k.state.Machines {
		if machine.Hardware.CPUs > 0 {
			nodes = append(nodes, k.describe(machine))
		}
	}
	return nodes
}

// survey spares each commit a walk of all machines. The journal's goroutine owns it.
type survey struct {
	surveyBasis
	at    time.Time
	known []scheduler.Node // nil until a submission needs it
}

// surveyBasis is what must show at once. The rest shows within surveyLife.
type surveyBasis struct {
	planner      *scheduler.Planner
	settings     *settings
	roster, site uint64
}

const surveyLife = 900 * time.Millisecond

// scheduler gives the queue's planner, with a fresh view of the nodes.
func (h *Head) scheduler(tx *journal.Tx) *scheduler.Planner {
	basis := surveyBasis{tx.Queue.Planner(), h.settings(), h.roster.changes.Load(), tx.SiteChanges}
	if basis != h.survey.surveyBasis || time.Since(h.survey.at) > surveyLife {
		h.survey = survey{surveyBasis: basis, at: time.Now()}
		basis.planner.Pinned = h.hasChangedFiles
		basis.planner.Survey(h.planner(tx.State).kinds().working(), basis.settings.Policy)
	}
	return basis.planner
}

func (h *Head) knownNodes(tx *journal.Tx) []scheduler.Node {
	if h.scheduler(tx); h.survey.known == nil {
		h.survey.known = h.planner(tx.State).kinds().known()
	}
	return h.survey.known
}
