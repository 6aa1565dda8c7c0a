package head

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// maxUnsavedShares lets a job that starts late in an hour still become one of its largest.
const maxUnsavedShares = 64

// chronicle gathers what each room does, until saveHours puts it into the journal.
type chronicle struct {
	mu      sync.Mutex
	unsaved journal.Hours
	// Since the last pass:
	booted map[mac.Address]int64
	ended  map[job.RoomName]*journal.Hour
	flows  map[flow]*atomic.Int64
}

type flow struct {
	room job.RoomName
	kind room.Traffic
}

func newChronicle() *chronicle {
	return &chronicle{unsaved: journal.Hours{}, booted: map[mac.Address]int64{}, ended: map[job.RoomName]*journal.Hour{}, flows: map[flow]*atomic.Int64{}}
}

func hourOf(hours map[job.RoomName]*journal.Hour, name job.RoomName) *journal.Hour {
	if hours[name] == nil {
		hours[name] = &journal.Hour{Room: name, Traffic: map[room.Traffic]int64{}}
	}
	return hours[name]
}

func (c *chronicle) sentBootFile(to mac.Address, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if bytes > 0 && len(c.booted) < maxCallers {
		c.booted[to] += bytes
	}
}

// countEnd counts a task that has its result.
func (h *Head) countEnd(tx *journal.Tx, task scheduler.Task) {
	if !task.State.Final() || task.State == job.Cancelled {
		return
	}
	name, completed := h.settings().roomOf(tx.Machines[task.Node]), task.State == job.Completed
	tx.After(func() {
		h.chronicle.mu.Lock()
		defer h.chronicle.mu.Unlock()
		if hour := hourOf(h.chronicle.ended, name); completed {
			hour.Completed++
		} else {
			hour.Failed++
		}
	})
}

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countedConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	c.bytes.Add(int64(n))
	return n, err
}

// counted has a stream's bytes, in both directions, count as its room's traffic.
func (h *Head) counted(stream net.Conn, node job.NodeName, purpose link.Purpose) net.Conn {
	var key flow
	switch purpose {
	case link.Image, link.Chunks:
		key.kind = room.ImageTraffic
	case link.Files, link.Home, link.Input, link.Output:
		key.kind = room.FileTraffic
	case link.Saves:
		key.kind = room.SaveTraffic
	default:
		return stream
	}
	h.journal.View(func(state *journal.State) { key.room = h.settings().roomOf(state.Machines[node]) })
	h.chronicle.mu.Lock()
	defer h.chronicle.mu.Unlock()
	if h.chronicle.flows[key] == nil {
		h.chronicle.flows[key] = new(atomic.Int64)
	}
	return countedConn{stream, h.chronicle.flows[key]}
}

// take gives what has been counted since the last pass.
func (c *chronicle) take(p *planner) map[job.RoomName]*journal.Hour {
	c.mu.Lock()
	defer c.mu.Unlock()
	rooms := c.ended
	c.ended = map[job.RoomName]*journal.Hour{}
	for key, counter := range c.flows {
		if bytes := counter.Swap(0); bytes > 0 {
			hourOf(rooms, key.room).Traffic[key.kind] += bytes
		}
	}
	for card, bytes := range c.booted {
		if machine, approved := p.state.ByMAC(card); approved {
			hourOf(rooms, p.roomOf(machine)).Traffic[room.BootTraffic] += bytes
		}
	}
	clear(c.booted)
	return rooms
}

// chronicleRooms adds the hours since the last pass to each room in which something happens.
func (p *pass) chronicleRooms(hours float64) {
	rooms, shares, now := p.chronicle.take(p.planner), map[job.RoomName]map[job.ID]journal.Share{}, second(p.now)
	for _, machine := range p.machines {
		name := p.roomOf(machine)
		if s := p.power.of(machine.Name); s.neverWoke && s.tries >= wakeTries && s.occasion.mode == room.Grid {
			hourOf(rooms, name).NeverWoke = append(hourOf(rooms, name).NeverWoke, machine.Name)
		}
		if !p.roster.presence(machine.Name).live() {
			continue
		}
		hour, usage := hourOf(rooms, name), p.cost(machine, hours)
		usage.CoreHours = hours * float64(p.state.Queue.Used(machine.Name).CPUs)
		if hour.Usage = hour.Usage.Plus(usage); shares[name] == nil {
			shares[name] = map[job.ID]journal.Share{}
		}
		running := p.state.Queue.Running(machine.Name)
		for _, attempt := range running {
			spec := p.state.Queue.Job(attempt.Job).Spec
			// An even split is good enough to rank jobs.
			held := shares[name][attempt.Job].CoreHours + usage.CoreHours/float64(len(running))
			shares[name][attempt.Job] = journal.Share{Job: attempt.Job, UID: spec.Owner.UID, Name: spec.Name, First: now, Last: now, CoreHours: held}
		}
	}
	for name, hour := range rooms {
		hour.Start, hour.Shares = now.Truncate(time.Hour), slices.Collect(maps.Values(shares[name]))
		p.metrics.passed(*hour)
		p.chronicle.add(*hour)
	}
}

func (c *chronicle) add(more journal.Hour) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsaved.Add(more)
	hours := slices.DeleteFunc(c.unsaved[more.Room], func(h journal.Hour) bool { return more.Start.Sub(h.Start) > journal.HoursKept })
	for at := range hours {
		hours[at].Shares = hours[at].Shares[:min(len(hours[at].Shares), maxUnsavedShares)]
	}
	c.unsaved[more.Room] = hours
}

// saveHours is part of a decision to save usage. If that fails, the hours wait for the next.
func (c *chronicle) saveHours(tx *journal.Tx) (undo func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	saving := slices.Concat(slices.Collect(maps.Values(c.unsaved))...)
	clear(c.unsaved)
	for _, hour := range saving {
		tx.Do(journal.Change{Hour: new(hour.Trimmed())})
	}
	return func() {
		for _, hour := range saving {
			c.add(hour)
		}
	}
}

// hoursOf gives those of a room's hours that overlap a span.
func (p *planner) hoursOf(name job.RoomName, within room.Span) []journal.Hour {
	p.chronicle.mu.Lock()
	defer p.chronicle.mu.Unlock()
	all := journal.Hours{}
	for _, hour := range slices.Concat(p.state.Hours[name], p.chronicle.unsaved[name]) {
		if within.Overlaps(room.Span{Start: hour.Start, End: hour.Start.Add(time.Hour)}) {
			all.Add(hour)
		}
	}
	return all[name]
}
