package bootserver

import (
	"net/netip"
	"sync"

	"nightgrid/internal/mac"
)

const maxRemembered = 1 << 15

// recent is a map that forgets its older half when it is full.
type recent[Key comparable, Value any] struct {
	mu           sync.Mutex
	newer, older map[Key]Value
}

func (r *recent[Key, Value]) put(key Key, value Value) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) >= maxRemembered {
		r.newer, r.older = map[Key]Value{}, r.newer
	}
	r.newer[key] = value
}

func (r *recent[Key, Value]) get(key Key) (Value, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	value, found := r.newer[key]
	if !found {
		value, found = r.older[key]
	}
	return value, found
}

// callers links a request for a file to the firmware that was admitted. It
// learns only from packets that a job on a node cannot send.
type callers struct {
	admitted recent[mac.Address, Client] // the zero value after a refusal
	machines recent[netip.Addr, mac.Address]
}

func (c *callers) at(address netip.Addr) Client {
	machine, _ := c.machines.get(address)
	client, _ := c.admitted.get(machine)
	return client
}
