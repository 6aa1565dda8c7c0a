package head

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/desktop"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/mac"
	"nightgrid/internal/members"
	"nightgrid/internal/room"
)

// A gateway boots its room as a head would, and has the leader agree and take note while it can reach one.

const (
	permitCall  members.Call[bootRequest, verdict]           = "gateway/permit"
	assignCall  members.Call[journal.Lease, members.None]    = "gateway/assign"
	observeCall members.Call[bootserver.Event, members.None] = "gateway/observe"
	desktopCall members.Call[desktop.Report, desktop.Answer] = "gateway/desktop"
	wakeCall    members.Call[mac.Address, members.None]      = "gateway/wake"
)

type bootRequest struct {
	Client  bootserver.Client `cbor:"1,keyasint"`
	Gateway job.HeadID        `cbor:"2,keyasint"`
	Enrol   bool              `cbor:"3,keyasint,omitempty"`
}

type verdict struct {
	Refusal string `cbor:"1,keyasint,omitempty"`
	Desktop bool   `cbor:"2,keyasint,omitempty"`
}

func (h *Head) handleGateways(routes *http.ServeMux) {
	b := h.boot
	permitCall.Handle(routes, func(_ context.Context, asked bootRequest) (v verdict, _ error) {
		if err := b.decide(asked, b.permit); err != nil {
			v.Refusal = err.Error()
			_, v.Desktop = errors.AsType[keptDesktopError](err)
		}
		return v, nil
	})
	assignCall.Handle(routes, func(_ context.Context, lease journal.Lease) (members.None, error) {
		return members.None{}, b.storeLease(lease)
	})
	observeCall.Handle(routes, func(_ context.Context, event bootserver.Event) (members.None, error) {
		b.Observe(event)
		return members.None{}, nil
	})
	desktopCall.Handle(routes, func(_ context.Context, report desktop.Report) (desktop.Answer, error) {
		return h.hearDesktop(report), nil
	})
	wakeCall.Handle(routes, func(_ context.Context, card mac.Address) (members.None, error) {
		h.broadcastWake(card)
		return members.None{}, nil
	})
	if !h.is(journal.Gateway) {
		return
	}
	h.every(time.Second, func() { h.warn("read the list of images", h.images.Reload()) })
	h.tasks.Go(func() {
		for {
			select {
			case event := <-b.events:
				_, _ = askLeader(h, observeCall, event) // the gateway has its own record
			case <-h.ctx.Done():
				return
			}
		}
	})
}

// scope is the gateway whose addresses this member gives, if it is one.
func (h *Head) scope() job.HeadID {
	if h.is(journal.Gateway) {
		return h.self()
	}
	return ""
}

// askLeader waits no longer than firmware does.
func askLeader[Question, Reply any](h *Head, call members.Call[Question, Reply], question Question) (reply Reply, err error) {
	current := h.reign()
	if !current.led || current.term != 0 {
		return reply, journal.ErrNotLeading
	}
	ctx, cancel := context.WithTimeout(current.ctx, awayAfter)
	defer cancel()
	return call.Ask(ctx, &h.council.network, current.leader, question)
}

// consult is nil if the leader lets the machine boot, or cannot be asked.
func (b *bootPolicy) consult(asked bootRequest) error {
	v, err := askLeader(b.Head, permitCall, asked)
	switch {
	case err != nil:
		return nil //nolint:nilerr // then the gateway decides alone
	case v.Desktop:
		return keptDesktopError(v.Refusal)
	case v.Refusal != "":
		return errors.New(v.Refusal)
	}
	// What the leader has just stored takes a moment to get here.
	for began := time.Now(); time.Since(began) < time.Second && pause(b.ctx, 10*time.Millisecond); {
		if machine, _ := b.machine(asked.Client.Machine); machine.Gateway == b.self() {
			break
		}
	}
	return nil
}

func (b *bootPolicy) assignThroughLeader(machine mac.Address, address netip.Addr) error {
	if !b.council.current.Load() {
		return errors.New("the gateway has not heard from a head since it started, and gives no new address")
	}
	_, err := askLeader(b.Head, assignCall, journal.Lease{Machine: machine, Address: address, Gateway: b.self()})
	return err
}

// placed gives a machine to the gateway at which it has called, and to the room of that one's name.
func (h *Head) placed(state *journal.State, machine journal.Machine) journal.Machine {
	record := h.boot.record(machine.MAC)
	if record.called.IsZero() {
		return machine
	}
	machine.Gateway = record.gateway
	name := job.RoomName(state.Members[record.gateway].Name)
	if _, configured := h.settings().Room(name); record.gateway != "" && machine.Room == "" && (configured || len(h.settings().Rooms) != 1) {
		machine.Room = room.Normal(name)
	}
	return machine
}

// wakeThroughGateway also serves a machine that has never called, if its room has a gateway's name.
func (p *planner) wakeThroughGateway(machine journal.Machine) {
	for _, m := range p.state.Roll() {
		if m.Role == journal.Gateway && m.ID != p.self() && (m.ID == machine.Gateway || m.Name == string(machine.Room)) && p.ctx.Err() == nil {
			p.tasks.Go(func() {
				ctx, cancel := context.WithTimeout(p.ctx, awayAfter)
				defer cancel()
				_, _ = wakeCall.Ask(ctx, &p.council.network, m.ID, machine.MAC) // one that is cut off wakes its own
			})
		}
	}
}
