package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/mac"
	"nightgrid/internal/room"
)

// approval is a machine as it is, and what it is to become.
type approval struct {
	machine journal.Machine
	change  api.NodeChange
	where   string // to put before an error
}

func (h *Head) importInventory(_ context.Context, _ caller, rows []api.Listed) (api.None, error) {
	if len(rows) > api.MaxInventory {
		return api.None{}, badRequest(fmt.Errorf("an inventory can list %d machines; split it", api.MaxInventory))
	}
	return api.None{}, h.journal.Update(func(tx *journal.Tx) error {
		approvals, lines := make([]approval, len(rows)), map[mac.Address]int{}
		for i, row := range rows {
			address, err := mac.Parse(row.MAC)
			if first, twice := lines[address]; err == nil && twice {
				err = fmt.Errorf("%v is on line %d too; list each machine once", address, first)
			} else if err == nil && !address.IsUnicast() {
				err = fmt.Errorf("no network card has the address %s; check it", row.MAC)
			}
			if err != nil {
				return badRequest(fmt.Errorf("line %d: %w", row.Line, err))
			}
			machine, _, _ := h.findMachine(tx.State, address.String())
			lines[address], approvals[i] = row.Line, approval{machine, row.NodeChange, fmt.Sprintf("line %d: ", row.Line)}
		}
		_, err := h.approve(tx, approvals)
		return err
	})
}

// approve lets machines boot, and renames or moves them: all of them, or none.
func (h *Head) approve(tx *journal.Tx, approvals []approval) ([]journal.Machine, error) {
	names, addresses, givenTo := map[job.NodeName]bool{}, map[mac.Address]netip.Addr{}, map[netip.Addr]bool{}
	for name := range tx.Machines {
		names[name] = true
	}
	for _, a := range approvals {
		delete(names, a.machine.Name) // so that two can swap
	}
	changed := make([]journal.Machine, len(approvals))
	for i, a := range approvals {
		machine, err := h.changedBy(tx.State, a)
		if err == nil && (names[machine.Name] || givenTo[a.change.Address]) {
			err = fmt.Errorf("another node has the name %s or its address; choose another, or forget that node", machine.Name)
		}
		if err != nil {
			return nil, badRequest(fmt.Errorf("%s%w", a.where, err))
		}
		if changed[i], names[machine.Name] = machine, true; a.change.Address.IsValid() {
			addresses[machine.MAC], givenTo[a.change.Address] = a.change.Address, true
		}
	}
	if len(addresses) > 0 {
		longest := slices.MaxFunc(h.networks, func(a, b *bootserver.Network) int { return cmp.Compare(a.LeaseTime, b.LeaseTime) })
		if err := h.boot.server.Leases.Fix(addresses, longest.LeaseTime, time.Now()); err != nil {
			return nil, badRequest(err)
		}
	}
	for i, a := range approvals {
		if _, known := tx.Machines[a.machine.Name]; known && changed[i].Name != a.machine.Name {
			h.evict(tx, a.machine)
		}
	}
	for _, machine := range changed {
		if _, known := tx.ByMAC(machine.MAC); !known {
			tx.After(func() { h.boot.update(machine.MAC, func(record *bootRecord) { record.refusal = "" }) }) // it was for want of approval
		}
		machine = h.placed(tx.State, machine)
		if tx.Do(journal.Change{Put: &machine}); addresses[machine.MAC].IsValid() {
			tx.Do(journal.Change{Lease: &journal.Lease{Machine: machine.MAC, Address: addresses[machine.MAC]}})
		}
	}
	return changed, nil
}

func (h *Head) changedBy(state *journal.State, a approval) (machine journal.Machine, err error) {
	machine = a.machine
	if machine.Name, err = parseNodeName(string(cmp.Or(a.change.Name, machine.Name))); err != nil {
		return machine, err
	}
	if a.change.Room != "" {
		if machine.Room, err = room.ParseName(a.change.Room); err != nil {
			return machine, err
		}
	}
	fixing := a.change.Address.IsValid()
	machine.Fixed = machine.Fixed || fixing
	switch {
	case !machine.MAC.IsUnicast() && (fixing || machine.Name != a.machine.Name):
		return machine, fmt.Errorf("%s joined with a token; name it with its agent's --name", a.machine.Name)
	case fixing && !slices.ContainsFunc(h.networks, func(n *bootserver.Network) bool { return n.CanGive(a.change.Address) }):
		return machine, errors.New(a.change.Address.String() + " is not the head's to give; choose a free address in a subnet that has a dhcp_range")
	case machine.Name != a.machine.Name:
		return machine, h.checkIdle(state, a.machine)
	}
	return machine, nil
}
