package head

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/room"
	"nightgrid/internal/spelling"
	"nightgrid/scheduler"
)

// freeName makes a name from the end of a card's address that no machine has.
func freeName(state *journal.State, address mac.Address) job.NodeName {
	name := job.NodeName(fmt.Sprintf("pc-%x", address[3:]))
	if _, taken := state.Machines[name]; taken {
		return job.NodeName(fmt.Sprintf("pc-%x", address[:]))
	}
	return name
}

// seen lists the machines that have asked to boot and are not approved.
func (h *Head) seen(state *journal.State) (machines []journal.Machine) {
	for _, address := range h.boot.callers() {
		if _, approved := state.ByMAC(address); !approved {
			machines = append(machines, journal.Machine{Name: freeName(state, address), MAC: address})
		}
	}
	return machines
}

func (h *Head) listNodes() []api.Node {
	nodes := []api.Node{}
	h.journal.View(func(state *journal.State) {
		p := h.planner(state).kinds()
		for _, machine := range state.Machines {
			nodes = append(nodes, p.describeNode(machine))
		}
		for _, machine := range h.seen(state) {
			nodes = append(nodes, p.describeNode(machine))
		}
	})
	slices.SortFunc(nodes, func(a, b api.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.MAC, b.MAC)) })
	return nodes
}

func (k kinds) describeNode(machine journal.Machine) api.Node {
	state := k.state
	var report desktopReport
	if state.Machines[machine.Name].Name != "" {
		k.power.with(machine.Name, func(s *powerState) { report = s.desktop })
	}
	hardware, used, present, boot := machine.Hardware, state.Queue.Used(machine.Name), k.roster.presence(machine.Name), k.boot.record(machine.MAC)
	node := api.Node{
		Name: machine.Name, MAC: machine.MAC.String(), Room: k.roomOf(machine), Firmware: string(boot.client.Firmware),
		Arch: printable(hardware.Arch, maxName), CPUs: hardware.CPUs, UsedCPUs: used.CPUs, Memory: hardware.Memory, UsedMemory: used.Memory,
		Jobs: len(state.Queue.Running(machine.Name)), CPUModel: printable(hardware.CPUModel, maxName), Model: printable(hardware.Model, maxName),
		Kernel: printable(hardware.Kernel, maxName), Drivers: hardware.Drivers, NoLimits: hardware.NoLimits, Lockdown: hardware.Lockdown,
		Watchdog: hardware.Watchdog, WakeOnLAN: hardware.Wakes, Gflops: hardware.Flops / 1e9, Features: k.Node(machine.Name).Features,
	}
	if hardware.CPUs > 0 {
		node.Speed = k.speedOf(machine, present.condition.Throttling)
	}
	if machine.Faulty {
		node.Note = whyFaulty + "; mend it, then run `nightgrid node resume`"
	}
	if address := cmp.Or(present.address, state.Leases[machine.MAC].Address); address.IsValid() {
		node.Address = address.String()
	}
	var seated api.NodeState
	if present.live() && node.Note == "" {
		seated, node.Note = k.describeSeat(machine, present)
	}
	switch {
	case state.Machines[machine.Name].Name == "":
		node.State = api.Seen
	case boot.booting() && boot.admitted.After(present.heard):
		node.State = api.Booting
	case present.live() && hardware.CPUs == 0: // its hello is not on disk yet
		node.State = api.Booting
	case seated != "":
		node.State = seated
	case present.live() && machine.Drained:
		node.State = api.Drained
	case present.live() && node.Jobs > 0:
		node.State = api.Busy
	case present.live():
		node.State = api.Ready
	case present.waits() && !k.leads():
		node.State, node.Note = api.Waiting, "no head leads"
	case report.fresh() && report.time.After(present.heard):
		node.State, node.Note = api.Desktop, report.occupied
	case k.walkedIn(machine):
		node.State, node.Note = api.Desktop, "someone took it back with a key"
	case k.planOf(machine).Mode == room.Desktop && (boot.desktop && boot.called.After(present.heard) || isBooted(machine) && present.farewell != nil && present.farewell.Exit == link.Restart):
		node.State = api.Desktop
	case node.Jobs > 0 || !present.heard.IsZero() && present.farewell == nil && !boot.called.After(present.heard):
		node.State = api.Lost
	default:
		node.State = api.Off
	}
	return node
}

