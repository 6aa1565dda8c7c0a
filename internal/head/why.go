package head

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// wakeTime is about how long a PC takes from its magic packet to its first job.
const wakeTime = time.Minute

// whyWaiting explains a pending task to its owner, in one line.
func (p *planner) whyWaiting(j *scheduler.Job, number int) string {
	if obstacle := p.state.Queue.Obstacle(j, number, p.Policy); obstacle != "" {
		return obstacle
	}
	if away := p.waitsForHead(j.Spec); away != "" {
		return away
	}
	kinds, spec, now := p.kinds(), j.SpecOf(number), p.journalNow
	nodes, needs := kinds.working(), *spec
	task := j.Task(number)
	needs.Time, needs.Sleeps, needs.Warning = task.MustFit(spec), false, job.Warning{}
	if fetching := p.fetches.findings(); len(fetching) > 0 && (len(nodes) == 0 || scheduler.Feasible(spec, nodes, now) != nil) {
		return fetching[0].Subject + ": " + fetching[0].Cause
	}
	for i := range nodes {
		nodes[i].Windows = nodes[i].Windows[:min(1, len(nodes[i].Windows))]
	}
	unfit := scheduler.Feasible(&needs, nodes, now)
	switch {
	case task.IsAsleep() && !slices.ContainsFunc(kinds.known(), func(n scheduler.Node) bool { return n.Processor.Runs(task.Sleep.Save.Processor) }):
		return fmt.Sprintf("no node's CPU can run its saved state; to do without that, run `nightgrid retry --afresh %d`", j.ID)
	case (needs.Time > spec.Time || task.Slept().Wakeful) && scheduler.Feasible(&needs, kinds.known(), now) != nil:
		return fmt.Sprintf("it cannot sleep, and needs longer than any room is free; mend the cause and run `nightgrid retry %d`, or split it into shorter jobs", j.ID)
	case len(nodes) == 0 && len(p.schedules) > 0:
		return "no node is ready; see `nightgrid rooms` for when the rooms are free"
	case len(nodes) == 0:
		return "no node is ready; see `nightgrid nodes`"
	case task.IsAsleep() && !slices.ContainsFunc(nodes, func(n scheduler.Node) bool { return n.Processor.Runs(task.Sleep.Save.Processor) }):
		return "no node that is ready has a CPU that can run its saved state"
	case unfit == nil:
		return "the nodes are busy with other jobs"
	}
	if needs.Time = 0; scheduler.Feasible(&needs, nodes, now) == nil {
		return "it could not finish before the room is needed, and waits for a longer free time"
	}
	return fmt.Sprintf("of the nodes that are ready, %v", unfit)
}

func (h *Head) why(who caller, ref job.Ref) (why api.Why, err error) {
	err = (&jobReader{Head: h, who: who, ref: ref}).read(func(state *journal.State, j *scheduler.Job) {
		why = api.Why{Job: summarise(j, ref), Priority: j.Spec.Priority, Refused: []api.Refused{}}
		if number, waits := j.FirstPending(ref); waits {
			h.planner(state).explain(j, number, &why)
		} else if why.State == job.Running {
			why.Waits = h.planner(state).waitsForHead(j.Spec)
		}
	})
	return why, err
}

// explain names no other job and no other user.
func (p *planner) explain(j *scheduler.Job, number int, why *api.Why) {
	kinds, absent := p.kinds(), map[job.NodeName]string{}
	var nodes []scheduler.Node
	for _, machine := range p.state.Machines {
		node := kinds.describeNow(machine)
		reason, returns := p.absence(machine)
		if reason != "" {
			absent[machine.Name], node.Windows = reason, later(node.Windows, p.journalNow.Add(wakeTime))
		}
		if returns && node.CPUs > 0 {
			nodes = append(nodes, node)
		}
	}
	e := p.state.Queue.Explain(j, number, p.journalNow, nodes, p.Policy)
	why.Waits, why.Ahead, why.Start, why.Seconds, why.Overdue = p.whyWaiting(j, number), e.Ahead, second(e.Start), e.Run.Seconds(), e.Overdue
	reasons := map[string][]job.NodeName{}
	for name := range p.state.Machines {
		reason := string(e.Refused[name])
		if !e.Refused[name].Lasts() {
			reason = cmp.Or(absent[name], reason)
		}
		if reason != "" {
			reasons[reason] = append(reasons[reason], name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		slices.Sort(reasons[reason])
		why.Refused = append(why.Refused, api.Refused{Reason: reason, Nodes: reasons[reason]})
	}
}

// absence says why a machine takes no work now, and whether it will without a person's help.
func (p *planner) absence(machine journal.Machine) (reason string, returns bool) {
	present, plan := p.roster.presence(machine.Name), p.planOf(machine)
	returns = isBooted(machine) || present.live()
	switch {
	case machine.Drained:
		return "drained", false
	case p.isTaken(machine):
		return "someone is using it", returns
	case plan.Mode != room.Grid && p.forJobs(machine) < 0:
		return "its room is in " + string(plan.Mode) + " mode: " + plan.Why, returns && (plan.Why != room.ByHand || !plan.Until.IsZero())
	case p.forJobs(machine) < 0:
		return "its room is about to be needed", returns
	case !present.live() || present.dismissed:
		return "not running", returns && !p.walkedIn(machine)
	}
	return "", true
}

// later leaves out the part of the windows before a time.
func later(windows []scheduler.Window, from time.Time) []scheduler.Window {
	if windows == nil {
		return []scheduler.Window{{Start: from}}
	}
	if len(windows) > 0 && windows[0].Start.Before(from) {
		return append([]scheduler.Window{{Start: from, End: windows[0].End}}, windows[1:]...)
	}
	return windows
}
