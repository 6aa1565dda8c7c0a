package nodeagent

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"

	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

// heads finds the leader of a site that has several, by a line to each.
type heads struct {
	token link.Token

	mu          sync.Mutex
	certificate []tls.Certificate
	obey        func(link.Orders) // from a head with no leader
	lines       map[string]*headLine
	order       []string // the leader first
	term        uint64
	abandon     context.CancelFunc // the present link, or the try for one
	heard       time.Time          // when orders last came that way
}

type headLine struct {
	end  context.CancelFunc
	conn net.Conn // nil while there is none
}

func newHeads(token link.Token, obey func(link.Orders)) *heads {
	return &heads{token: token, obey: obey, lines: map[string]*headLine{}, abandon: func() {}, heard: time.Now()}
}

// attempt gives the addresses to try, and a context that ends when another head takes the lead.
func (h *heads) attempt(ctx context.Context) (context.Context, link.Token) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.abandon()
	ctx, h.abandon = context.WithCancel(ctx)
	token := h.token
	token.Addresses = slices.Concat(h.order, slices.DeleteFunc(slices.Clone(token.Addresses), func(a string) bool { return h.lines[a] != nil }))
	return ctx, token
}

// follow keeps a line to each head that the orders name.
func (h *heads) follow(orders link.Orders) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.term = max(h.term, orders.Term)
	h.order = slices.DeleteFunc(h.order, func(address string) bool {
		if slices.Contains(orders.Heads, address) {
			return false
		}
		h.lines[address].end()
		delete(h.lines, address)
		return true
	})
	for _, address := range orders.Heads {
		if h.lines[address] == nil {
			ctx, end := context.WithCancel(context.Background())
			h.lines[address], h.order = &headLine{end: end}, append(h.order, address)
			go h.keep(ctx, address, h.lines[address])
		}
	}
}

// enrolled has the lines opened again with the certificate.
func (h *heads) enrolled(certificate tls.Certificate, obey func(link.Orders)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.certificate, h.obey = []tls.Certificate{certificate}, obey
	for _, l := range h.lines {
		if l.conn != nil {
			_ = l.conn.SetDeadline(time.Unix(1, 0))
		}
	}
}

func (h *heads) keep(ctx context.Context, address string, l *headLine) {
	for again := true; again; again = pause(ctx, link.Heartbeat/2) {
		h.mu.Lock()
		certificate := h.certificate
		h.mu.Unlock()
		dialling, dialled := context.WithTimeout(ctx, 2*link.Heartbeat)
		conn, err := link.DialAny(dialling, []string{address}, h.token.Head, link.WatchProtocol, certificate...)
		if dialled(); err != nil {
			continue
		}
		token, _ := h.token.Encode()
		if wire.Send(conn, link.Watch{Token: token}, nil) == nil {
			h.watch(ctx, address, l, conn)
		}
		_ = conn.SetDeadline(time.Unix(1, 0))
		conn.Close()
	}
}

func (h *heads) watch(ctx context.Context, address string, l *headLine, conn net.Conn) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	h.mu.Lock()
	l.conn = conn
	h.mu.Unlock()
	began := time.Now()
	go func() {
		for wire.Send(conn, link.FromNode{Beat: time.Since(began) + 1}, nil) == nil && pause(ctx, link.Heartbeat) { //nolint:revive // the condition is the work
		}
	}()
	for conn.SetReadDeadline(time.Now().Add(silenceLimit)) == nil {
		aside, _, err := wire.Receive[link.Aside](conn)
		if err != nil {
			return
		}
		if orders := aside.Orders; orders != nil && orders.Left != 0 {
			orders.Left = max(orders.Left-time.Since(began)+aside.Beat, time.Millisecond)
		}
		h.hear(address, aside)
	}
}

func (h *heads) hear(address string, aside link.Aside) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if at := slices.Index(h.order, address); aside.Leads > h.term && at >= 0 {
		h.term, h.order[0], h.order[at] = aside.Leads, address, h.order[0]
		h.abandon()
	}
	if aside.Orders != nil {
		h.heard = time.Now()
		h.obey(*aside.Orders)
	}
}

// silence is how long no head has given orders aside.
func (h *heads) silence() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.heard)
}

// takeLeave tells every head, so that none boots a PC again that someone has taken back.
func (h *heads) takeLeave(farewell *link.Farewell) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.lines {
		if l.conn != nil {
			_ = wire.Send(l.conn, link.FromNode{Leaving: farewell}, nil) // it fits the socket's buffer
		}
		l.end()
	}
}
