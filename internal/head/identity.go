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

// The codes of doctor's findings about claimants.
const (
	secondClaimant = "second-claimant"
	wrongTPM       = "wrong-tpm"
)

// claimant is something that booted with a machine's MAC address, and was refused.
type claimant struct {
	code, refusal string
	refused       time.Time
}

func (c claimant) recent() bool { return time.Since(c.refused) < reportClaimantFor }

// vet decides whether the holder of a boot's token may become its machine. It can
// wait for a heartbeat, so it runs before the transaction that spends the token.
func (h *Head) vet(claim authority.Claim, key, signer link.Fingerprint) error {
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
	if isPinned(machine) && signer != machine.TPM {
		return refuse(h.turnAwayStranger(machine, signer))
	}
	return nil
}

func isPinned(machine journal.Machine) bool { return machine.TPM != link.Fingerprint{} }

// sendsToDesktop ends a boot that began before its room was needed.
func (h *Head) sendsToDesktop(machine journal.Machine) (needed bool) {
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		_, isSeat := p.desktopOf(machine)
		needed = p.planOf(machine).Mode == room.Desktop && !isSeat
	})
	if needed {
		h.boot.excuse(machine.MAC)
		h.nodeLogs.add(logKey{mac: machine.MAC}, stageGone, "its room went to desktop mode while it booted, so it restarts")
	}
	return needed
}

func (h *Head) turnAwaySecond(machine journal.Machine) error {
	h.boot.excuse(machine.MAC)
	return h.turnAway(machine, secondClaimant,
		fmt.Errorf("a second machine booted as %s while that node was running; find what else has the address %v, in the switch's table", machine.Name, machine.MAC))
}

// turnAwayStranger lets the boot count as failed, so that a PC whose TPM was
// switched off ends up on its own disk.
func (h *Head) turnAwayStranger(machine journal.Machine, signer link.Fingerprint) error {
	shown := "another TPM"
	if signer == (link.Fingerprint{}) {
		shown = "no working TPM"
	}
	return h.turnAway(machine, wrongTPM, fmt.Errorf("a machine booted as %s with %s, and that node's TPM is pinned; "+
		"if it is the same PC, switch its TPM on, or run `nightgrid node forget %[1]s` to clear the pin and approve %[3]v again", machine.Name, shown, machine.MAC))
}

// turnAway reports a claimant, and returns why.
func (h *Head) turnAway(machine journal.Machine, code string, why error) error {
	h.log.Warn("refused a claimant", "node", machine.Name, "reason", why)
	h.nodeLogs.add(logKey{mac: machine.MAC}, stageRefused, why.Error())
	h.boot.update(machine.MAC, func(record *bootRecord) { record.claimant = claimant{code, why.Error(), time.Now()} })
	return why
}
