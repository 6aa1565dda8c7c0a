package head

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

// bootPolicy decides what machines boot. Without a network it is nil, and
// knows no machine.
type bootPolicy struct {
	*Head
	server     *bootserver.Server
	parts      *bootParts
	enrolUntil time.Time

	mu      sync.Mutex
	records map[mac.Address]bootRecord
}

// bootRecord is a machine's latest boot.
type bootRecord struct {
	client   bootserver.Client
	called   time.Time
	admitted time.Time // zero if it got no boot file
	enrolled bool
	// unfinished counts the initramfs files sent since the last enrolment.
	unfinished int
}

func (r bootRecord) underWay() bool { return time.Since(r.admitted) < bootTime }

func (h *Head) startBoot(ctx context.Context) error {
	if len(h.config.Networks) == 0 {
		return nil
	}
	b := &bootPolicy{Head: h, parts: &bootParts{cache: h.options.Cache, agents: h.options.Agents}, records: map[mac.Address]bootRecord{}}
	b.server = &bootserver.Server{Networks: h.config.Networks, Policy: b, Port: h.port.number(), KernelArguments: h.config.KernelArguments}
	h.journal.View(func(state *journal.State) { b.server.Leases = bootserver.NewLeases(b, state.Leases, time.Now()) })
	if err := b.server.Listen(ctx); err != nil {
		return err
	}
	h.closers = append(h.closers, func() error { b.server.Close(); return nil })
	if err := b.parts.prepare(ctx, images.AMD64, h.options.Log); err != nil {
		return err
	}
	h.boot, b.enrolUntil = b, time.Now().Add(h.options.Enrol)
	b.server.Serve()
	for _, network := range h.config.Networks {
		h.log.Info("booting machines", "interface", network.Interface, "range", network.Range)
	}
	return nil
}

func (b *bootPolicy) record(machine mac.Address) bootRecord {
	if b == nil {
		return bootRecord{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.records[machine]
}

// update changes the record of a machine whose firmware has called.
func (b *bootPolicy) update(machine mac.Address, change func(*bootRecord)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if record, known := b.records[machine]; known {
		change(&record)
		b.records[machine] = record
	}
}

func (b *bootPolicy) remember(client bootserver.Client) {
	b.mu.Lock()
	defer b.mu.Unlock()
	record, known := b.records[client.Machine]
	if !known && len(b.records) >= maxCallers {
		for machine, other := range b.records {
			if !other.underWay() {
				delete(b.records, machine)
				b.nodeLogs.forget(logKey{mac: machine})
				break
			}
		}
	}
	if known || len(b.records) < maxCallers {
		record.client, record.called = client, time.Now()
		b.records[client.Machine] = record
	}
}

func (b *bootPolicy) callers() []mac.Address {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.records))
}

func (b *bootPolicy) forget(machine mac.Address) {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.records, machine)
	}
}

func (b *bootPolicy) enrolled(machine mac.Address) {
	if b != nil {
		b.update(machine, func(record *bootRecord) { record.enrolled, record.unfinished = true, 0 })
	}
}

func (b *bootPolicy) machine(address mac.Address) (machine journal.Machine, approved bool) {
	b.journal.View(func(state *journal.State) { machine, approved = state.ByMAC(address) })
	return machine, approved
}

// Admit gives a boot file to approved machines only.
func (b *bootPolicy) Admit(client bootserver.Client) error {
	b.remember(client)
	machine, approved := b.machine(client.Machine)
	if b.roster.doubt(machine.Name); !approved {
		if time.Now().After(b.enrolUntil) {
			return fmt.Errorf("it is not approved; run `nightgrid node approve %v`", client.Machine)
		}
		if err := b.journal.Update(func(tx *journal.Tx) error {
			if _, approved := tx.ByMAC(client.Machine); !approved {
				tx.Do(journal.Change{Put: &journal.Machine{Name: freeName(tx.State, client.Machine), MAC: client.Machine}})
			}
			return nil
		}); err != nil {
			return err
		}
	}
	b.update(client.Machine, func(record *bootRecord) { record.admitted, record.enrolled = time.Now(), false })
	return nil
}

// Kit gives the kit that is in the cache now.
func (b *bootPolicy) Kit(arch images.Arch) (*images.Kit, error) { return b.parts.kit(arch) }

// Initramfs holds a token, so it goes only to a machine whose firmware has just
// asked. A job on a running node cannot ask as firmware does.
func (b *bootPolicy) Initramfs(address mac.Address, arch images.Arch, from netip.Addr, head netip.AddrPort) ([][]byte, error) {
	record := b.record(address)
	machine, approved := b.machine(address)
	var leased netip.Addr
	b.journal.View(func(state *journal.State) { leased = state.Leases[address] })
	switch {
	case !approved || !record.underWay() || record.enrolled:
		return nil, errors.New("an initramfs was asked for, but its firmware was given no boot file just before")
	case from != leased || b.roster.heardAt(from, record.admitted.Add(link.Heartbeat)):
		return nil, fmt.Errorf("its initramfs was asked for by another machine, at %v", from)
	}
	claim := authority.Claim{Machine: machine.Name, Replaces: [8]byte(machine.Key[:]), Expires: time.Now().Add(bootTime + b.config.GiveUp).Unix()}
	token, err := b.authority.Token(claim, head.String())
	if err != nil {
		return nil, err
	}
	drivers := machine.Hardware.Drivers
	if record.unfinished > 0 {
		drivers = nil // its card may have been changed
	}
	b.update(address, func(record *bootRecord) { record.unfinished++ })
	return b.parts.initramfs(arch, drivers, link.Ticket{Token: token, MAC: address[:], GiveUp: b.config.GiveUp})
}

// Observe logs the stages of the machines whose firmware has called.
func (b *bootPolicy) Observe(event bootserver.Event) {
	b.metrics.observe(event)
	if b.record(event.Machine).called.IsZero() {
		return
	}
	if event.Bytes > 0 {
		event.Detail += ", " + quantity.Bytes(event.Bytes).String()
	}
	b.nodeLogs.add(logKey{mac: event.Machine}, string(event.Stage), event.Detail)
}

// Assign commits an address.
func (b *bootPolicy) Assign(machine mac.Address, address netip.Addr) error {
	return b.journal.Update(func(tx *journal.Tx) error {
		tx.Do(journal.Change{Lease: &journal.Lease{Machine: machine, Address: address}})
		return nil
	})
}

// Keeps is true of approved machines.
func (b *bootPolicy) Keeps(machine mac.Address) bool {
	_, approved := b.machine(machine)
	return approved
}
