package head

import (
	"fmt"
	"time"

	"nightgrid/internal/authority"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/room"
)

// stageRefused is a line of a node's log about a claimant.
const stageRefused = "refused"

// reportClaimantFor lets whoever runs doctor by day learn of the night.
const reportClaimantFor = 24 * time.Hour

// claimant is something that booted with a machine's MAC address, and was refused.
type claimant struct {
	code, refusal string
	refused       time.Time
}

func (c claimant) recent() bool { return time.Since(c.refused) < reportClaimantFor }

// vet decides whether the holder of a boot's token may become its machine. It can
// wait for a heartbeat, so it runs before the transaction that spends the token.
func (h *Head) vet(claim authority.Claim, key link.Fingerprint) error {
	var machine journal.Machine
	h.journal.View(func(state *journal.State) { machine = state.Machines[claim.Machine] })
	if machine.Key == key {
		return nil // it missed the first answer
	}
	if err := checkUnspent(claim, machine); err != nil {
		return refuse(err)
	}
	if h.roster.stillRuns(h.ctx, machine.Name) {
		return refuse(h.turnAwaySecond(machine))
	}
	if err := h.ctx.Err(); err != nil {
		return err
	}
	if h.sendsToDesktop(machine) {
		return &link.RefusedError{Reason: "its room is in desktop mode", Desktop: true}
	}
	return nil
}

// sendsToDesktop ends a boot that began before its room was needed.
func (h *Head) sendsToDesktop(machine journal.Machine) (needed bool) {
	h.journal.View(func(state *journal.State) { needed = h.planner(state).planOf(machine).Mode == room.Desktop })
	if needed {
		h.boot.excuse(machine.MAC)
		h.nodeLogs.add(logKey{mac: machine.MAC}, stageGone, "its room went to desktop mode while it booted, so it restarts")
	}
	return needed
}

func (h *Head) turnAwaySecond(machine journal.Machine) error {
	h.boot.excuse(machine.MAC)
	return h.turnAway(machine, "second-claimant",
		fmt.Errorf("a second machine booted as %s while that node was running; find what else has the address %v, in the switch's table", machine.Name, machine.MAC))
}

// turnAway reports a claimant, and returns why.
func (h *Head) turnAway(machine journal.Machine, code string, why error) error {
	h.log.Warn("refused a claimant", "node", machine.Name, "reason", why)
	h.nodeLogs.add(logKey{mac: machine.MAC}, stageRefused, why.Error())
	h.boot.update(machine.MAC, func(record *bootRecord) { record.claimant = claimant{code, why.Error(), time.Now()} })
	return why
}
