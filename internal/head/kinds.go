package head

import (
	"cmp"
	"fmt"
	"time"

	"nightgrid/images"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

// kinds describes machines to the scheduler.
type kinds struct {
	*planner
	// foreignOnly is true if no machine could run the host image.
	foreignOnly bool
}

func (p *planner) kinds() kinds {
	for _, machine := range p.state.Machines {
		if cmp.Or(images.Arch(machine.Hardware.Arch), p.boot.record(machine.MAC).client.Arch) == images.Native {
			return kinds{p, false}
		}
	}
	return kinds{p, true}
}

func (k kinds) describe(machine journal.Machine) scheduler.Node {
	node := scheduler.Node{Name: machine.Name, Room: k.roomOf(machine), Arch: job.Arch(machine.Hardware.Arch), Resources: scheduler.Resources{CPUs: machine.Hardware.CPUs, Memory: machine.Hardware.Memory}}
	if images.Arch(machine.Hardware.Arch) != images.Native {
		if node.Lacks = []job.Image{job.HostImage}; !k.foreignOnly {
			node.Lacks = append(node.Lacks, job.DefaultImage)
		}
	}
	return node
}

// describeNow also goes by the time that is left, and the images that are here.
func (k kinds) describeNow(machine journal.Machine) scheduler.Node {
	node, arch := k.describe(machine), images.Arch(machine.Hardware.Arch)
	if node.Left = k.forJobs(machine); arch != "" && !k.hasDebian(arch) {
		if node.Lacks = append(node.Lacks, job.DebianImage); arch != images.Native {
			node.Lacks = append(node.Lacks, job.DefaultImage)
		}
	}
	return node
}

func imageFor(spec *job.Spec, machine journal.Machine) job.Image {
	if images.Arch(machine.Hardware.Arch) != images.Native && spec.Builds == nil {
		return job.DebianImage
	}
	return cmp.Or(spec.Image, job.HostImage)
}

// working lists the nodes that take work now.
func (p *planner) working() (nodes []scheduler.Node) {
	kinds := p.kinds()
	for _, name := range p.roster.live() {
		machine := p.state.Machines[name]
		if node := kinds.describeNow(machine); !machine.Drained && node.Left >= 0 {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// feasible judges by every machine whose size is known, on or off, and by its
// room's longest free time.
func (p *planner) feasible(spec *job.Spec) error {
	var nodes []scheduler.Node
	kinds := p.kinds()
	for _, machine := range p.state.Machines {
		if machine.Hardware.CPUs == 0 {
			continue
		}
		node := kinds.describe(machine)
		if schedule := p.schedules[node.Room]; schedule != nil && schedule.Longest(p.now) > 0 {
			node.Left = max(schedule.Longest(p.now)-link.EvictLead, p.forJobs(machine), time.Second)
		}
		if nodes = append(nodes, node); scheduler.Feasible(spec, nodes[len(nodes)-1:]) == nil {
			return nil
		}
	}
	return scheduler.Feasible(spec, nodes)
}

// whyWaiting explains a pending job to its owner.
func (p *planner) whyWaiting(j *scheduler.Job) string {
	nodes, needs := p.working(), *j.Spec
	for _, task := range j.Tasks {
		if task.State == job.Pending && len(j.Tasks) == j.Array.Len() {
			needs.Time = max(needs.Time, task.Outlasts)
		}
	}
	if fetching := p.fetches.findings(); len(fetching) > 0 && (len(nodes) == 0 || scheduler.Feasible(j.Spec, nodes) != nil) {
		return fetching[0].Subject + ": " + fetching[0].Cause
	}
	unfit := scheduler.Feasible(&needs, nodes)
	switch {
	case needs.Time > j.Spec.Time && p.feasible(&needs) != nil:
		return "it ran for longer than any room is free; cancel it, and split it into shorter jobs"
	case len(nodes) == 0 && len(p.schedules) > 0:
		return "no node is ready; see `nightgrid rooms` for when the rooms are free"
	case len(nodes) == 0:
		return "no node is ready; see `nightgrid nodes`"
	case unfit == nil:
		return "the nodes are busy with earlier jobs"
	}
	if needs.Time = 0; scheduler.Feasible(&needs, nodes) == nil {
		return "it could not finish before the room is needed, and waits for a longer free time"
	}
	return fmt.Sprintf("of the nodes that are ready, %v", unfit)
}
