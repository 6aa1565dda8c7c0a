package head

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/mirror"
)

// steadyAfter is how long the oldest head must have been back before it leads again.
const steadyAfter = 10 * time.Second

// startCouncil starts all that is done for other members.
func (h *Head) startCouncil() {
	routes := h.council.routes
	bulletinCall.Handle(routes, h.hearBulletin)
	announceCall.Handle(routes, h.hearAnnouncement)
	publishCall.Handle(routes, h.storeDocument)
	exportsCall.Handle(routes, h.ownExports)
	h.handleCopies(routes)
	h.handleGateways(routes)
	routes.HandleFunc("/v1/", h.serveForwarded)
	h.serveHTTP(h.council.calls, &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute})

	h.tasks.Go(h.preside)
	h.tasks.Go(h.float)
	h.every(time.Second, h.announce)
	h.every(2*time.Second, h.dismissFormer)
	h.every(5*time.Second, h.catchUpHistory)
	h.every(time.Minute, h.sweepOwnFiles)
	h.tasks.Go(func() {
		for h.announce(); pause(h.ctx, h.watchfulness()); {
			if h.followReign(); h.is(journal.Witness) {
				h.passOnLead()
			}
			if err := h.journal.Damage(); err != nil {
				h.halt(journal.Explain(err))
			}
		}
	})
}

func (h *Head) watchfulness() time.Duration {
	if len(h.roll()) == 0 {
		return time.Second
	}
	return 25 * time.Millisecond
}

// preside does the leader's work for the other members.
func (h *Head) preside() {
	for h.ctx.Err() == nil {
		r := h.reign()
		if r.term != 0 {
			h.presideOver(r.ctx)
		}
		<-r.ctx.Done()
	}
}

func (h *Head) presideOver(ctx context.Context) {
	addressed := map[job.HeadID]context.CancelFunc{}
	defer h.copies.Keep(ctx, nil)
	for handedOver := time.Now().Add(-steadyAfter); ; {
		roll := h.roll()
		for _, m := range roll {
			if m.ID != h.self() && addressed[m.ID] == nil {
				addressing, stop := context.WithCancel(ctx)
				addressed[m.ID] = stop
				h.tasks.Go(func() { h.address(addressing, m.ID) })
			}
		}
		for id, stop := range addressed {
			if !slices.ContainsFunc(roll, func(m journal.Member) bool { return m.ID == id }) {
				stop()
			}
		}
		if len(roll) > 0 {
			h.keepCopies(ctx)
			h.seat(roll)
		}
		if len(roll) > 0 || h.unsavedOverrides.exist() {
			_ = h.heed(h.self(), h.status(), h.bootID) // the next round tries again
		}
		if heir, found := h.heir(roll); found && time.Since(handedOver) > steadyAfter {
			handedOver = time.Now()
			h.warn("hand the lead to "+heir.Name, h.journal.HandOver(heir.ID))
		}
		if !pause(ctx, bulletinEvery/2) {
			return
		}
	}
}

// seat brings Raft's list in line with the journal's. Whatever fails is tried again in the next round.
func (h *Head) seat(roll []journal.Member) {
	seats := h.journal.Seats()
	for _, m := range roll {
		switch votes, seated := seats[m.ID]; {
		case m.ID == h.self():
		case m.Leaving && m.Role == journal.Head && errors.Is(h.copies.Trouble(m.ID), mirror.ErrCopying): // it may have the only copies
		case m.Leaving && seated:
			_ = h.journal.Unseat(m.ID)
		case m.Leaving:
			_ = h.journal.Update(func(tx *journal.Tx) error { h.strikeOff(tx, m); return nil })
		case !seated && len(m.Addresses) > 0:
			_ = h.journal.Seat(m.ID, false)
		case seated && !votes && m.Role != journal.Gateway && h.council.hearsay.of(m.ID).caughtUp && h.council.hearsay.of(m.ID).present():
			_ = h.journal.Seat(m.ID, true)
		}
	}
}

// heir is a head that should lead in place of this one. The oldest does when it can, since users' software is surely on that one.
func (h *Head) heir(roll []journal.Member) (journal.Member, bool) {
	self, _ := h.member(h.self())
	for _, m := range fullHeads(slices.Clone(roll)) {
		r := h.council.hearsay.of(m.ID)
		ready := !m.Leaving && h.journal.Seats()[m.ID] && r.hasFiles() && r.caughtUp && h.copies.Trouble(m.ID) == nil
		if ready && (self.Leaving || m.Order < self.Order && time.Since(r.since) > steadyAfter && r.Trouble == "" && !r.Behind) {
			return m, true
		}
	}
	return journal.Member{}, false
}
