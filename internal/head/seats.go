package head

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"nightgrid/images"
	"nightgrid/images/store"
	"nightgrid/internal/account"
	"nightgrid/internal/api"
	"nightgrid/internal/config"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/loginscreen"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
)

// A seat is a PC whose desktop comes from the head. It runs the agent all day.

// loginScreenMemory is kept from jobs that run behind one.
const loginScreenMemory = 384 * quantity.MiB

// desktopName is "" for a machine that is to use its own system.
func (p *planner) desktopName(machine journal.Machine) job.Image {
	if !isBooted(machine) {
		return ""
	}
	if name := cmp.Or(p.Node(machine.Name).Desktop, p.settingsOf(machine).Desktop); name != config.LocalDesktop {
		return name
	}
	return ""
}

func (p *planner) archOf(machine journal.Machine) images.Arch {
	return cmp.Or(p.boot.record(machine.MAC).client.Arch, images.Arch(machine.Hardware.Arch))
}

// desktopOf finds none if the image is missing, so that a PC with its own system falls back on that.
func (p *planner) desktopOf(machine journal.Machine) (desktop link.Desktop, found bool) {
	name := p.desktopName(machine)
	if name == "" || !p.is(journal.Head) { // only a head has the images
		return desktop, name != ""
	}
	for _, b := range store.Find(p.images.Builds(), 0, name) {
		if b.Desktop && images.Arch(b.Arch) == p.archOf(machine) {
			settings := p.settingsOf(machine)
			return link.Desktop{
				Build: b.Manifest, Keyboard: p.Desktop.Keyboard, Language: p.Desktop.Language, Zone: zoneName(cmp.Or(p.Desktop.Zone, settings.Zone)), Guests: settings.Guests,
			}, true
		}
	}
	return desktop, false
}

func zoneName(zone *time.Location) string {
	if zone != time.Local {
		return zone.String()
	}
	file, _ := os.Readlink("/etc/localtime")
	_, name, _ := strings.Cut(file, "zoneinfo/")
	return cmp.Or(name, "UTC")
}

func (p *planner) isSeat(machine journal.Machine) bool {
	_, found := p.desktopOf(machine)
	return found || machine.Session != nil
}

func (p *planner) harvests(machine journal.Machine) bool {
	return p.settingsOf(machine).Harvest && p.isSeat(machine)
}

// isTaken is true while someone is logged in at a seat, or has just touched it. A session
// whose PC has lost its power stays in the journal until the next boot, and does not count.
func (p *planner) isTaken(machine journal.Machine) bool {
	present := p.roster.presence(machine.Name)
	return present.live() && (machine.Session != nil || present.seat.Attended)
}

// seatOrders amends the orders of a PC that needs no restart to become a desktop.
func (p *planner) seatOrders(machine journal.Machine, orders link.Orders) link.Orders {
	plan, harvests := p.planOf(machine), p.harvests(machine)
	desktop, _ := p.desktopOf(machine)
	switchedOnByHand := plan.Mode == room.Off && p.boot.record(machine.MAC).called.After(plan.Since)
	orders.Wake, orders.Seat = nil, &link.Seat{Desktop: desktop, Shown: plan.Mode == room.Desktop || switchedOnByHand, Harvest: harvests, Quiet: p.Desktop.Quiet}
	dismissed := plan.Mode == room.Grid && p.roster.presence(machine.Name).dismissed
	if harvests && plan.Mode != room.Off && !dismissed {
		orders.Left = 0
	}
	if orders.Then == link.Restart || orders.Seat.Shown || machine.Session != nil || p.isTaken(machine) {
		orders.Then = link.Stay
	}
	return orders
}

// describeSeat gives no state if the PC is the jobs'.
func (p *planner) describeSeat(machine journal.Machine, present presence) (state api.NodeState, note string) {
	switch seat := present.seat; {
	case machine.Session != nil:
		return api.Desktop, machine.Session.Owner.Name + " is logged in"
	case seat.Failure != "" && seat.Build == job.Digest{}:
		note = "its desktop failed"
	case seat.Greeting && seat.Attended:
		note = "someone is at the login screen"
	case seat.Greeting:
		note = "at the login screen"
	case seat.Attended || p.planOf(machine).Mode == room.Desktop && p.isSeat(machine):
		note = "its desktop is starting"
	}
	if note != "" && p.forJobs(machine) < 0 {
		state = api.Desktop
	}
	return state, note
}

// desktopDrivers starts to fetch them if they are missing.
func (h *Head) desktopDrivers(arch images.Arch, release string) (dir string, present bool) {
	if dir, present = h.options.Cache.DesktopDrivers(release); !present {
		h.fetch(fmt.Sprintf("the %s drivers for desktops", arch), func() error { return h.options.Cache.EnsureDesktopDrivers(h.ctx, arch, h.options.Log) })
	}
	return dir, present
}

// prepareDesktops fetches drivers before the first PC needs them, and again after a new kit.
func (h *Head) prepareDesktops() {
	for _, b := range h.images.Builds() {
		if b.Desktop && !b.Retired && h.boot.server != nil {
			if kit, err := h.boot.Kit(images.Arch(b.Arch)); err == nil {
				h.desktopDrivers(kit.Arch, kit.Release)
			}
		}
	}
}

func (p *planner) diagnoseSeats(name job.RoomName, machines []journal.Machine) (findings []api.Finding) {
	reported := map[string]bool{}
	add := func(code string, severity api.Severity, subject, cause, next string) {
		if !reported[subject+cause] {
			reported[subject+cause], findings = true, append(findings, api.Finding{Code: code, Severity: severity, Subject: subject, Cause: cause, Next: next})
		}
	}
	checked := map[link.Desktop]bool{}
	for _, machine := range machines {
		desktop, found := p.desktopOf(machine)
		if image, arch := p.desktopName(machine), p.archOf(machine); !found && image != "" && arch != "" {
			add("no-desktop-image", api.Problem, string(name), fmt.Sprintf("there is no desktop %.60q for %s, so its PCs are left to their own disks", image, arch),
				fmt.Sprintf("run `sudo nightgrid image add --desktop --arch %s %.60s`", arch, image))
		}
		if failure := p.roster.presence(machine.Name).seat.Failure; failure != "" {
			cause, next := splitAdvice(printable(failure, maxReason))
			add("desktop-failed", api.Problem, string(machine.Name), "its desktop did not start: "+cause, cmp.Or(next, "see `nightgrid node log "+string(machine.Name)+"`"))
		}
		if !found || checked[desktop] {
			continue
		}
		checked[desktop] = true
		if _, err := exec.LookPath(account.Checker); err != nil {
			add("no-pamtester", api.Problem, string(name), "the head cannot check passwords, so nobody can log in", "run `sudo apt install "+account.Checker+"`")
		}
		if len(fullHeads(p.state.Roll())) < 2 {
			add("desktop-needs-head", api.Note, string(name), "its desktops come from one head, and stand still while that is down", "see `nightgrid head token` for a second")
		}
		for _, need := range loginscreen.Needs(desktop) {
			if !p.images.Holds(desktop.Build, need.File) {
				add("desktop-setting", api.Warning, string(name), "its desktop does not know the "+need.Setting, "correct it under [desktop] in the config")
			}
		}
	}
	return findings
}