// findMachine takes a name or a MAC address. An address may be new to the head.
func (h *Head) findMachine(state *journal.State, text string) (machine journal.Machine, approved bool, err error) {
	name := job.NodeName(strings.ToLower(strings.TrimSpace(text)))
	if machine, found := state.Machines[name]; found {
		return machine, true, nil
	}
	if address, err := mac.Parse(text); err == nil && address.IsUnicast() {
		if machine, found := state.ByMAC(address); found {
			return machine, true, nil
		}
		return journal.Machine{Name: freeName(state, address), MAC: address}, false, nil
	}
	matches := slices.DeleteFunc(h.seen(state), func(m journal.Machine) bool { return m.Name != name })
	if len(matches) == 1 {
		return matches[0], false, nil
	} else if len(matches) > 1 {
		return machine, false, badRequest(fmt.Errorf("%d new machines would be called %s; give the MAC address", len(matches), name))
	}
	var names []string
	for name := range state.Machines {
		names = append(names, string(name))
	}
	hint := "`nightgrid nodes` lists them"
	if nearest, found := spelling.Nearest(text, slices.Sorted(slices.Values(names))); found {
		hint = "did you mean " + nearest + "?"
	}
	return machine, false, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no node %.70q; %s", text, hint)}
}

func (h *Head) nodeLog(text string) (lines []api.LogLine, err error) {
	h.journal.View(func(state *journal.State) {
		var machine journal.Machine
		machine, _, err = h.findMachine(state, text)
		lines = h.nodeLogs.get(logKeyOf(machine.Name, machine.MAC))
		for _, finding := range h.diagnoseBoot(machine) {
			lines = append(lines, api.LogLine{Time: time.Now(), Stage: "cause", Text: finding.Cause}, api.LogLine{Time: time.Now(), Stage: "next", Text: finding.Next})
		}
	})
	return lines, err
}

func (h *Head) changeNode(text string, action api.NodeAction, change api.NodeChange) (node api.Node, err error) {
	err = h.journal.Update(func(tx *journal.Tx) error {
		machine, approved, err := h.findMachine(tx.State, text)
		switch {
		case err != nil:
		case action == api.Approve:
			var changed []journal.Machine
			if changed, err = h.approve(tx, []approval{{machine, change, ""}}); err == nil {
				machine = changed[0]
			}
		case action == api.Forget:
			err = h.forget(tx, machine)
		case !approved:
			err = badRequest(fmt.Errorf("%s is not approved; run `nightgrid node approve %v` first", machine.Name, machine.MAC))
		case action == api.Wake:
			err = h.planner(tx.State).wakeByHand(machine)
		case action == api.Drain:
			machine.Drained = true
			tx.Do(journal.Change{Put: &machine})
			h.orderSaves(tx)
		case action == api.Resume:
			machine.Drained, machine.Faulty = false, false
			tx.DoQueue(scheduler.Change{Pardon: machine.Name})
			h.boot.forgive(machine.MAC)
			machine = h.endWalkIn(tx, machine)
		default:
			err = badRequest(errors.New("this head knows no such action; use a command of the same release"))
		}
		node = h.planner(tx.State).kinds().describeNode(machine)
		return err
	})
	return node, err
}

func (h *Head) endWalkIn(tx *journal.Tx, machine journal.Machine) journal.Machine {
	machine.WalkIn = time.Time{}
	tx.Do(journal.Change{Put: &machine})
	h.roster.with(machine.Name, func(node *presence) {
		if node.farewell != nil {
			node.farewell = &link.Farewell{Exit: node.farewell.Exit}
		}
	})
	return machine
}

func (p *planner) wakeByHand(machine journal.Machine) error {
	if !isBooted(machine) {
		return badRequest(fmt.Errorf("%s joined with a token, so the head knows no card of it; switch it on by hand", machine.Name))
	}
	p.power.with(machine.Name, func(s *powerState) {
		s.tries, s.first, s.tried = 1, time.Now(), time.Now()
		p.switchPlug(machine, s, plugOn)
	})
	p.sendWake(machine, p.chooseWakers(p.members()[p.roomOf(machine)])[p.roomOf(machine)])
	return nil
}

func (h *Head) forget(tx *journal.Tx, machine journal.Machine) error {
	if err := h.checkIdle(tx.State, machine); err != nil {
		return badRequest(err)
	}
	h.evict(tx, machine)
	tx.After(func() {
		h.boot.forget(machine.MAC)
		h.nodeLogs.forget(logKeyOf(machine.Name, machine.MAC))
	})
	return nil
}

func (h *Head) checkIdle(state *journal.State, machine journal.Machine) error {
	if machine.Session != nil && h.roster.presence(machine.Name).live() {
		return fmt.Errorf("%s is logged in at %s; wait until they have logged out", machine.Session.Owner.Name, machine.Name)
	}
	if state.Queue.Used(machine.Name).CPUs > 0 {
		return fmt.Errorf("%s is running jobs; run `nightgrid node drain %[1]s` and wait for them, or cancel them", machine.Name)
	}
	return nil
}

// evict takes an idle machine's name away. Its agent is refused when it calls
// again, and a booted machine then restarts.
func (h *Head) evict(tx *journal.Tx, machine journal.Machine) {
	tx.Do(journal.Change{Forget: machine.Name})
	h.roster.drop(machine.Name)
}
