package head

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// maxForecasts bounds the waiting jobs on a week, since each costs as much as `why`.
const maxForecasts = 3

func (h *Head) overviewRoutes() map[string]handler {
	return map[string]handler{
		"GET /v1/queue":             reply(h.pageOfJobs),
		"GET /v1/nights":            reply(func(*http.Request, caller) ([]api.Night, error) { return h.listNights(), nil }),
		"GET /v1/rooms/{room}/week": reply(h.describeWeek),
		"GET /v1/nodes/{node}/trend": reply(func(r *http.Request, _ caller) (trend api.Trend, err error) {
			var machine journal.Machine
			h.journal.View(func(state *journal.State) { machine, _, err = h.findMachine(state, r.PathValue("node")) })
			return h.trends.Get(machine.Name, time.Now(), flag(r, "day")), err
		}),
		showRoomRoute: reply(func(r *http.Request, _ caller) (described api.Room, err error) {
			h.journal.View(func(state *journal.State) {
				p := h.planner(state)
				if described.Name, err = p.findRoom(r.PathValue("room")); err == nil {
					described = p.describeRoom(described.Name, p.members()[described.Name])
				}
			})
			return described, err
		}),
		giveBackRoute: reply(h.giveBack),
	}
}

func totalsOf(hour journal.Hour) api.Totals {
	totals := api.Totals{
		CoreHours: hour.Usage.CoreHours, PoweredHours: hour.Usage.PoweredHours, KilowattHours: hour.Usage.WattHours / 1000,
		Completed: hour.Completed, Failed: hour.Failed, Traffic: map[room.Traffic]quantity.Bytes{},
	}
	for kind, bytes := range hour.Traffic {
		totals.Traffic[kind] = quantity.Bytes(bytes)
	}
	return totals
}

func describeHours(hours []journal.Hour, zone *time.Location) []api.Hour {
	described := []api.Hour{}
	for _, hour := range hours {
		described = append(described, api.Hour{Start: hour.Start.In(zone), Totals: totalsOf(hour)})
	}
	return described
}

func cpusOf(machines []journal.Machine) (cpus int) {
	for _, machine := range machines {
		cpus += machine.Hardware.CPUs
	}
	return cpus
}

func inZone(span room.Span, zone *time.Location) room.Span {
	return room.Span{Start: second(span.Start).In(zone), End: second(span.End).In(zone)}
}

func (h *Head) listNights() []api.Night {
	nights := []api.Night{}
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		for name, machines := range p.members() {
			settings, _ := p.Room(name)
			span := room.LastNight(p.schedules[name], settings.Zone, p.now)
			var sum journal.Hour
			for _, hour := range p.hoursOf(name, span) {
				hour.Shares = nil
				sum = sum.Plus(hour)
			}
			nights = append(nights, api.Night{
				Room: name, Span: inZone(span, settings.Zone), Ongoing: span.Contains(p.now), Totals: totalsOf(sum), NeverWoke: append([]job.NodeName{}, sum.NeverWoke...),
				CPUs: cpusOf(machines), Hours: describeHours(p.hoursOf(name, room.Span{Start: span.Start, End: p.now}), settings.Zone), Now: second(p.now).In(settings.Zone),
			})
		}
	})
	slices.SortFunc(nights, func(a, b api.Night) int { return cmp.Compare(a.Room, b.Room) })
	return nights
}

func (h *Head) describeWeek(r *http.Request, who caller) (week api.Week, err error) {
	var zone *time.Location
	var monday string
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		var name job.RoomName
		if name, err = p.findRoom(r.PathValue("room")); err != nil {
			return
		}
		settings, _ := p.Room(name)
		zone = settings.Zone
		day, misspelt := time.Parse("2006-1-2", cmp.Or(r.FormValue("day"), p.now.In(zone).Format(time.DateOnly)))
		monday = day.AddDate(0, 0, -(int(day.Weekday())+6)%7).Format(time.DateOnly)
		within, outside := room.Days(monday, "", zone, p.now)
		if misspelt != nil || outside != nil {
			err = badRequest(errors.New("write the day like 2027-01-11"))
			return
		}
		hours := p.hoursOf(name, within)
		week = api.Week{Span: inZone(within, zone), Now: second(p.now).In(zone), CPUs: cpusOf(p.members()[name]), Hours: describeHours(hours, zone)}
		if schedule := p.schedules[name]; schedule != nil {
			week.Reserved = overlapping(schedule.Reserved, within, zone)
		}
		week.Jobs = stretches(who, hours)
		if within.End.After(p.now) {
			week.Jobs = append(week.Jobs, p.forecast(who, name)...)
		}
		for at := range week.Jobs {
			week.Jobs[at].Span = inZone(week.Jobs[at].Span, zone)
		}
	})
	if err == nil {
		lessons, _ := h.planRoom(r.Context(), r.PathValue("room"), monday, "") // a calendar that cannot be read has the room reserved, and says so
		week.Lessons = overlapping(lessons, week.Span, zone)
	}
	return week, err
}

func overlapping(spans []room.Span, within room.Span, zone *time.Location) (found []room.Span) {
	for _, span := range spans {
		if span.Overlaps(within) {
			found = append(found, inZone(span, zone))
		}
	}
	return found
}

// stretches joins a job's shares of hours that follow each other.
func stretches(who caller, hours []journal.Hour) (list []api.Stretch) {
	latest := map[job.ID]int{}
	for _, hour := range hours {
		for _, share := range hour.Trimmed().Shares {
			if at, known := latest[share.Job]; known && share.First.Sub(list[at].End) < 2*saveUsageEvery {
				list[at].End = share.Last
				continue
			}
			stretch := api.Stretch{Span: room.Span{Start: share.First, End: share.Last}}
			if who.admin || who.UID == share.UID {
				stretch.ID, stretch.Name = share.Job, share.Name
			}
			latest[share.Job], list = len(list), append(list, stretch)
		}
	}
	return list
}

// forecast places those of the caller's jobs that have waited longest, and could run in the room.
func (p *planner) forecast(who caller, name job.RoomName) (list []api.Stretch) {
	var oldest []*scheduler.Job
	for j := range p.state.Queue.Jobs() {
		if (len(oldest) < maxForecasts || j.ID < oldest[maxForecasts-1].ID) && who.owns(j) && cmp.Or(j.Spec.Room, name) == name && !j.OnHold && j.State() == job.Pending {
			oldest = append(oldest, j)
			slices.SortFunc(oldest, func(a, b *scheduler.Job) int { return cmp.Compare(a.ID, b.ID) })
			oldest = oldest[:min(len(oldest), maxForecasts)]
		}
	}
	for _, j := range oldest {
		var why api.Why
		if number, waits := j.FirstPending(job.Ref{Job: j.ID}); waits {
			p.explain(j, number, &why)
		}
		start, schedule := p.now.Add(why.Start.Sub(p.journalNow)), p.schedules[name]
		if !why.Start.IsZero() && (schedule == nil || slices.ContainsFunc(schedule.Free, func(free room.Span) bool { return free.Contains(start.Add(time.Minute)) })) {
			span := room.Span{Start: start, End: start.Add(time.Duration(why.Seconds * float64(time.Second)))}
			list = append(list, api.Stretch{ID: j.ID, Name: j.Spec.Name, Span: span, Expected: true})
		}
	}
	return list
}
