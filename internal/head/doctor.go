package head

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/journal"
)

// doctor lists what is wrong, the worst first. A quick one sends nothing on the networks.
func (h *Head) doctor(ctx context.Context, quick bool) []api.Finding {
	if quick {
		return h.diagnose(nil)
	}
	surveyed := make([][]api.Finding, len(h.networks))
	var surveys sync.WaitGroup
	for i, network := range h.networks {
		surveys.Go(func() { surveyed[i] = h.diagnoseNetwork(ctx, network) })
	}
	surveys.Wait()
	return h.diagnose(slices.Concat(surveyed...))
}

func (h *Head) diagnose(surveyed []api.Finding) []api.Finding {
	findings := slices.Concat(surveyed, h.fetches.findings(), h.diagnoseHeads())
	h.journal.View(func(state *journal.State) {
		for _, machine := range state.Machines {
			findings = append(findings, h.diagnoseBoot(machine)...)
		}
		findings = append(findings, h.planner(state).diagnoseRooms()...)
		findings = append(findings, h.planner(state).diagnoseLending()...)
		if seen := h.seen(state); len(seen) > 0 {
			findings = append(findings, api.Finding{Code: "not-approved", Severity: api.Note, Subject: "machines",
				Cause: fmt.Sprintf("%d have asked to boot and are not approved, so they get nothing from this head", len(seen)),
				Next:  "find yours in `nightgrid nodes`, and run `nightgrid node approve NAME`"})
		}
	})
	order := []api.Severity{api.Problem, api.Warning, api.Note}
	slices.SortStableFunc(findings, func(a, b api.Finding) int {
		return cmp.Or(slices.Index(order, a.Severity)-slices.Index(order, b.Severity), cmp.Compare(a.Subject, b.Subject))
	})
	return append([]api.Finding{}, findings...)
}

func (h *Head) ports() string {
	return fmt.Sprintf("UDP 67, 69 and 4011, TFTP's replies from any port, and TCP %d", h.port.number())
}

func (h *Head) diagnoseNetwork(ctx context.Context, network *bootserver.Network) (findings []api.Finding) {
	add := func(code string, severity api.Severity, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: severity, Subject: fmt.Sprintf("%v on %s", network.Subnet, network.Interface), Cause: printable(cause, maxReason), Next: next})
	}
	if network.IsProxy() || network.Relayed() {
		add("ask-the-owner", api.Note, "this network has an owner, whose help you may need",
			fmt.Sprintf("ask for: a fixed address for the head (%v); that address as a further DHCP helper on each room's router, and as trusted for DHCP snooping; "+
				"%s open from the rooms to it; PortFast on the PCs' ports; and no boot file for these PCs", network.Address, h.ports()))
	}
	if network.Relayed() {
		return findings
	}
	rivals, err := network.Survey(ctx)
	if err != nil {
		add("survey-failed", api.Problem, err.Error(), "check that the interface is up")
	}
	for _, rival := range rivals {
		switch {
		case rival.GivesLeases && !network.IsProxy() && !network.Shared:
			add("other-dhcp", api.Problem, fmt.Sprintf("the DHCP server at %v hands out addresses here too", rival.Address),
				"remove dhcp_range so that the head only adds a boot file, or unplug that server")
		case rival.Boots:
			add("other-pxe", api.Warning, fmt.Sprintf("the server at %v offers a boot file of its own (%q), which firmware and shim may prefer to ours", rival.Address, rival.BootFile),
				"ask its owner to leave out the boot file and next-server (options 66 and 67) for the MAC addresses in `nightgrid nodes`")
		}
	}
	if err == nil && network.IsProxy() && !slices.ContainsFunc(rivals, func(r bootserver.Rival) bool { return r.GivesLeases }) {
		add("no-dhcp", api.Warning, "no DHCP server offered an address, and the head gives none here",
			"add --dhcp-range if the network is yours alone; if its server answers only known machines, have yours registered")
	}
	return findings
}

// treeDelay is shorter than spanning tree's, and longer than a slow DHCP server's.
const treeDelay = 10 * time.Second

// diagnoseBoot says where a machine's last boot stopped, and why.
func (h *Head) diagnoseBoot(machine journal.Machine) (findings []api.Finding) {
	record := h.boot.record(machine.MAC)
	add := func(code string, severity api.Severity, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: severity, Subject: string(machine.Name), Cause: cause, Next: next})
	}
	if record.networkWait > treeDelay {
		add("spanning-tree", api.Warning, fmt.Sprintf("its link was up for %v before DHCP answered, as when spanning tree blocks a port", record.networkWait.Round(time.Second)),
			"ask the network's owner to make its port an edge port (PortFast)")
	}
	stage, patience := record.stage, 15*time.Second
	if stage == bootserver.StageKernel || stage == bootserver.StageInitramfs {
		patience = 90 * time.Second
	}
	if stage == "" || time.Since(record.reached) < patience {
		if stage = ""; record.failures > 0 {
			stage = record.failedAt
		}
	}
	if record.claimant.recent() {
		cause, next := splitAdvice(record.claimant.refusal)
		add(record.claimant.code, api.Problem, fmt.Sprintf("%v ago, %s", time.Since(record.claimant.refused).Round(time.Second), cause), next)
	}
	// A boot whose TPM was refused looks like one that never called back.
	explained := record.claimant.recent() && record.claimant.code == wrongTPM && stage == bootserver.StageInitramfs
	if explained || record.excused || record.outlivedBy(h.roster.presence(machine.Name)) {
		stage = ""
	}
	if cause, next := h.explainStop(stage, record.client); cause != "" {
		add("stopped-after-"+string(stage), api.Problem, cause, next)
	}
	if record.refusal != "" && !record.desktop {
		cause, next := splitAdvice(record.refusal)
		add("no-boot-file", api.Warning, "it got no boot file: "+cause, next)
	}
	return findings
}

// splitAdvice parts an error's cause from its fix.
func splitAdvice(text string) (cause, next string) {
	at := strings.LastIndex(text, "; ")
	if at < 0 {
		return text, "mend that"
	}
	return text[:at], text[at+2:]
}

func (h *Head) explainStop(stage bootserver.Stage, client bootserver.Client) (cause, next string) {
	switch {
	case stage == bootserver.StageOffer:
		return "it was offered a boot file and fetched none: a firewall blocks it, it got no address, or it took another server's file",
			"open " + h.ports() + " on the head and on the way to it; `nightgrid doctor` names other servers"
	case stage == bootserver.StageLoader && client.Firmware.IsPi():
		return "it fetched part of its firmware and no kernel", "check its power supply; give a Pi 3 the card from `nightgrid kit sd`, and a Pi 4 or 5 a current bootloader"
	case stage == bootserver.StageLoader:
		return fmt.Sprintf("it fetched a loader and no kernel: a firewall blocks TCP %d, or Secure Boot refused the loader", h.port.number()),
			"open that port; in the PC's firmware, allow the Microsoft third-party UEFI CA"
	case stage == bootserver.StageKernel:
		return "it fetched the kernel and no initramfs: Secure Boot refused the kernel, or the link is too poor", "use Debian's signed kernel; check its cable"
	case stage == bootserver.StageInitramfs:
		return "it fetched its system and never called back: its network card has no driver, or it gets no address under Linux",
			"read the cause on its screen; for a new card, make a kit from a newer kernel with `nightgrid kit fetch --kernel`"
	case stage == stageEnrolled:
		return "its agent enrolled and did not connect", "read the cause on its screen"
	}
	return "", ""
}
