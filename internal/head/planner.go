package head

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/config"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/room"
)

const (
	// leaveNow gives jobs a moment to end, and the room back within ten seconds.
	leaveNow = 5 * time.Second
	// bedtimeFor is the most that a room which is set to off has for saving its jobs.
	bedtimeFor = 10 * time.Minute
	// walkInFor is longer than anyone sits at a PC.
	walkInFor = 12 * time.Hour
)

// planner answers what each machine should be at one moment.
type planner struct {
	*Head
	*settings  // hides the head's method of that name, which could give a later one
	state      *journal.State
	now        time.Time
	journalNow time.Time // the same moment by the clock that jobs go by
	clockDoubt string
	plans      map[planKey]room.Plan
	away       []job.HeadID // nil until headsAway
}

type planKey struct {
	room job.RoomName
	// ours is true of a machine that is on no one else's network.
	ours, joined bool
	usual        bool // as if nobody had set it by hand
}

func (h *Head) planner(state *journal.State) *planner {
	p := &planner{Head: h, settings: h.settings(), state: state, now: h.options.Clock.Now(), journalNow: h.options.JobClock().Round(0), plans: map[planKey]room.Plan{}}
	if len(p.schedules) > 0 {
		p.clockDoubt = h.doubtClock(state, p.now)
	}
	return p
}

func isBooted(machine journal.Machine) bool { return machine.MAC.IsUnicast() }

func isPi(machine journal.Machine) bool {
	return strings.HasPrefix(machine.Hardware.Model, "Raspberry Pi")
}

// roomOf puts a PC that was given no room into the only one, if there is only one.
func (s *settings) roomOf(machine journal.Machine) job.RoomName {
	if machine.Room == "" && isBooted(machine) && len(s.Rooms) == 1 {
		return s.Rooms[0].Name
	}
	return cmp.Or(machine.Room, job.DefaultRoom)
}

func (p *planner) settingsOf(machine journal.Machine) *config.Room {
	settings, _ := p.Room(p.roomOf(machine))
	return settings
}

func (p *planner) planOf(machine journal.Machine) room.Plan { return p.plan(p.keyOf(machine)) }

func (p *planner) keyOf(machine journal.Machine) planKey {
	lease := p.state.Leases[machine.MAC]
	// A machine that has not had an address from us may be anywhere.
	ours := !slices.ContainsFunc(p.networks, (*bootserver.Network).IsProxy) ||
		slices.ContainsFunc(p.networks, func(n *bootserver.Network) bool { return n.CanGive(lease.Address) })
	if machine.Gateway != "" {
		ours = lease.Gateway == machine.Gateway
	}
	return planKey{room: p.roomOf(machine), ours: ours, joined: !isBooted(machine)}
}

func (p *planner) plan(key planKey) room.Plan {
	if plan, known := p.plans[key]; known {
		return plan
	}
	situation := room.Situation{Now: p.now, ClockTrusted: p.clockDoubt == "", Schedule: p.schedules[key.room]}
	if !key.usual {
		situation.Override = p.override(key.room)
	}
	switch settings, _ := p.Room(key.room); {
	case settings.AlwaysFree, key.joined, len(p.Rooms) == 0 && key.ours:
		situation.Open = &room.Span{}
	case len(p.Rooms) == 0 && len(p.networks) > 0:
		situation.Open = &room.Span{End: p.now.Add(time.Until(p.boot.enrolUntil))}
	}
	plan := room.Decide(situation)
	if plan.Mode == room.Grid && situation.Schedule != nil && (plan.Why != room.ByHand || !situation.Override.Forced) {
		for id, r := range p.council.hearsay.all() {
			if r.present() && slices.Contains(r.Needed, key.room) {
				plan = room.Plan{Mode: room.Desktop, Why: "it has lessons by the clock or the timetable of the head " + p.state.Members[id].Name}
			}
		}
	}
	p.plans[key] = plan
	return plan
}

// neededRooms have a lesson now.
func (p *planner) neededRooms() (names []job.RoomName) {
	for name, schedule := range p.schedules {
		if room.Decide(room.Situation{Now: p.now, ClockTrusted: true, Schedule: schedule}).Lesson {
			names = append(names, name)
		}
	}
	return names
}

