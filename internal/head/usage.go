package head

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
)

// saveUsageEvery is the most of a room's figures that a crash can lose.
const saveUsageEvery = 5 * time.Minute

// account adds the time since the last pass to each running node's room.
func (p *pass) account() {
	hours := min(time.Since(p.power.ticked), quietAfter).Hours()
	p.power.ticked = time.Now()
	for _, machine := range p.machines {
		if p.roster.presence(machine.Name).live() {
			p.power.add(p.roomOf(machine), p.cost(machine, hours))
		}
	}
	p.chronicleRooms(hours)
}

// cost is what a node takes to run for some hours, as busy as it is now.
func (p *pass) cost(machine journal.Machine, hours float64) journal.Usage {
	settings, share := p.settingsOf(machine), float64(p.state.Queue.Used(machine.Name).CPUs)/float64(max(1, machine.Hardware.CPUs))
	return journal.Usage{PoweredHours: hours, WattHours: hours * (settings.IdleWatts + share*(settings.BusyWatts-settings.IdleWatts))}
}

func (w *power) add(name job.RoomName, more journal.Usage) {
	if w.usage == nil {
		w.usage = map[job.RoomName]journal.Usage{}
	}
	w.usage[name] = w.usage[name].Plus(more)
}

func (w *power) unsaved(name job.RoomName) journal.Usage {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.usage[name]
}

// gain counts an attempt that has a result. Work that was thrown away is no gain.
func (h *Head) gain(tx *journal.Tx, node job.NodeName, coreHours float64) {
	name := h.settings().roomOf(tx.Machines[node])
	tx.After(func() {
		h.power.mu.Lock()
		defer h.power.mu.Unlock()
		h.power.add(name, journal.Usage{CoreHours: coreHours})
	})
}

func (h *Head) saveUsage() {
	undo := func() {}
	err := h.journal.Update(func(tx *journal.Tx) error {
		undo = h.chronicle.saveHours(tx)
		h.power.mu.Lock()
		defer h.power.mu.Unlock()
		for name, usage := range h.power.usage {
			record := tx.Rooms[name]
			record.Name, record.Usage = name, record.Usage.Plus(usage)
			tx.Do(journal.Change{Room: &record})
		}
		tx.After(func() {
			h.power.mu.Lock()
			defer h.power.mu.Unlock()
			clear(h.power.usage)
		})
		return nil
	})
	if err != nil {
		undo() // the figures wait for the next time
	}
}
