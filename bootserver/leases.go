package bootserver

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"nightgrid/internal/mac"
)

// Registry makes the owners of addresses durable.
type Registry interface {
	// Assign returns once it is on disk that address is machine's, and no other's.
	Assign(machine mac.Address, address netip.Addr) error
	// Keeps reports whether machine's address stays its own however long it is off.
	Keeps(machine mac.Address) bool
	// Fixed reports whether a person chose machine's address.
	Fixed(machine mac.Address) bool
}

// Leases gives each machine an address once, and the same one ever after.
// Renewals are not stored, so known machines boot even if the disk is full.
type Leases struct {
	registry Registry

	mu        sync.Mutex
	byMachine map[mac.Address]*lease
	byAddress map[netip.Addr]*lease
	next      map[*Network]netip.Addr
	squatted  map[netip.Addr]time.Time // when each was found in use by a stranger
}

type lease struct {
	machine mac.Address
	address netip.Addr
	used    time.Time
	stored  chan struct{} // closed when Assign has returned
	err     error
}

// NewLeases starts from the stored owners. Any of them may have renewed a
// moment ago.
func NewLeases(registry Registry, stored map[mac.Address]netip.Addr, now time.Time) *Leases {
	l := &Leases{registry: registry, byMachine: map[mac.Address]*lease{}, byAddress: map[netip.Addr]*lease{}, next: map[*Network]netip.Addr{},
		squatted: map[netip.Addr]time.Time{}}
	l.Adopt(stored, now)
	return l
}

// Adopt takes in the owners that another server has stored. They too may have renewed a moment ago.
func (l *Leases) Adopt(stored map[mac.Address]netip.Addr, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for machine, address := range stored {
		l.put(storedLease(machine, address, now))
	}
}

func (l *Leases) keeps(machine mac.Address, network *Network) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current(machine, network) != nil && l.registry.Keeps(machine)
}

func storedLease(machine mac.Address, address netip.Addr, now time.Time) *lease {
	entry := &lease{machine: machine, address: address, used: now, stored: make(chan struct{})}
	close(entry.stored)
	return entry
}

func (l *Leases) put(entry *lease) {
	l.drop(l.byMachine[entry.machine])
	l.drop(l.byAddress[entry.address])
	l.byMachine[entry.machine], l.byAddress[entry.address] = entry, entry
}

func (l *Leases) drop(entry *lease) {
	if entry != nil && l.byAddress[entry.address] == entry {
		delete(l.byMachine, entry.machine)
		delete(l.byAddress, entry.address)
	}
}

// current is machine's lease on a network, or nil.
func (l *Leases) current(machine mac.Address, network *Network) *lease {
	entry := l.byMachine[machine]
	if entry != nil && network.usable(entry.address) && (network.Range.Contains(entry.address) || l.registry.Fixed(machine)) {
		return entry
	}
	return nil
}

func (l *Leases) holds(machine mac.Address, address netip.Addr, network *Network) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.current(machine, network)
	return entry != nil && entry.address == address
}

var errSquatted = errors.New("the address is in use")

// address returns machine's address on a network, and if need be gives it one
// that is not inUse.
func (l *Leases) address(machine mac.Address, network *Network, now time.Time, inUse func(netip.Addr) bool) (netip.Addr, error) {
	for {
		entry, isNew := l.claim(machine, network, now)
		if entry == nil {
			return netip.Addr{}, fmt.Errorf("the range %v is full; widen it, or forget machines that are gone", network.Range)
		}
		if isNew {
			// Outside the lock, so that a room's requests share their wait and their commits.
			if entry.err = errSquatted; !inUse(entry.address) {
				entry.err = l.registry.Assign(machine, entry.address)
			}
			if entry.err != nil {
				l.giveUp(entry, now)
			}
			close(entry.stored)
		}
		if <-entry.stored; !errors.Is(entry.err, errSquatted) {
			return entry.address, entry.err
		}
	}
}

func (l *Leases) claim(machine mac.Address, network *Network, now time.Time) (entry *lease, isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entry = l.current(machine, network); entry == nil {
		address, found := l.vacant(network, now)
		if !found {
			return nil, false
		}
		entry, isNew = &lease{machine: machine, address: address, stored: make(chan struct{})}, true
		l.put(entry)
	}
	entry.used = now
	return entry, isNew
}

func (l *Leases) giveUp(entry *lease, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drop(entry); errors.Is(entry.err, errSquatted) {
		l.squatted[entry.address] = now
	}
}

// release lets a visitor's address go to the next machine that finds no other.
func (l *Leases) release(machine mac.Address, address netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entry := l.byMachine[machine]; entry != nil && entry.address == address {
		entry.used = time.Time{}
	}
}

// decline sets an address aside for the length of a lease, unless it is fixed.
func (l *Leases) decline(machine mac.Address, address netip.Addr, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entry := l.byMachine[machine]; entry != nil && entry.address == address && !l.registry.Fixed(machine) {
		l.drop(entry)
		l.squatted[address] = now
	}
}

// Fix gives machines the addresses that the caller is about to store: all of
// them, or none if some other machine may be using one.
func (l *Leases) Fix(addresses map[mac.Address]netip.Addr, leaseTime time.Duration, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for machine, address := range addresses {
		if holder := l.byAddress[address]; holder != nil && holder.machine != machine && !l.spare(holder, leaseTime, now) {
			return fmt.Errorf("%v is the address of %v; choose one outside the range", address, holder.machine)
		}
	}
	for machine, address := range addresses {
		l.put(storedLease(machine, address, now))
	}
	return nil
}

func (l *Leases) spare(entry *lease, leaseTime time.Duration, now time.Time) bool {
	return now.Sub(entry.used) > leaseTime && !l.registry.Keeps(entry.machine)
}

// vacant prefers an address that no machine has had, then the one that a
// visitor has left unused for longest.
func (l *Leases) vacant(network *Network, now time.Time) (netip.Addr, bool) {
	var oldest *lease
	address := l.next[network]
	for range network.Range.size() {
		if address = address.Next(); !network.Range.Contains(address) {
			address = network.Range.First
		}
		switch holder := l.byAddress[address]; {
		case !network.usable(address) || now.Sub(l.squatted[address]) < network.LeaseTime:
		case holder == nil:
			l.next[network] = address
			return address, true
		case (oldest == nil || holder.used.Before(oldest.used)) && l.spare(holder, network.LeaseTime, now):
			oldest = holder
		}
	}
	if oldest == nil {
		return netip.Addr{}, false
	}
	return oldest.address, true
}
