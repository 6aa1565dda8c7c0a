package nodeagent

import (
	"context"
	"sync"
	"time"

	"nightgrid/internal/link"
	"nightgrid/nodeagent/system"
)

// seat decides who has a PC whose desktop comes from the head: jobs, or the person in front of it.
type seat struct {
	*node
	changed chan struct{} // the head should hear of it
	begin   func()

	mu    sync.Mutex
	state seatState
}

type seatState struct {
	link.SeatReport
	orders   *link.Seat // nil while the PC has its own system
	notice   string
	touched  time.Time
	loggedIn bool
}

func newSeat(ctx context.Context, n *node) *seat {
	s := &seat{node: n, changed: make(chan struct{}, 1)}
	s.begin = sync.OnceFunc(func() {
		go s.attend(ctx)
		go s.showDesktops(ctx)
	})
	return s
}

func (s *seat) obey(orders link.Orders) {
	if s.update(func(state *seatState) { state.orders, state.notice = orders.Seat, orders.Notice }); orders.Seat != nil && s.booted() {
		s.begin()
	}
}

func (s *seat) update(change func(*seatState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.state.SeatReport
	if change(&s.state); s.state.SeatReport != before {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

func (s *seat) now() seatState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s seatState) wantsDesktop() bool {
	return s.loggedIn || s.orders != nil && (s.orders.Shown || s.Attended)
}

// attend takes jobs off the CPU at a touch. It waits for nothing else.
func (s *seat) attend(ctx context.Context) {
	keys := system.NewKeys(system.KeysAndMovement)
	for ticks := time.NewTicker(guardEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-keys.Pressed:
			s.update(func(state *seatState) { state.touched = time.Now() })
		case <-ticks.C:
			keys.Scan()
		}
		now := s.now()
		attended := now.orders != nil && time.Since(now.touched) < now.orders.Quiet
		mustGo := now.loggedIn || attended && !now.orders.Harvest
		if mustGo {
			s.runner.yield()
		}
		s.lease.hold(attended && !mustGo) // a job that is frozen cannot be saved
		s.update(func(state *seatState) { state.Attended = attended })
	}
}
