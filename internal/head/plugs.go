package head

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"nightgrid/internal/journal"
	"nightgrid/internal/mac"
)

const hookPatience = 30 * time.Second

type plugPosition string

const (
	plugOn  plugPosition = "on"
	plugOff plugPosition = "off"
)

// plug is what a machine's power command was last told, if anything.
type plug struct {
	position  plugPosition
	command   []string
	card      mac.Address
	switching bool
	failed    time.Time
	failure   error
	// mayBeOn is when the PC could last have started without our seeing it. Only
	// a farewell after that proves that it is off.
	mayBeOn time.Time
}

// switchPlug runs the room's power command, and reports whether it had to.
func (p *planner) switchPlug(machine journal.Machine, s *powerState, to plugPosition) bool {
	if to == plugOn {
		s.plug.mayBeOn = time.Now()
	}
	return p.runPowerCommand(p.settingsOf(machine).PowerCommand, machine, s, to)
}

// restorePlugs gives power back to PCs whose command has changed or gone, as
// when they have left their room. Nothing else would.
func (p *pass) restorePlugs() {
	for name, s := range p.power.machines {
		machine, known := p.state.Machines[name]
		if s.plug.position == plugOff && (!known || !slices.Equal(s.plug.command, p.settingsOf(machine).PowerCommand)) {
			s.plug.mayBeOn = time.Now()
			p.runPowerCommand(s.plug.command, journal.Machine{Name: name, MAC: s.plug.card}, s, plugOn)
		} else if !known && !s.plug.switching {
			delete(p.power.machines, name)
		}
	}
}

func (h *Head) runPowerCommand(command []string, machine journal.Machine, s *powerState, to plugPosition) bool {
	if len(command) == 0 || s.plug.position == to && s.plug.failure == nil || s.plug.switching || time.Since(s.plug.failed) < wakeRetry {
		return false
	}
	s.plug.switching = true
	h.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(h.ctx, hookPatience)
		defer cancel()
		cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], []string{string(to), string(machine.Name), machine.MAC.String()})...)
		cmd.WaitDelay = time.Second
		output, err := cmd.CombinedOutput()
		h.power.mu.Lock()
		defer h.power.mu.Unlock()
		if err == nil && s.plug.failure != nil {
			s.tries = 0 // the packets so far went to a PC without power
		}
		if s.plug = (plug{position: to, command: command, card: machine.MAC, mayBeOn: s.plug.mayBeOn}); err != nil {
			s.plug.position, s.plug.failed = plugOff, time.Now()
			s.plug.failure = fmt.Errorf("its power command failed to switch it %s: %w: %s", to, err, printable(string(output), maxName))
		}
	})
	return true
}
