package nodeagent

import (
	"context"
	"errors"
	"sync"
	"time"

	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/wake"
)

// farewellTime is kept free before the deadline, for a last word to the head.
const farewellTime = 2 * time.Second

// successors are woken when a room's waker is taken back, in case one does not come.
const successors = 3

var (
	errDismissed = errors.New("the room's timetable says so")
	errWalkIn    = errors.New("someone pressed a key")
)

// departure ends the jobs in good order before the deadline. PID 1 enforces
// the deadline itself, whatever becomes of this.
type departure struct {
	*node
	timer *time.Timer

	mu       sync.Mutex
	orders   link.Orders
	deadline time.Time
	begun    bool
}

func newDeparture(ctx context.Context, n *node, dismiss context.CancelCauseFunc) *departure {
	d := &departure{node: n}
	d.timer = time.AfterFunc(time.Hour, func() {
		if d.evict(ctx) {
			dismiss(errDismissed)
		}
	})
	d.timer.Stop()
	return d
}

// obey counts from when the answered message was sent, and so errs on the early side.
func (d *departure) obey(orders link.Orders, sent time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if orders.Left != 0 {
		orders.Left = max(orders.Left-(d.lease.clock()-sent), time.Millisecond)
	}
	deadline := time.Now().Add(orders.Left)
	if d.begun && (orders.Left == 0 || orders.Then == link.Stay || deadline.After(d.deadline)) {
		return // its jobs have been warned, so it goes
	}
	d.orders, d.deadline = orders, deadline
	d.seat.obey(orders)
	if d.pulse(pulse{Orders: &orders}); orders.Left == 0 {
		d.timer.Stop()
	} else if !d.begun {
		d.timer.Reset(orders.Left - link.EvictLead)
	}
}

// leave is at the wish of whoever sits at the PC.
func (d *departure) leave(exit link.Exit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	orders := link.Orders{Left: 2 * farewellTime, Then: exit, Seat: d.orders.Seat}
	d.orders, d.deadline, d.begun = orders, time.Now().Add(orders.Left), true
	d.pulse(pulse{Orders: &orders})
	d.timer.Reset(0)
}

// obeyAside lets a head with no majority bring the deadline forward, and never put it off.
// Against a leader, only its word to leave now holds.
func (d *departure) obeyAside(orders link.Orders) {
	present, left := d.current()
	sooner := orders.Left != 0 && (present.Left == 0 || orders.Left < left)
	if sooner && (!d.uplink.isUp() || orders.Left <= link.EvictLead && orders.Then != link.Stay) {
		d.obey(orders, d.lease.clock())
	}
}

func (d *departure) current() (link.Orders, time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.orders, time.Until(d.deadline)
}

// evict reports whether the node is to leave.
func (d *departure) evict(ctx context.Context) bool {
	d.mu.Lock()
	d.begun = d.orders.Then != link.Stay
	leaving := d.begun
	d.mu.Unlock()
	for d.runner.evict() > 0 && leaving {
		if _, left := d.current(); left < farewellTime || !pause(ctx, firstSample) {
			break
		}
	}
	if orders, _ := d.current(); leaving {
		d.wake(ctx, orders.Wake)
	}
	return leaving
}

// wake reaches the neighbours that the head's own packets cannot.
func (n *node) wake(ctx context.Context, machines []mac.Address) {
	for _, machine := range machines {
		if err := wake.Send(ctx, n.card, machine); err != nil {
			n.log.Warn("could not wake a neighbour", "error", err)
		}
		pause(ctx, 5*time.Millisecond)
	}
}

func (d *departure) farewell(cause error) *link.Farewell {
	if orders, _ := d.current(); errors.Is(cause, errDismissed) {
		return &link.Farewell{Exit: orders.Then}
	}
	return &link.Farewell{WalkIn: errors.Is(cause, errWalkIn)}
}
