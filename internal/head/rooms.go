package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/calendar"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
)

// members lists every room that has a table or a machine.
func (p *planner) members() map[job.RoomName][]journal.Machine {
	rooms := map[job.RoomName][]journal.Machine{}
	for _, settings := range p.Rooms {
		rooms[settings.Name] = nil
	}
	for _, name := range slices.Sorted(maps.Keys(p.state.Machines)) {
		machine := p.state.Machines[name]
		rooms[p.roomOf(machine)] = append(rooms[p.roomOf(machine)], machine)
	}
	if len(p.Rooms) == 0 && rooms[job.DefaultRoom] == nil && (len(rooms) == 0 || len(p.networks) > 0) {
		rooms[job.DefaultRoom] = nil // where new machines will be
	}
	return rooms
}

// roomPlan goes by a PC if the room has one, since those are what a class needs.
func (p *planner) roomPlan(name job.RoomName, machines []journal.Machine) room.Plan {
	if len(machines) > 0 {
		return p.planOf(machines[max(0, slices.IndexFunc(machines, isBooted))])
	}
	return p.plan(planKey{room: name, ours: !slices.ContainsFunc(p.networks, (*bootserver.Network).IsProxy)})
}

func (p *planner) describeRoom(name job.RoomName, machines []journal.Machine) api.Room {
	plan, usage := p.roomPlan(name, machines), p.state.Rooms[name].Usage.Plus(p.power.unsaved(name))
	r := api.Room{
		Name: name, Mode: plan.Mode, Why: plan.Why, Until: second(plan.Until), Machines: len(machines),
		CoreHours: usage.CoreHours, PoweredHours: usage.PoweredHours, KilowattHours: usage.WattHours / 1000,
	}
	if schedule := p.schedules[name]; schedule != nil && plan.Mode != room.Grid && plan.Why != room.ByHand && p.clockDoubt == "" {
		r.Until = second(room.NextStart(schedule.Free, p.now))
	} else if schedule != nil && plan.Until.Equal(schedule.Covers.End) {
		r.Until = time.Time{}
	}
	for _, machine := range machines {
		if present := p.roster.presence(machine.Name); present.live() || present.waits() {
			r.Running++
		}
	}
	for _, finding := range p.roomFindings(name, machines) {
		r.Warnings = append(r.Warnings, finding.Cause+"; "+finding.Next)
	}
	return r
}

func (h *Head) listRooms() (rooms []api.Room) {
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		for name, machines := range p.members() {
			rooms = append(rooms, p.describeRoom(name, machines))
		}
	})
	slices.SortFunc(rooms, func(a, b api.Room) int { return cmp.Compare(a.Name, b.Name) })
	return rooms
}

func (p *planner) findRoom(text string) (job.RoomName, error) {
	name, members := room.Normal(job.RoomName(text)), p.members()
	if _, found := members[name]; !found {
		names := api.Convert[string](slices.Sorted(maps.Keys(members)))
		return name, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no room %.70q; the rooms are %.500s", text, strings.Join(names, ", "))}
	}
	return name, nil
}

func (p *planner) newOverride(name job.RoomName, change api.RoomChange) (room.Override, error) {
	override := room.Override{Mode: change.Mode, Since: p.now, Forced: change.Force}
	if change.Seconds > 0 {
		override.Until = p.now.Add(time.Duration(min(change.Seconds, maxSeconds) * float64(time.Second)))
	}
	switch change.Mode {
	case api.Auto:
		return room.Override{}, nil
	case room.Desktop, room.Off:
		return override, nil
	case room.Grid:
	default:
		return override, fmt.Errorf("%.20q is no mode; write grid, desktop, off or auto", change.Mode)
	}
	if change.Force && override.Until.IsZero() {
		return override, errors.New("--force takes the room from its lessons, so it needs an end; add --for")
	}
	plan := room.Decide(room.Situation{Now: p.now, ClockTrusted: p.clockDoubt == "", Schedule: p.schedules[name], Override: override})
	if plan.Mode != room.Grid {
		return override, fmt.Errorf("%s stays a desktop: %s; to take it all the same, add --force and --for", name, plan.Why)
	}
	return override, nil
}

func (h *Head) setRoom(text string, change api.RoomChange) (described api.Room, err error) {
	var name job.RoomName
	var override room.Override
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		if name, err = p.findRoom(text); err == nil {
			if override, err = p.newOverride(name, change); err != nil {
				err = badRequest(err)
			}
		}
	})
	if err != nil {
		return described, err
	}
	givesBack := override.Mode == room.Desktop || override.Mode == room.Off
	if givesBack {
		h.unsavedOverrides.put(name, override) // no disk may stand between a teacher and the room
	}
	err = h.journal.Update(func(tx *journal.Tx) error {
		record := tx.Rooms[name]
		record.Name, record.Override = name, override
		tx.Do(journal.Change{Room: &record})
		tx.After(func() { h.unsavedOverrides.drop(name) })
		h.orderSaves(tx) // a small job's fits into the moment that it has
		return nil
	})
	if _, unsaved := h.unsavedOverrides.get(name); errors.Is(err, journal.ErrNotLeading) && h.isLone() && change.Mode == api.Auto && unsaved {
		h.unsavedOverrides.drop(name)
	} else if errors.Is(err, journal.ErrNotLeading) && h.isLone() && !givesBack {
		return described, errNoMajority
	} else if err != nil && !givesBack {
		return described, err
	}
	h.unsavedOverrides.keep()
	h.log.Info("a room was set by hand", "room", name, "mode", change.Mode)
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		described = p.describeRoom(name, p.members()[name])
	})
	return described, nil
}

