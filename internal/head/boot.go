package head

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"sync"
	"time"

	"nightgrid/bootserver"
	"nightgrid/images"
	"nightgrid/internal/authority"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/quantity"
)

const (
	// bootTime bounds a boot, from the offer of a boot file to enrolment.
	bootTime = 10 * time.Minute
	// maxCallers bounds the machines whose boots are remembered, and so the
	// unknown ones that are listed.
	maxCallers = 16384
)

// bootPolicy decides what machines boot. Without a network it has no server, and knows only gateways' machines.
type bootPolicy struct {
	*Head
	server     *bootserver.Server
	parts      *bootParts
	enrolUntil time.Time
	events     chan bootserver.Event // for the leader, on a gateway

	mu      sync.Mutex
	records map[mac.Address]bootRecord
}

func (h *Head) startBoot(ctx context.Context) error {
	b := &bootPolicy{Head: h, parts: &bootParts{cache: h.options.Cache, agents: h.options.Agents}, records: map[mac.Address]bootRecord{}}
	if h.boot = b; len(h.networks) == 0 {
		return nil
	}
	if h.is(journal.Gateway) {
		b.events = make(chan bootserver.Event, maxCallers)
	}
	b.server = &bootserver.Server{Networks: h.networks, Policy: b, Port: h.port.number(), Stance: h.stance, Several: h.is(journal.Head) && len(fullHeads(h.roll())) > 1}
	b.server.Leases = bootserver.NewLeases(b, nil, time.Now())
	h.adoptLeases()
	if err := b.server.Listen(ctx); err != nil {
		return err
	}
	h.closers = append(h.closers, func() error { b.server.Close(); return nil })
	h.copyFirstKit(ctx)
	if err := b.parts.prepare(ctx, h.options.Log); err != nil {
		return err
	}
	return nil
}

// adoptLeases takes in what other heads have given out.
func (h *Head) adoptLeases() {
	if h.boot.server != nil {
		var addresses map[mac.Address]netip.Addr
		h.journal.View(func(state *journal.State) { addresses = state.Addresses(h.scope()) })
		h.boot.server.Leases.Adopt(addresses, time.Now())
	}
}

func (h *Head) serveBoot() {
	if h.boot.enrolUntil = time.Now().Add(h.options.Enrol); h.boot.server == nil {
		return
	}
	h.boot.server.Serve()
	for _, network := range h.networks {
		addresses := "from the network's own DHCP server"
		if !network.IsProxy() {
			addresses = network.Range.String()
		}
		h.log.Info("booting machines", "interface", network.Interface, "subnet", network.Subnet, "addresses", addresses)
	}
}

func (b *bootPolicy) machine(address mac.Address) (machine journal.Machine, approved bool) {
	b.journal.View(func(state *journal.State) { machine, approved = state.ByMAC(address) })
	return machine, approved
}

// Admit gives a boot file to approved machines only.
func (b *bootPolicy) Admit(client bootserver.Client) error {
	return b.decide(bootRequest{client, b.scope(), time.Now().Before(b.enrolUntil)}, b.admit)
}

func (b *bootPolicy) decide(asked bootRequest, judge func(bootRequest) error) error {
	client := asked.Client
	machine, _ := b.machine(client.Machine)
	b.remember(asked, b.roster.presence(machine.Name))
	err := judge(asked)
	b.update(client.Machine, func(record *bootRecord) {
		if record.admitted, record.refusal = time.Now(), ""; err != nil {
			record.admitted, record.refusal = time.Time{}, err.Error()
		}
		_, record.desktop = errors.AsType[keptDesktopError](err)
	})
	return err
}

// keptDesktopError is a refusal by the timetable, which is no fault.
type keptDesktopError string

func (e keptDesktopError) Error() string { return string(e) }

// register approves a machine if enrolment is open, and notes behind which gateway it is.
func (b *bootPolicy) register(asked bootRequest) error {
	address := asked.Client.Machine
	machine, approved := b.machine(address)
	if !approved && !asked.Enrol && time.Now().After(b.enrolUntil) {
		return fmt.Errorf("it is not approved; run `nightgrid node approve %v`", address)
	} else if approved && machine.Gateway == asked.Gateway {
		return nil
	}
	err := b.journal.Update(func(tx *journal.Tx) error {
		machine, known := tx.ByMAC(address)
		if !known {
			machine = journal.Machine{Name: freeName(tx.State, address), MAC: address}
		}
		tx.Do(journal.Change{Put: new(b.placed(tx.State, machine))})
		return nil
	})
	if approved {
		return nil
	}
	return err
}

// permit goes by all but the kit.
func (b *bootPolicy) permit(asked bootRequest) error {
	client := asked.Client
	machine, _ := b.machine(client.Machine)
	b.roster.doubt(machine.Name)
	if err := b.register(asked); err != nil {
		return err
	}
	var why string
	var isSeat bool
	b.journal.View(func(state *journal.State) {
		p := b.planner(state)
		machine, _ = state.ByMAC(client.Machine)
		_, isSeat = p.desktopOf(machine)
		why = p.keepsDesktop(machine)
	})
	if isSeat { // it has nothing else to boot
		return nil
	}
	if why != "" {
		return keptDesktopError(why)
	}
	if b.record(client.Machine).withheld() {
		return fmt.Errorf("%d boots in a row have failed, so it is left to its own disk; mend the cause, then run `nightgrid node resume %s`", maxFailures, machine.Name)
	}
	return nil
}

