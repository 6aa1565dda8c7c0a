package head

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"nightgrid/images"
	"nightgrid/internal/account"
	"nightgrid/internal/files"
	"nightgrid/internal/files/export"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/loginscreen"
	"nightgrid/internal/wire"
)

const (
	// firstPerson keeps out the system's accounts, whose numbers mean others in a desktop.
	firstPerson = 1000
	guestID     = 60000
	maxLogin    = 4 << 10
)

// guesses limits wrong passwords, for each PC and for each name.
type guesses struct {
	mu     sync.Mutex
	limits *simplelru.LRU[string, *rate.Limiter]
}

// take gives what returns the guess, for when it was right.
func (g *guesses) take(now time.Time, node job.NodeName, user string) (giveBack func(), allowed bool) {
	const atOnce, thenEvery = 5, 15 * time.Second
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.limits == nil {
		g.limits, _ = simplelru.NewLRU[string, *rate.Limiter](maxCallers, nil)
	}
	var taken []*rate.Reservation
	giveBack = func() {
		for _, guess := range taken {
			guess.CancelAt(now)
		}
	}
	// A name has more, so that one PC cannot lock its owner out of the others.
	for key, scale := range map[string]int{"node " + string(node): 1, "user " + strings.ToLower(user): 3} {
		limit, known := g.limits.Get(key)
		if !known {
			limit = rate.NewLimiter(rate.Every(thenEvery)*rate.Limit(scale), atOnce*scale)
			g.limits.Add(key, limit)
		}
		if taken = append(taken, limit.ReserveN(now, 1)); taken[len(taken)-1].DelayFrom(now) > 0 {
			giveBack()
			return nil, false
		}
	}
	return giveBack, true
}

// prepareSeatStream serves only a seat.
func (h *Head) prepareSeatStream(ctx context.Context, p *peer, open link.Open) (func(net.Conn), error) {
	var machine journal.Machine
	var desktop link.Desktop
	var found bool
	h.journal.View(func(state *journal.State) {
		machine = state.Machines[p.name]
		desktop, found = h.planner(state).desktopOf(machine)
	})
	switch session := machine.Session; {
	case !found && (session == nil || open.Purpose == link.Furnish):
		return nil, errors.New("this PC has no desktop from the head")
	case open.Purpose == link.Furnish:
		return func(stream net.Conn) { _ = wire.Send(stream, loginscreen.Furnish(desktop), nil) }, nil
	case open.Purpose == link.Logins:
		return func(stream net.Conn) { h.serveLogin(ctx, p, stream, machine.Session, desktop.Guests) }, nil
	case open.Purpose == link.Image:
		dir, present := h.desktopDrivers(images.Arch(machine.Hardware.Arch), machine.Hardware.Kernel)
		if !present {
			return nil, errors.New("the head is still fetching them, or this PC runs an older kernel than the kit's; wait, and then restart it")
		}
		helper, err := h.files.OpenImage(dir, export.View{Image: true, Exports: []string{"/"}})
		return h.relay(ctx, p, helper, err)
	case session == nil || session.Files != open.Attempt || session.Files == job.Attempt{}:
		return nil, errors.New("the session is over")
	default:
		view := export.View{Exports: []string{session.Owner.Home}, Hidden: h.settings().site.Hidden, Attempt: session.Files, Shared: session.Head == job.AnyHead}
		helper, err := h.openFiles(ctx, &job.Spec{Owner: session.Owner, Head: session.Head}, view)
		return h.relay(ctx, p, helper, err)
	}
}