func (h *Head) planRoom(ctx context.Context, text, from, to string) (lessons []room.Span, err error) {
	var p *planner
	var name job.RoomName
	h.journal.View(func(state *journal.State) {
		p = h.planner(state)
		name, err = p.findRoom(text)
	})
	if err != nil {
		return nil, err
	}
	settings, _ := p.Room(name)
	within, err := room.Days(from, to, settings.Zone, p.now)
	if err != nil {
		return nil, badRequest(err)
	}
	var dated calendar.Result
	if settings.Calendar != "" {
		stored, err := os.ReadFile(h.calendarCopy(settings))
		if err != nil {
			return nil, badRequest(fmt.Errorf("the head has no good copy of %v; see `nightgrid rooms`", settings.Calendar))
		}
		if dated, err = calendar.Read(ctx, string(stored), calendar.Query{Zone: settings.Zone, Location: settings.Location, Within: within}); err != nil {
			return nil, badRequest(err)
		}
	}
	return settings.Lessons(dated.Lessons, within), nil
}

// roomFindings are what any user may see.
func (p *planner) roomFindings(name job.RoomName, machines []journal.Machine) (findings []api.Finding) {
	add := func(code string, severity api.Severity, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: severity, Subject: string(name), Cause: cause, Next: next})
	}
	for _, finding := range p.findings {
		if finding.Subject == string(name) {
			findings = append(findings, finding)
		} else if finding.Code == configRefused {
			add(finding.Code, api.Note, "the config was not reloaded", "see `nightgrid doctor`")
		}
	}
	if p.schedules[name] != nil && p.clockDoubt != "" {
		add("clock-untrusted", api.Problem, "the head's clock cannot be trusted, so the room stays a desktop: "+p.clockDoubt,
			"turn on time synchronisation, or check `date` and run `nightgrid room confirm-clock`")
	}
	if _, configured := p.Room(name); !configured && p.roomPlan(name, machines).Why == room.NoTimetable {
		add("no-timetable", api.Warning, "it has no timetable, so it stays a desktop", fmt.Sprintf("add a [[room]] to the config, or run `nightgrid room set %s grid --for 2h`", name))
	}
	if _, unsaved := p.unsavedOverrides.get(name); unsaved {
		add("override-unsaved", api.Problem, "its mode was set by hand, and the journal does not have that yet", "free some space on the head's disk, or start the other heads")
	}
	if _, kept := p.chooseWakers(machines)[name]; !kept && p.schedules[name] != nil && p.roomPlan(name, machines).Mode == room.Grid &&
		slices.ContainsFunc(machines, func(m journal.Machine) bool { return m.Relayed }) {
		add("no-waker", api.Warning, "it lies behind a router and no node runs there, so its PCs cannot be woken", "switch one on, or give the room a power_command")
	}
	var silent []string
	for _, machine := range machines {
		p.power.with(machine.Name, func(s *powerState) {
			if s.neverWoke {
				silent = append(silent, string(machine.Name))
			}
		})
	}
	if len(silent) > 0 {
		add("never-woke", api.Warning, "these did not wake: "+strings.Join(silent, ", "),
			"turn on Wake-on-LAN and network boot in their firmware, and turn off Windows Fast Startup; a PC that is left on needs nightgrid-desktop, and a room behind a router one PC that is on")
	}
	return findings
}

// diagnoseRooms also names what falls outside the promise that rooms come back.
func (p *planner) diagnoseRooms() (findings []api.Finding) {
	for _, finding := range p.findings {
		if finding.Code == configRefused {
			findings = append(findings, finding)
		}
	}
	for name, machines := range p.members() {
		findings = append(findings, slices.DeleteFunc(p.roomFindings(name, machines), func(f api.Finding) bool { return f.Code == configRefused })...)
		findings = append(findings, p.diagnoseSeats(name, machines)...)
		settings, _ := p.Room(name)
		if len(settings.PowerCommand) > 0 {
			findings = append(findings, api.Finding{Code: "plugs-need-head", Severity: api.Note, Subject: string(name),
				Cause: "if the head dies at night, PCs whose plugs it has cut stay without power", Next: "have the plugs switch on by their own timer before school"})
		}
		for _, machine := range machines {
			findings = append(findings, p.diagnosePower(machine)...)
		}
	}
	return findings
}

func (p *planner) diagnosePower(machine journal.Machine) (findings []api.Finding) {
	add := func(code string, severity api.Severity, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: severity, Subject: string(machine.Name), Cause: cause, Next: next})
	}
	if settings, known := p.settingsOf(machine), isBooted(machine) && machine.Hardware.CPUs > 0; known && p.schedules[settings.Name] != nil {
		if !machine.Hardware.Watchdog {
			add("no-watchdog", api.Warning, "it has no hardware watchdog, so a kernel that hangs would keep it from its class", "turn the watchdog on in its firmware, if it has one")
		}
		if !machine.Hardware.Wakes && !isPi(machine) && len(settings.PowerCommand) == 0 {
			add("no-wake-on-lan", api.Note, "its network card offers no Wake-on-LAN, so it stays on when idle", "turn that on in its firmware, or give the room a power_command")
		}
	}
	p.power.with(machine.Name, func(s *powerState) {
		if s.plug.failure != nil {
			add("power-command-failed", api.Problem, s.plug.failure.Error(), "run the command by hand, and mend it")
		}
		if told := s.desktop.toldToRestart; s.desktop.fresh() && !told.IsZero() && time.Since(told) > bootTime && p.boot.record(machine.MAC).called.Before(told) {
			add("no-network-boot", api.Warning, "it was told to restart into the grid, and never asked to boot", "put the network first in its firmware's boot order")
		}
	})
	return findings
}
