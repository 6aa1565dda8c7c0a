package head

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"nightgrid/internal/config"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/room"
	"nightgrid/internal/wake"
	"nightgrid/scheduler"
)

const (
	// wakesPerTick keeps a room's power supplies from tripping its fuse.
	wakesPerTick = 2
	wakeTries    = 4
	wakeRetry    = 15 * time.Second
	// wakeAgain is when a PC that never woke gets another chance.
	wakeAgain = time.Hour
	// lessonWakeFor leaves alone the PCs that a class has switched off itself.
	lessonWakeFor = 30 * time.Minute
	// shutdownTime is ample between a node's farewell and its being off.
	shutdownTime = 10 * time.Second
	// cutWithin is how long that word counts, since someone may switch the PC on.
	cutWithin = time.Minute
)

// power moves machines to what their rooms should be. All that it knows may be
// lost: a head that restarts goes by the plans, and sends a few packets again.
type power struct {
	mu       sync.Mutex
	machines map[job.NodeName]*powerState
	// lastWords are the neighbours that each room's waker wakes as it leaves.
	lastWords map[job.NodeName][]mac.Address
	ticked    time.Time
	usage     map[job.RoomName]journal.Usage // not yet in the journal
}

type powerState struct {
	occasion  occasion
	tries     int
	first     time.Time // try
	tried     time.Time
	neverWoke bool
	idleSince time.Time
	plug      plug
	desktop   desktopReport
}

// answered is true once its firmware has called after our packet.
func (s *powerState) answered(boot bootRecord) bool { return s.tries > 0 && boot.called.After(s.first) }

// occasion is one stretch of one mode.
type occasion struct {
	mode  room.Mode
	since int64
}

func (w *power) with(name job.NodeName, use func(*powerState)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	use(w.of(name))
}

func (w *power) of(name job.NodeName) *powerState {
	if w.machines == nil {
		w.machines = map[job.NodeName]*powerState{}
	}
	if w.machines[name] == nil {
		w.machines[name] = &powerState{}
	}
	return w.machines[name]
}

func (w *power) toWakeFor(waker job.NodeName) []mac.Address {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastWords[waker]
}

// pass is one look at every machine, under power's lock.
type pass struct {
	*planner
	machines []journal.Machine
	wakers   map[job.RoomName]job.NodeName
	sent     map[job.RoomName]int
	// coming and asleep are the PCs that the queue can count on, and ask for.
	coming, asleep []journal.Machine
}

// reconcile reads the journal and never writes it, so it works on a full disk.
func (h *Head) reconcile() {
	leads := h.leads()
	if !leads && !h.isLone() {
		return
	}
	h.journal.View(func(state *journal.State) {
		p := &pass{planner: h.planner(state), sent: map[job.RoomName]int{}}
		p.machines = slices.SortedFunc(maps.Values(state.Machines), func(a, b journal.Machine) int { return cmp.Compare(a.Name, b.Name) })
		p.wakers = p.chooseWakers(p.machines)
		h.power.mu.Lock()
		defer h.power.mu.Unlock()
		p.account()
		p.restorePlugs()
		h.power.lastWords = map[job.NodeName][]mac.Address{}
		for _, machine := range p.machines {
			if isBooted(machine) && (leads || machine.Gateway == h.scope()) {
				p.move(machine, h.power.of(machine.Name))
			}
		}
		if leads {
			p.wakeForQueue()
		}
	})
}

// chooseWakers picks one running node in each room that is behind a router.
func (p *planner) chooseWakers(machines []journal.Machine) map[job.RoomName]job.NodeName {
	wakers := map[job.RoomName]job.NodeName{}
	for _, machine := range machines {
		if present, name := p.roster.presence(machine.Name), p.roomOf(machine); machine.Relayed && present.live() && !present.dismissed && wakers[name] == "" {
			wakers[name] = machine.Name
		}
	}
	return wakers
}

func (p *pass) move(machine journal.Machine, s *powerState) {
	plan, settings, present, boot := p.planOf(machine), p.settingsOf(machine), p.roster.presence(machine.Name), p.boot.record(machine.MAC)
	if now := (occasion{plan.Mode, plan.Since.Unix()}); now != s.occasion || present.live() || time.Since(s.tried) > wakeAgain && plan.Mode == room.Grid {
		s.occasion, s.tries = now, 0
	}
	if s.answered(boot) || present.live() {
		s.neverWoke = false
	}
	if present.live() {
		s.plug.position = plugOn
		p.dismissIfIdle(machine, s, settings)
		return
	}
	if s.idleSince = (time.Time{}); present.waits() {
		return
	}
	if waker := p.wakers[settings.Name]; waker != "" {
		p.power.lastWords[waker] = append(p.power.lastWords[waker], machine.MAC)
	}
	saidOff := present.farewell != nil && present.farewell.Exit == link.PowerOff && !boot.called.After(present.heard) && !s.desktop.time.After(present.heard)
	switch {
	case saidOff && time.Since(present.heard) < shutdownTime: // a packet now would be lost
	case plan.Mode == room.Desktop && saidOff && plan.Lesson && present.heard.Sub(plan.Since) > 2*link.EvictLead && p.isSeat(machine): // by its user, and not for being idle
	case plan.Mode == room.Desktop:
		p.switchPlug(machine, s, plugOn)
		forClass := plan.Lesson && p.now.Sub(plan.Since) < settings.Margin+lessonWakeFor || p.clockDoubt != "" && saidOff
		if wanted := plan.Maintenance || forClass && (!settings.LeaveOff || plan.Why == room.ByHand); wanted && !s.desktop.fresh() && !s.answered(boot) {
			p.wake(machine, s)
		}
	case saidOff && present.heard.After(s.plug.mayBeOn) && time.Since(present.heard) < cutWithin && p.switchPlug(machine, s, plugOff):
	case plan.Mode == room.Grid:
		p.offer(machine, s, boot)
	}
}

