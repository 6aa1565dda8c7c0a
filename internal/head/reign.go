package head

import (
	"context"
	"slices"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
)

// loneAfter is longer than an election, and than a leader takes to find a member that has come back.
const loneAfter = 4 * time.Second

// reign is a time with one leader, or with none, as this member sees it.
type reign struct {
	ruler
	since time.Time
	ctx   context.Context //nolint:containedctx // ends with the reign
	end   context.CancelFunc
}

type ruler struct {
	led    bool
	leader job.HeadID   // the last one, if there is none
	term   journal.Term // if it is this head
}

func (h *Head) reign() *reign { return h.council.reign.Load() }

func (h *Head) leads() bool { return h.journal.Leads() != 0 }

// isLone is true of a member that must keep its rooms' timetables by itself.
func (h *Head) isLone() bool {
	r := h.reign()
	return !r.led && time.Since(r.since) > loneAfter && !h.is(journal.Witness)
}

func (h *Head) stance() bootserver.Stance {
	switch {
	case h.leads() || h.is(journal.Gateway):
		return bootserver.Deciding
	case h.isLone():
		return bootserver.Repeating
	}
	return bootserver.Silent
}

// followReign notices each change of leader.
func (h *Head) followReign() {
	h.council.reigning.Lock()
	defer h.council.reigning.Unlock()
	old := h.reign()
	now := ruler{term: h.journal.Leads()}
	if now.leader, now.led = h.journal.Leader(); now.term != 0 {
		now.leader, now.led = h.self(), true
	} else if m, _ := h.member(now.leader); m.Role == journal.Witness || now.leader == h.self() {
		now.led = false
	}
	if old != nil && !now.led {
		now.leader = old.leader
	}
	if old != nil && now == old.ruler {
		return
	}
	r := &reign{ruler: now, since: time.Now()}
	r.ctx, r.end = context.WithCancel(h.ctx)
	if h.council.reign.Store(r); old == nil {
		return
	}
	old.end()
	if m, _ := h.member(now.leader); now.led {
		h.log.Info("a head leads", "name", m.Name)
	} else {
		h.log.Warn("no head leads")
		h.adoptLeases()
	}
}

// passOnLead has a witness that Raft has elected give way, to the head that has just failed last.
func (h *Head) passOnLead() {
	heads := fullHeads(h.others())
	if at := slices.IndexFunc(heads, func(m journal.Member) bool { return m.ID == h.reign().leader }); at >= 0 {
		heads = slices.Concat(heads[at+1:], heads[:at+1])
	}
	for _, m := range heads {
		if leader, known := h.journal.Leader(); known && leader == h.self() {
			_ = h.journal.HandOver(m.ID) // the next may be there
		}
	}
}

// awaitLeader waits out an election, and gives the reign that follows.
func (h *Head) awaitLeader(ctx context.Context) *reign {
	for {
		r := h.reign()
		if r.led || time.Since(r.since) > loneAfter || h.ctx.Err() != nil {
			return r
		}
		select {
		case <-r.ctx.Done():
		case <-time.After(loneAfter - time.Since(r.since)):
		case <-ctx.Done():
			return r
		}
	}
}
