package head

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

// quietAfter is when a node that has missed heartbeats stops getting work.
const quietAfter = 5 * link.Heartbeat / 2

// roster is what the head knows of its nodes' connections. Its times are monotonic.
type roster struct {
	mu    sync.Mutex
	nodes map[job.NodeName]*presence
	// awake is since when the head has been able to hear nodes without a break.
	awake, ticked time.Time
	// changes rises when a node may have come or gone, other than by falling silent.
	changes atomic.Uint64
}

type presence struct {
	peer      *peer // nil while it is not connected
	address   netip.Addr
	heard     time.Time
	farewell  *link.Farewell // nil if it has said none
	dismissed bool           // for being idle
	waiting   bool           // it was last heard aside, while no head led here
	doubted   bool           // its firmware has called since it was last heard
	condition link.Condition
	sleepers  []link.Sleeper
	seat      link.SeatReport
}

func newRoster() *roster {
	return &roster{nodes: map[job.NodeName]*presence{}, awake: time.Now(), ticked: time.Now()}
}

// reset hangs up on every node. Their leases count from now, since another head may have renewed them.
func (r *roster) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes.Add(1)
	r.awake, r.ticked = time.Now(), time.Now()
	for name, node := range r.nodes {
		if node.peer != nil {
			node.peer.close()
		}
		if node.peer = nil; node.farewell == nil {
			delete(r.nodes, name)
		}
	}
}

// hearAside notes a node that has no link to this head.
func (r *roster) hearAside(name job.NodeName, address netip.Addr, farewell *link.Farewell) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if node := r.nodes[name]; node == nil || node.peer == nil && (node.farewell == nil || farewell == nil) {
		r.nodes[name] = &presence{address: address, heard: time.Now(), farewell: farewell, waiting: farewell == nil}
	}
}

func (p presence) waits() bool { return p.waiting && time.Since(p.heard) < quietAfter }

// connect makes p its node's one connection.
func (r *roster) connect(p *peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.nodes[p.name]; old != nil && old.peer != nil {
		old.peer.close()
	}
	r.changes.Add(1)
	r.nodes[p.name] = &presence{peer: p, address: p.address, heard: time.Now()}
}

// hear is false if the node has been given up, and its lease must not be renewed.
func (r *roster) hear(p *peer, message link.FromNode) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	node := r.nodes[p.name]
	if node == nil || node.peer != p {
		return false
	}
	if !node.live() || node.seat != message.Seat {
		r.changes.Add(1)
	}
	node.seat = message.Seat
	if node.heard, node.doubted = time.Now(), false; message.Beat != 0 {
		node.condition, node.sleepers = smoothed(node.condition, message.Condition), message.Sleepers
	}
	return true
}

// smoothed lets about a minute of throttling count, and takes no number that a sane node would not send.
func smoothed(before, now link.Condition) link.Condition {
	sane := func(value, most float64) float64 {
		if value > 0 {
			return min(value, most)
		}
		return 0
	}
	return link.Condition{Throttling: before.Throttling + (sane(now.Throttling, 0.9)-before.Throttling)/16, Load: sane(now.Load, 1000)}
}

func (r *roster) with(name job.NodeName, change func(*presence)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if node := r.nodes[name]; node != nil {
		change(node)
		r.changes.Add(1)
	}
}

// doubt gives a node no more work unless it is heard again.
func (r *roster) doubt(name job.NodeName) { r.with(name, func(node *presence) { node.doubted = true }) }

// dismiss gives it no more work, and has it switch off.
func (r *roster) dismiss(name job.NodeName) {
	r.with(name, func(node *presence) { node.dismissed = true })
}

// disconnect is false if a newer connection has taken p's place.
func (r *roster) disconnect(p *peer, farewell *link.Farewell) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p.close()
	node := r.nodes[p.name]
	if node == nil || node.peer != p {
		return false
	}
	r.changes.Add(1)
	node.peer, node.farewell, node.dismissed = nil, farewell, false
	return true
}

// drop ends a node's connection, and forgets that it had one.
func (r *roster) drop(name job.NodeName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if node := r.nodes[name]; node != nil && node.peer != nil {
		node.peer.close()
	}
	r.changes.Add(1)
	delete(r.nodes, name)
}

func (r *roster) presence(name job.NodeName) presence {
	r.mu.Lock()
	defer r.mu.Unlock()
	if node := r.nodes[name]; node != nil {
		return *node
	}
	return presence{}
}

func (p presence) live() bool { return p.peer != nil && !p.doubted && time.Since(p.heard) < quietAfter }

// stillRuns waits until a node is heard again, or has been silent for too long.
// It does not wait for one that was reset, as no PC boots within quietAfter. It
// trusts neither doubt nor a lost connection, since a claimant can cause both.
func (r *roster) stillRuns(ctx context.Context, name job.NodeName) bool {
	for asked := time.Now(); ctx.Err() == nil; time.Sleep(link.Heartbeat / 40) {
		switch node := r.presence(name); {
		case node.farewell != nil || time.Since(node.heard) >= quietAfter:
			return false
		case node.heard.After(asked):
			return true
		}
	}
	return false
}

// live lists the nodes that can be given work, by name.
func (r *roster) live() (names []job.NodeName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, node := range r.nodes {
		if node.live() && !node.dismissed {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// send queues a message for a node. One that is away hears of it when it says hello.
func (r *roster) send(name job.NodeName, message link.FromHead) {
	if p := r.presence(name).peer; p != nil {
		p.send(message)
	}
}

// expire cuts off the nodes whose leases have surely run out, and returns those
// of them that are busy.
func (r *roster) expire(busy []job.NodeName) (lost []job.NodeName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.ticked) > quietAfter {
		r.awake = now // the silence was the head's own
	}
	if r.ticked = now; now.Sub(r.awake) < link.LostAfter {
		return nil
	}
	for _, node := range r.nodes {
		if node.peer != nil && now.Sub(node.heard) > link.LostAfter {
			node.peer.close()
			node.peer, node.dismissed = nil, false
		}
	}
	for _, name := range busy {
		if r.nodes[name] == nil {
			r.nodes[name] = &presence{heard: r.awake}
		}
		if now.Sub(r.nodes[name].heard) > link.LostAfter {
			lost = append(lost, name)
		}
	}
	return lost
}