// offer lists a PC that is not running as one that the queue may have.
func (p *pass) offer(machine journal.Machine, s *powerState, boot bootRecord) {
	switch {
	case machine.Drained || boot.withheld() || p.keepsDesktop(machine) != "" || p.state.Queue.Used(machine.Name).CPUs > 0:
	case boot.booting():
		p.coming = append(p.coming, machine)
	case s.answered(boot) || s.desktop.fresh(): // it is on, and a packet would change nothing
	case s.tries == 0:
		p.asleep = append(p.asleep, machine)
	case s.tries < wakeTries || time.Since(s.tried) < wakeRetry:
		p.wake(machine, s)
		p.coming = append(p.coming, machine)
	default:
		s.neverWoke = true
	}
}

func (p *pass) wakeForQueue() {
	if len(p.asleep) == 0 || !p.state.Queue.HasPending() {
		return
	}
	kinds, largest := p.kinds(), scheduler.Resources{}
	for _, machine := range p.machines {
		if isBooted(machine) && machine.Hardware.CPUs > largest.CPUs {
			largest = kinds.describe(machine).Resources
		}
	}
	describe := func(machines []journal.Machine) (nodes []scheduler.Node) {
		for _, machine := range machines {
			node := kinds.describeNow(machine)
			if node.CPUs == 0 {
				// It has never booted. Until one has, a single PC finds out their size.
				node.Lacks, node.Resources = nil, cmp.Or(largest, scheduler.Resources{CPUs: link.MaxCPUs, Memory: 1 << 50})
			}
			nodes = append(nodes, node)
		}
		return nodes
	}
	// Those that have let the queue down come last.
	rank := func(machine journal.Machine) int { return map[bool]int{true: 1}[p.power.of(machine.Name).neverWoke] }
	slices.SortStableFunc(p.asleep, func(a, b journal.Machine) int { return rank(a) - rank(b) })
	for _, name := range p.state.Queue.Wake(p.journalNow, append(kinds.working(), describe(p.coming)...), describe(p.asleep), p.Policy) {
		p.wake(p.state.Machines[name], p.power.of(name))
	}
}

// dismissIfIdle switches off only a PC that can be switched on again.
func (p *pass) dismissIfIdle(machine journal.Machine, s *powerState, settings *config.Room) {
	if s.idleSince.IsZero() || p.state.Queue.Used(machine.Name).CPUs > 0 || p.isTaken(machine) || p.planOf(machine).Mode != room.Grid {
		s.idleSince = time.Now()
	}
	wakes := machine.Hardware.Wakes && p.wakers[settings.Name] != machine.Name || len(settings.PowerCommand) > 0
	if settings.IdleOff > 0 && time.Since(s.idleSince) > settings.IdleOff && wakes && !isPi(machine) {
		p.roster.dismiss(machine.Name)
	}
}

func (p *pass) wake(machine journal.Machine, s *powerState) {
	name := p.roomOf(machine)
	if s.tries >= wakeTries || s.tries > 0 && time.Since(s.tried) < wakeRetry || p.sent[name] >= wakesPerTick {
		return
	}
	if s.tries++; s.tries == 1 {
		s.first = time.Now()
	}
	s.tried, p.sent[name] = time.Now(), p.sent[name]+1
	p.switchPlug(machine, s, plugOn)
	p.sendWake(machine, p.wakers[name])
}

func (p *planner) sendWake(machine journal.Machine, waker job.NodeName) {
	p.nodeLogs.add(logKey{mac: machine.MAC}, stageWake, "a magic packet was sent")
	p.roster.send(waker, link.FromHead{Wake: []mac.Address{machine.MAC}})
	if p.wakeThroughGateway(machine); !machine.Relayed && machine.Gateway == p.scope() {
		p.broadcastWake(machine.MAC)
	}
}

func (h *Head) broadcastWake(card mac.Address) {
	for _, network := range h.networks {
		if !network.Relayed() {
			h.warn("send a magic packet", wake.Send(h.ctx, network.Interface, card))
		}
	}
}
