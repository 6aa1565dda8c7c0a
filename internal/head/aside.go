package head

import (
	"math/bits"
	"net"
	"net/netip"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/room"
	"nightgrid/internal/wire"
)

// serveWatch keeps a node informed of this head, whoever leads.
func (h *Head) serveWatch(conn net.Conn, end nodeEnd, release func()) {
	watch, _, err := wire.ReceiveAtMost[link.Watch](conn, maxEnrolment)
	if err != nil {
		return
	}
	name, known := h.watcher(end, watch)
	if !known {
		return
	}
	release()
	_ = conn.SetDeadline(time.Time{})
	beats := make(chan time.Duration, 1)
	go h.hearWatcher(conn, name, beats)
	for beat, open := <-beats; open; {
		current := h.reign()
		aside := link.Aside{Beat: beat, Orders: h.ordersAside(name)}
		if h.journal.Vouched() {
			aside.Leads = current.term
		}
		if conn.SetWriteDeadline(time.Now().Add(link.Lease)) != nil || wire.Send(conn, aside, nil) != nil {
			return
		}
		select {
		case beat, open = <-beats:
		case <-current.ctx.Done():
			open = h.ctx.Err() == nil
		}
	}
}

// watcher takes a key that it does not know, since it may have missed the enrolment. Nothing secret is said here.
func (h *Head) watcher(end nodeEnd, watch link.Watch) (name job.NodeName, known bool) {
	if end.Name != "" {
		return end.Name, true
	}
	claim, err := h.authority.Check(watch.Token, time.Time{}) // the wait for a majority may outlast it
	h.journal.View(func(state *journal.State) {
		known = err == nil && checkUnspent(claim, state.Machines[claim.Machine]) == nil
	})
	return claim.Machine, known
}

func (h *Head) hearWatcher(conn net.Conn, name job.NodeName, beats chan time.Duration) {
	defer close(beats)
	for conn.SetReadDeadline(time.Now().Add(link.Lease)) == nil {
		message, _, err := wire.ReceiveAtMost[link.FromNode](conn, maxOpen)
		if err != nil {
			return
		}
		var machine journal.Machine
		h.journal.View(func(state *journal.State) { machine = state.Machines[name] })
		if leads := h.leads(); machine.Name != "" && (!leads || message.Leaving != nil) {
			h.roster.hearAside(name, addressOf(conn.RemoteAddr()).Addr(), message.Leaving)
			h.boot.update(machine.MAC, func(record *bootRecord) {
				// Its agent runs, so the boot has not failed, wherever it enrols.
				if !leads && message.Leaving == nil && record.stage == bootserver.StageInitramfs {
					record.reach(stageReady)
					record.ready, record.failures = true, 0
				}
			})
		}
		select {
		case beats <- message.Beat:
		default:
		}
	}
}

// ordersAside is nil while a leader gives them. A head that doubts its clock leaves a node to the deadline that it has.
func (h *Head) ordersAside(name job.NodeName) (orders *link.Orders) {
	if !h.isLone() {
		return nil
	}
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		if machine, known := state.Machines[name]; known && (p.clockDoubt == "" || p.planOf(machine).Why == room.ByHand) {
			orders = new(p.orders(machine))
		}
	})
	return orders
}

// headsFor gives a node one address of each head, or of its gateway: the one most like an address near it.
func headsFor(state *journal.State, machine journal.Machine, near netip.Addr) (addresses []string) {
	if len(state.Members) == 0 {
		return nil
	}
	through := fullHeads(state.Roll())
	if machine.Gateway != "" {
		through = []journal.Member{state.Members[machine.Gateway]}
	}
	for _, m := range through {
		best, shared := "", -1
		for _, text := range m.Addresses {
			address, _ := netip.ParseAddrPort(text)
			if length := commonBits(address.Addr(), near); length > shared {
				best, shared = text, length
			}
		}
		if best != "" {
			addresses = append(addresses, best)
		}
	}
	return addresses
}

func commonBits(a, b netip.Addr) (count int) {
	x, y := a.As16(), b.As16()
	for i := range x {
		if count += bits.LeadingZeros8(x[i] ^ y[i]); x[i] != y[i] {
			break
		}
	}
	return count
}
