package head

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
	"nightgrid/internal/wire"
)

// Files in the private directory.
const (
	keyName        = "key"
	membershipName = "membership"
	// retiredName says why this member must never serve again.
	retiredName = "retired"
)

// membership is what a joined member needs before it has the journal. The first head has none.
type membership struct {
	Self   journal.Member   `cbor:"1,keyasint"`
	Roll   []journal.Member `cbor:"2,keyasint"`
	Config journal.Document `cbor:"3,keyasint"`
	// Via is this machine's address on the way to the others.
	Via netip.Addr `cbor:"4,keyasint,omitzero"`
}

// council is this member's place among the others. With one head it is idle.
type council struct {
	membership
	network     members.Network
	routes      *http.ServeMux
	logs, calls sorted
	// announced are addresses that a member has given while there was no leader to store them.
	announced sync.Map
	// opened is set once the journal and the port are there, which Raft does not wait for.
	opened atomic.Bool

	reign     atomic.Pointer[reign]
	reigning  sync.Mutex
	hearsay   hearsay
	lostPower atomic.Bool // and no leader has taken note
	// current is true once the state has been as new as a leader's.
	current atomic.Bool
	halted  chan error
}

func (h *Head) self() job.HeadID { return h.council.Self.ID }

func (h *Head) is(role journal.Role) bool { return h.council.Self.Role == role }

func (h *Head) readMembership() error {
	h.council.Self.Role = journal.Head
	if why, err := os.ReadFile(h.dir.private(retiredName)); err == nil {
		return h.retirement(string(why))
	}
	encoded, err := os.ReadFile(h.dir.private(membershipName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		h.council.membership, err = wire.Unmarshal[membership](encoded)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w; remove this head on another, and join it afresh", h.dir.private(membershipName), err)
	}
	return nil
}

func (h *Head) retirement(why string) error {
	return fmt.Errorf("this head serves no more, because %s; to use the machine again, move %s aside and run `nightgrid serve --join` with a new token", why, h.dir.path)
}

// retire stops this member for good.
func (h *Head) retire(why string) {
	h.warn("note that this head is retired", h.dir.write(retiredName, []byte(why)))
	h.halt(h.retirement(why))
}

func (h *Head) halt(why error) {
	select {
	case h.council.halted <- why:
	default:
	}
}

func (h *Head) openNetwork() journal.Network {
	c := &h.council
	c.logs, c.calls, c.routes = h.newSorted(), h.newSorted(), http.NewServeMux()
	c.network.Self, c.network.Key, c.network.Addresses = h.self(), h.authority.Fingerprint(), h.addressesOf
	c.network.Start()
	context.AfterFunc(h.ctx, c.network.Transport.CloseIdleConnections)
	return journal.Network{Listener: c.logs, Dial: func(ctx context.Context, to job.HeadID) (net.Conn, error) {
		if !c.opened.Load() {
			return nil, journal.ErrClosed
		}
		return c.network.Dial(ctx, to, members.Log)
	}}
}

// roll lists the members as far as this one knows. It must not be called inside a View.
func (h *Head) roll() (roll []journal.Member) {
	h.journal.View(func(state *journal.State) { roll = state.Roll() })
	if len(roll) == 0 {
		return slices.Clone(h.council.Roll)
	}
	return roll
}

func (h *Head) member(id job.HeadID) (journal.Member, bool) {
	for _, m := range h.roll() {
		if m.ID == id {
			return m, true
		}
	}
	return journal.Member{}, false
}

func (h *Head) others() []journal.Member {
	return slices.DeleteFunc(h.roll(), func(m journal.Member) bool { return m.ID == h.self() })
}

func fullHeads(roll []journal.Member) []journal.Member {
	return slices.DeleteFunc(roll, func(m journal.Member) bool { return m.Role != journal.Head })
}

// addressesOf leaves out this machine's own, which a room's private network may repeat.
func (h *Head) addressesOf(id job.HeadID) []string {
	m, _ := h.member(id)
	if announced, found := h.council.announced.Load(id); found {
		m.Addresses, _ = announced.([]string)
	}
	own := h.port.reachableAt()
	return slices.DeleteFunc(slices.Clone(m.Addresses), func(address string) bool { return slices.Contains(own, address) })
}

// ownAddresses are for other machines, so loopback counts only if there is nothing else.
func (h *Head) ownAddresses() (addresses []string) {
	all := h.port.reachableAt()
	for _, text := range all {
		switch address := netip.MustParseAddrPort(text).Addr(); {
		case address == h.council.Via:
			addresses = slices.Insert(addresses, 0, text)
		case !address.IsLoopback() && address != h.floating:
			addresses = append(addresses, text)
		}
	}
	if len(addresses) == 0 {
		return all
	}
	return addresses
}

// siteAddresses are where any head of the site may be found, this one first.
func (h *Head) siteAddresses() []string {
	addresses := h.port.reachableAt()
	for _, m := range fullHeads(h.others()) {
		addresses = append(addresses, m.Addresses...)
	}
	return addresses
}

// serveMember runs a connection from another member, or from a machine that would be one. It reports whether it has passed that on.
func (h *Head) serveMember(conn net.Conn, hasKey bool, release func()) (handed bool) {
	greeting, welcomed := h.council.network.Answer(conn, hasKey, func(id job.HeadID) (gone bool) {
		h.journal.View(func(state *journal.State) { gone = state.Members[id].Gone })
		return gone
	})
	switch {
	case !welcomed:
		return false
	case greeting.Purpose == members.Join:
		h.serveJoin(conn)
		return false
	case greeting.Purpose == members.Dismiss:
		h.serveDismissal(conn)
		return false
	}
	release()
	_ = conn.SetDeadline(time.Time{})
	switch greeting.Purpose {
	case members.Log:
		h.council.logs.hand(conn)
		return true
	case members.Calls:
		h.council.calls.hand(struct{ net.Conn }{conn}) // net/http hangs up on TLS whose protocol it does not know
		return true
	case members.Files:
		h.serveOwnFiles(conn)
	case members.Carried:
		h.serveCarried(conn)
	}
	return false
}
