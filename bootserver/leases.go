package bootserver

import (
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
}

// Leases gives each machine an address once, and the same one ever after.
// Renewals are not stored, so known machines boot even if the disk is full.
type Leases struct {
	registry Registry

	mu        sync.Mutex
	byMachine map[mac.Address]*lease
	byAddress map[netip.Addr]*lease
	next      map[*Network]netip.Addr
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
	l := &Leases{registry: registry, byMachine: map[mac.Address]*lease{}, byAddress: map[netip.Addr]*lease{}, next: map[*Network]netip.Addr{}}
	done := make(chan struct{})
	close(done)
	for machine, address := range stored {
		l.put(&lease{machine: machine, address: address, used: now, stored: done})
	}
	return l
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

// address returns machine's address on a network, and gives it one if need be.
func (l *Leases) address(machine mac.Address, network *Network, now time.Time) (netip.Addr, error) {
	l.mu.Lock()
	entry := l.byMachine[machine]
	known := entry != nil && network.assignable(entry.address)
	if !known {
		address, found := l.vacant(network, now)
		if !found {
			l.mu.Unlock()
			return netip.Addr{}, fmt.Errorf("the range %v is full; widen it, or forget machines that are gone", network.Range)
		}
		entry = &lease{machine: machine, address: address, stored: make(chan struct{})}
		l.put(entry)
	}
	entry.used = now
	l.mu.Unlock()

	if !known {
		// Outside the lock, so that a room's requests share commits.
		if entry.err = l.registry.Assign(machine, entry.address); entry.err != nil {
			l.mu.Lock()
			l.drop(entry)
			l.mu.Unlock()
		}
		close(entry.stored)
	}
	<-entry.stored
	return entry.address, entry.err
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
		case !network.assignable(address):
		case holder == nil:
			l.next[network] = address
			return address, true
		case now.Sub(holder.used) > network.LeaseTime && (oldest == nil || holder.used.Before(oldest.used)) && !l.registry.Keeps(holder.machine):
			oldest = holder
		}
	}
	if oldest == nil {
		return netip.Addr{}, false
	}
	return oldest.address, true
}
