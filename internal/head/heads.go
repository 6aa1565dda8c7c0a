package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/mirror"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

func (h *Head) memberRoutes() map[string]handler {
	return map[string]handler{
		"GET /v1/heads":         reply(func(*http.Request, caller) ([]api.Head, error) { return h.listHeads(), nil }),
		"POST /v1/heads/tokens": forRoot(withBody(h.memberToken)),
		"POST " + promotePath:   forRoot(withBody(h.promote)),
		"DELETE /v1/heads/{name}": forRoot(reply(func(r *http.Request, _ caller) (api.None, error) {
			return api.None{}, h.removeHead(r.Context(), r.PathValue("name"))
		})),
	}
}

func (h *Head) listHeads() (heads []api.Head) {
	roll, seats := h.roll(), h.journal.Seats()
	if len(roll) == 0 {
		roll = []journal.Member{{Name: machineName(), Role: journal.Head, Addresses: h.ownAddresses()}}
	}
	for _, m := range roll {
		listed := api.Head{Name: m.Name, Role: string(m.Role), Votes: seats[m.ID], Addresses: m.Addresses, State: api.Following}
		r := h.council.hearsay.of(m.ID)
		copying := h.copies.Trouble(m.ID)
		switch {
		case m.ID == h.self() && h.leads():
			listed.State = api.Leading
		case m.ID == h.self():
			listed.State = api.Alone
		case !h.leads():
			listed.State = api.Unknown
		case !r.present():
			listed.State = api.Away
		case !listed.Votes && m.Role != journal.Gateway || r.Behind || m.Role != journal.Witness && errors.Is(copying, mirror.ErrCopying):
			listed.State = api.Copying
		case m.Role != journal.Witness && copying != nil:
			listed.State, listed.Note = api.Copying, printable(copying.Error(), maxReason)
		default:
			listed.Note = printable(r.Trouble, maxReason)
		}
		heads = append(heads, listed)
	}
	return heads
}

func (h *Head) diagnoseHeads() (findings []api.Finding) {
	add := func(code string, severity api.Severity, subject, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: severity, Subject: subject, Cause: cause, Next: next})
	}
	voters := 0
	for _, m := range h.listHeads() {
		if m.Votes {
			voters++
		}
		switch cause, next := splitAdvice(m.Note); {
		case m.State == api.Alone:
			add("no-majority", api.Problem, m.Name, "it has no majority, so it keeps the timetable and starts no jobs", noMajorityAdvice)
		case m.State == api.Away:
			add("head-away", api.Problem, m.Name, "this "+m.Role+" does not answer", "start it, or if it is gone for good, run `nightgrid head remove "+m.Name+"`")
		case m.Note != "":
			add("head-troubled", api.Problem, m.Name, cause, next)
		}
	}
	if voters == 2 {
		add("two-voters", api.Warning, "the heads", "two vote, so if either fails, no job starts", "add a third with `nightgrid serve --join TOKEN --witness`")
	}
	if trouble := h.floatTrouble.Load(); trouble != nil {
		cause, next := splitAdvice(*trouble)
		add("floating-address", api.Problem, "the heads", cause, next)
	}
	return findings
}

const noMajorityAdvice = "start the other heads, or if they are gone for good, run `nightgrid head promote` on one that is left"

func (h *Head) removeHead(ctx context.Context, text string) error {
	pause(ctx, 2*bulletinEvery-time.Since(h.reign().since)) // a new leader must first hear who is there
	id := job.AnyHead
	err := h.journal.Update(func(tx *journal.Tx) error {
		roll := tx.Roll()
		named := func(m journal.Member) bool { return m.Name == string(room.Normal(job.RoomName(text))) }
		at := slices.IndexFunc(roll, named)
		if at < 0 {
			return noSuchHead(tx.State, text, named)
		}
		m := roll[at]
		if err := h.checkRemoval(slices.Delete(roll, at, at+1), m); err != nil && !m.Leaving {
			return badRequest(err)
		}
		id, m.Leaving = m.ID, true
		tx.Do(journal.Change{Member: &m})
		return nil
	})
	for began := time.Now(); err == nil; {
		if _, listed := h.member(id); !listed {
			break
		} else if !pause(ctx, 50*time.Millisecond) {
			err = journal.ErrNotLeading
		} else if time.Since(began) > time.Minute {
			err = errors.New("it leaves once another head has copied its files; see `nightgrid head list`")
		}
	}
	return err
}

// noSuchHead is no error if the head is gone already, as when the call is repeated to the next leader.
func noSuchHead(state *journal.State, text string, named func(journal.Member) bool) error {
	var names []string
	for _, m := range state.Members {
		if m.Gone && named(m) {
			return nil
		} else if !m.Gone {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no other head %.70q; the site has %s", text, cmp.Or(strings.Join(names, ", "), "only this one"))}
}

func (h *Head) checkRemoval(rest []journal.Member, m journal.Member) error {
	seats, lead, heads := h.journal.Seats(), 0, 0
	for _, other := range rest {
		there := other.ID == h.self() || h.council.hearsay.of(other.ID).present()
		if seats[other.ID] && !other.Leaving {
			if lead--; there {
				lead += 2
			}
			if there && other.Role == journal.Head {
				heads++
			}
		}
	}
	if heads == 0 || lead <= 0 {
		return fmt.Errorf("without %s, the members that run would have no majority or no head; first remove those that are away, or join another", m.Name)
	}
	return nil
}

// strikeOff holds the jobs whose files have gone with the member.
func (h *Head) strikeOff(tx *journal.Tx, m journal.Member) {
	m.Gone = true
	tx.Do(journal.Change{Member: &m})
	why := "its files were on the head " + m.Name + ", which was removed"
	h.interrupt(tx, m.ID, why, func(job.Attempt) {})
	for _, j := range slices.Collect(tx.Queue.Jobs()) {
		if j.Spec.Head == m.ID && j.Count(job.Pending) > 0 {
			tx.DoQueue(scheduler.Change{Hold: j.ID, Reason: why})
			h.changed(tx, j)
		}
	}
	for _, machine := range tx.Machines {
		if m.Role == journal.Gateway && machine.Gateway == m.ID {
			machine.Gateway = ""
			tx.Do(journal.Change{Put: &machine})
		}
	}
}