func (p *planner) override(name job.RoomName) room.Override {
	if unsaved, found := p.unsavedOverrides.get(name); found && !unsaved.Since.Before(p.state.Rooms[name].Override.Since) {
		return unsaved
	}
	return p.state.Rooms[name].Override
}

// left is zero if the grid need never leave.
func (p *planner) left(plan room.Plan) time.Duration {
	if plan.Until.IsZero() {
		return 0
	}
	return plan.Until.Sub(p.now)
}

// forJobs is how long a job that starts now could run: zero for ever, or below zero not at all.
func (p *planner) forJobs(machine journal.Machine) time.Duration {
	switch plan := p.planOf(machine); {
	case p.isTaken(machine):
		return -1
	case plan.Mode != room.Off && p.harvests(machine):
		return 0
	case plan.Mode != room.Grid:
		return -1
	case plan.Until.IsZero():
		return 0
	default:
		return cmp.Or(p.left(plan)-link.EvictLead, -1)
	}
}

// keepsDesktop says why a machine is not to boot into the grid now, or gives "".
func (p *planner) keepsDesktop(machine journal.Machine) string {
	plan, settings := p.planOf(machine), p.settingsOf(machine)
	worthABoot := max(2*link.EvictLead, min(settings.ShortestGap, 5*time.Minute))
	switch {
	case plan.Mode != room.Grid:
		return "its room is in " + string(plan.Mode) + " mode: " + plan.Why
	case !plan.Until.IsZero() && p.left(plan) < worthABoot:
		return "its room is about to be needed"
	case p.walkedIn(machine):
		return "someone took it back with a key"
	}
	return ""
}

// walkedIn lasts until the room is next freed.
func (p *planner) walkedIn(machine journal.Machine) bool {
	walkIn := machine.WalkIn
	if heard := p.roster.presence(machine.Name); heard.farewell != nil && heard.farewell.WalkIn {
		walkIn = heard.heard // the journal may not have it yet
	}
	return time.Since(walkIn) < walkInFor && walkIn.After(p.planOf(machine).Since)
}

// timeToSave is above zero while a node that is to be switched off has jobs to
// save first. Nobody waits for such a room, unless its timetable says so.
func (p *planner) timeToSave(machine journal.Machine) time.Duration {
	key, plan := p.keyOf(machine), p.planOf(machine)
	key.usual = true
	if plan.Mode != room.Off || p.plan(key).Mode != room.Grid || !slices.ContainsFunc(p.roster.presence(machine.Name).sleepers, func(s link.Sleeper) bool {
		return p.state.Queue.Current(machine.Name, s.Attempt) && !p.state.Queue.Job(s.Attempt.Job).Tasks[s.Attempt.Task].Slept().Trouble.Own
	}) {
		return 0
	}
	left := min(bedtimeFor, bedtimeFor-p.now.Sub(plan.Since))
	return min(left, cmp.Or(p.left(p.plan(key)), left))
}

func (p *planner) orders(machine journal.Machine) link.Orders {
	plan, settings := p.planOf(machine), p.settingsOf(machine)
	orders := link.Orders{Left: p.left(plan), Notice: settings.Notice}
	if plan.Mode != room.Grid {
		orders.Left = max(leaveNow, p.timeToSave(machine))
	}
	off := plan.Mode == room.Off || settings.LeaveOff && (plan.Mode != room.Desktop || plan.Why != room.ByHand)
	switch {
	case !isBooted(machine), isPi(machine) && plan.Mode == room.Off:
		orders.Then = link.Stay
	case isPi(machine):
	case plan.Mode == room.Grid && p.roster.presence(machine.Name).dismissed:
		orders.Left, orders.Then = leaveNow, link.PowerOff
	case off:
		orders.Then = link.PowerOff
	default:
		orders.Wake = p.power.toWakeFor(machine.Name)
	}
	if p.isSeat(machine) {
		return p.seatOrders(machine, orders)
	}
	return orders
}