func (h *Head) serveLogin(ctx context.Context, p *peer, stream net.Conn, present *journal.Session, guests bool) {
	_ = stream.SetReadDeadline(time.Now().Add(link.Patience))
	login, _, err := wire.ReceiveAtMost[link.Login](stream, maxLogin)
	if err != nil {
		return
	}
	var session journal.Session
	if guests && strings.EqualFold(login.User, loginscreen.Guest) {
		session.Owner = job.Owner{UID: guestID, GID: guestID, Name: loginscreen.Guest, Home: "/home/" + loginscreen.Guest}
	} else {
		session, err = h.checkPassword(ctx, p.name, login)
	}
	switch session.Serial = login.Serial; {
	case err != nil:
	case login.Serial != 0:
		err = h.openSession(p, session)
	case present == nil || present.Owner.UID != session.Owner.UID:
		err = errors.New("someone else is logged in here")
	}
	admission := link.Admission{Owner: loginscreen.Account(session.Owner, login.User), Files: session.Files}
	if err != nil {
		// Not the name: people type their password there.
		h.log.Info("a login was refused", "node", p.name, "why", err)
		admission = link.Admission{Refusal: strings.ToUpper(err.Error()[:1]) + err.Error()[1:] + "."}
	}
	_ = wire.Send(stream, admission, nil) // the node's next report ends the session
}

func (h *Head) checkPassword(ctx context.Context, node job.NodeName, login link.Login) (session journal.Session, err error) {
	giveBack, allowed := h.guesses.take(time.Now(), node, login.User)
	if !allowed {
		return session, errors.New("too many wrong passwords; wait a minute")
	}
	if err := account.Check(ctx, login.User, login.Password, string(node)); err != nil {
		return session, err
	}
	who, found, err := h.accounts.Named(ctx, login.User)
	if err != nil || !found || who.UID < firstPerson {
		return session, cmp.Or(err, account.ErrDenied)
	}
	giveBack()
	if session.Owner, err = h.accounts.Owner(ctx, who); err != nil {
		return session, err
	}
	settings, home := h.settings(), session.Owner.Home
	if !settings.site.MayExport(home) {
		return session, errors.New("your account has no home directory on the server; ask for one")
	}
	if session.Files = (job.Attempt{Task: int(time.Now().UnixNano()), Number: 1}); files.WithinAny(home, settings.Shared) {
		session.Head = job.AnyHead
	}
	return session, nil
}

func (h *Head) openSession(p *peer, session journal.Session) error {
	return h.journal.Update(func(tx *journal.Tx) error {
		machine := tx.Machines[p.name]
		if err := p.check(tx.State); err != nil {
			return err
		}
		// The node must hear of the change before its deadline.
		if orders := h.planner(tx.State).orders(machine); orders.Then != link.Stay && orders.Left != 0 && orders.Left < 2*link.EvictLead {
			return errors.New("this PC is about to switch off")
		}
		h.endSession(tx, &machine)
		machine.Session, session.Build = &session, h.roster.presence(p.name).seat.Build
		tx.Do(journal.Change{Put: &machine})
		tx.After(func() { h.log.Info("someone has logged in", "node", p.name, "user", session.Owner.Name) })
		return nil
	})
}

// endSession cuts the home off. The caller puts the machine.
func (h *Head) endSession(tx *journal.Tx, machine *journal.Machine) {
	if session := machine.Session; session != nil && session.Files != (job.Attempt{}) {
		tx.After(func() {
			h.streams.fence(session.Files)
			h.forgetFiles(session.Owner.UID, session.Files)
		})
	}
	machine.Session = nil
}

// hearSeat ends a session when its node says so, or leaves.
func (h *Head) hearSeat(p *peer, message link.FromNode) {
	isOver := func(state *journal.State) bool {
		session := state.Machines[p.name].Session
		return session != nil && p.check(state) == nil && (session.Serial <= message.Seat.Over || message.Leaving != nil)
	}
	var over bool
	if h.journal.View(func(state *journal.State) { over = isOver(state) }); over {
		h.journal.Post(func(tx *journal.Tx) {
			if machine := tx.Machines[p.name]; isOver(tx.State) {
				h.endSession(tx, &machine)
				tx.Do(journal.Change{Put: &machine})
			}
		})
	}
}

func isSessionOpen(state *journal.State, records job.Attempt) bool {
	for _, machine := range state.Machines {
		if machine.Session != nil && machine.Session.Files.Task == records.Task {
			return true
		}
	}
	return false
}