// admit gives no boot file unless both a gateway and the leader would.
func (b *bootPolicy) admit(asked bootRequest) (err error) {
	if b.is(journal.Gateway) {
		err = b.consult(asked)
	}
	if err == nil {
		err = b.permit(asked)
	}
	if err != nil {
		return err
	}
	client := asked.Client
	kit, err := b.parts.kit(client.Arch)
	if errors.Is(err, fs.ErrNotExist) {
		b.fetchKit(client.Arch)
		return fmt.Errorf("the %s boot kit is being fetched; restart the machine in a few minutes", client.Arch)
	}
	if err == nil {
		_, err = b.parts.agent(client.Arch)
	}
	if err != nil {
		return err
	}
	return bootserver.Suits(kit, client)
}

// Kit gives the kit that is in the cache now.
func (b *bootPolicy) Kit(arch images.Arch) (*images.Kit, error) { return b.parts.kit(arch) }

// Initramfs holds a token, so it goes only to a machine whose firmware has just
// asked. A job on a running node cannot ask as firmware does.
func (b *bootPolicy) Initramfs(client bootserver.Client, head netip.AddrPort) ([][]byte, error) {
	record := b.record(client.Machine)
	machine, approved := b.machine(client.Machine)
	if !approved || !record.booting() || record.stage == stageEnrolled {
		return nil, errors.New("an initramfs was asked for, but its firmware was given no boot file just before")
	}
	if record.outlivedBy(b.roster.presence(machine.Name)) {
		return nil, b.turnAwaySecond(machine)
	}
	if b.sendsToDesktop(machine) {
		// The agent restarts the PC. Not every loader can be trusted to, if a file is refused.
		return b.parts.initramfs(client.Arch, machine.Hardware, link.Ticket{})
	}
	claim := authority.Claim{Machine: machine.Name, Replaces: [8]byte(machine.Key[:]), Expires: time.Now().Add(bootTime + b.settings().GiveUp).Unix()}
	token, err := b.authority.Token(claim, head.String())
	if err != nil {
		return nil, err
	}
	if record.failures > 0 {
		machine.Hardware = link.Hardware{} // its card may have been changed
	}
	// The node counts from its kernel's start, which a slow transfer puts off.
	orders := b.ordersNear(machine.Name, head.Addr())
	orders.Left = max(orders.Left/2, orders.Left-bootTime)
	ticket := link.Ticket{Token: token, MAC: client.Machine[:], GiveUp: b.settings().GiveUp, Orders: orders, Pinned: isPinned(machine)}
	if len(b.settings().Shares) > 0 {
		ticket.Drivers = []string{"nfsv4"}
	}
	return b.parts.initramfs(client.Arch, machine.Hardware, ticket)
}

// Observe logs the stages of the machines whose firmware has called.
func (b *bootPolicy) Observe(event bootserver.Event) {
	b.metrics.observe(event)
	b.chronicle.sentBootFile(event.Machine, event.Bytes)
	select {
	case b.events <- event:
	default:
	}
	if b.record(event.Machine).called.IsZero() {
		return
	}
	if event.Stage != bootserver.StageIgnored {
		b.update(event.Machine, func(record *bootRecord) {
			// No late request may take a boot back, or revive one that went to the disk.
			if order := bootStages(); record.booting() && slices.Index(order, event.Stage) >= slices.Index(order, record.stage) {
				record.reach(event.Stage)
			}
		})
	}
	if event.Bytes > 0 {
		event.Detail += ", " + quantity.Bytes(event.Bytes).String()
	}
	b.nodeLogs.add(logKey{mac: event.Machine}, string(event.Stage), event.Detail)
}

// Assign commits an address.
func (b *bootPolicy) Assign(machine mac.Address, address netip.Addr) error {
	if b.is(journal.Gateway) {
		return b.assignThroughLeader(machine, address)
	}
	return b.storeLease(journal.Lease{Machine: machine, Address: address})
}

func (b *bootPolicy) storeLease(lease journal.Lease) error {
	return b.journal.Update(func(tx *journal.Tx) error {
		tx.Do(journal.Change{Lease: &lease})
		return nil
	})
}

// Keeps is true of approved machines.
func (b *bootPolicy) Keeps(machine mac.Address) bool {
	_, approved := b.machine(machine)
	return approved
}

// Fixed is true of machines whose address a person chose.
func (b *bootPolicy) Fixed(address mac.Address) bool {
	machine, _ := b.machine(address)
	return machine.Fixed
}

// KernelArguments are the config's.
func (b *bootPolicy) KernelArguments() string { return b.settings().KernelArguments }
