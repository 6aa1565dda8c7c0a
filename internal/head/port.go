package head

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/dashboard"
	"nightgrid/internal/desktop"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/members"
)

// These bound the connections that have shown no certificate and no token, and so their memory.
const maxStrangers, maxStrangersOfOne = 4096, 256

// port is the head's one TCP port, on each of its addresses. Nodes and users speak TLS on
// it, and firmware and Prometheus plain HTTP, so a firewall needs one rule.
type port struct {
	listeners    []*net.TCPListener
	addresses    []netip.AddrPort
	plain, calls sorted
	strangers    tally[netip.Addr]
}

func (h *Head) openPort(ctx context.Context) error {
	p := &port{plain: h.newSorted(), calls: h.newSorted()}
	p.strangers.each, p.strangers.all = maxStrangersOfOne, maxStrangers
	h.port = p
	context.AfterFunc(h.ctx, func() { p.Close() })
	h.closers = append(h.closers, p.Close)
	defer h.council.opened.Store(true)
	if err := p.listen(ctx, h.listen, false); err != nil || h.listen.Addr().IsUnspecified() {
		return err
	}
	var more []netip.Addr
	for _, network := range h.networks {
		more = append(more, network.Address)
	}
	if !h.council.Via.IsLoopback() {
		more = append(more, h.council.Via)
	}
	if h.is(journal.Head) {
		more = append(more, h.floating)
	}
	for _, own := range more {
		if address := netip.AddrPortFrom(own, p.number()); own.IsValid() && !slices.Contains(p.addresses, address) {
			if err := p.listen(ctx, address, own == h.floating || own == h.council.Via); err != nil {
				return err
			}
		}
	}
	// The first head stays where the others know it, also when it is started without --listen.
	if self, _ := h.member(h.self()); h.listen.Addr().IsLoopback() && len(h.networks) == 0 && !h.council.Via.IsValid() {
		for _, known := range self.Addresses {
			if address, _ := netip.ParseAddrPort(known); !slices.Contains(p.addresses, address) {
				h.warn("listen where the other heads call", p.listen(ctx, address, false))
			}
		}
	}
	return nil
}

// listen takes an address that the machine does not have now only if it may come later.
func (p *port) listen(ctx context.Context, address netip.AddrPort, later bool) error {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			if later {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) // or else binding fails
			}
		})
	}}
	opened, err := config.Listen(ctx, "tcp", address.String())
	listener, _ := opened.(*net.TCPListener)
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("TCP port %d is in use on %v; stop the program that `ss -tlpn 'sport = :%[1]d'` names, or choose another port with --listen", address.Port(), address.Addr())
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return fmt.Errorf("this machine does not have the address %v; choose one of its own with --listen", address.Addr())
	case err != nil:
		return fmt.Errorf("%w; choose another address or port with --listen", err)
	}
	p.listeners = append(p.listeners, listener)
	p.addresses = append(p.addresses, netip.AddrPortFrom(address.Addr(), addressOf(listener.Addr()).Port()))
	return nil
}

func addressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String())
	return parsed
}

func (p *port) number() uint16 { return p.addresses[0].Port() }

// reachableAt lists the addresses for a joining machine to try, loopback last.
func (p *port) reachableAt() (list []string) {
	addresses := p.addresses
	if addresses[0].Addr().IsUnspecified() {
		own, _ := net.InterfaceAddrs()
		addresses = nil
		for _, address := range own {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() {
				addresses = append(addresses, netip.AddrPortFrom(prefix.Addr(), p.number()))
			}
		}
	}
	for _, loopback := range []bool{false, true} {
		for _, address := range addresses {
			if address.Addr().IsLoopback() == loopback {
				list = append(list, address.String())
			}
		}
	}
	return list
}

func (p *port) Close() error {
	for _, listener := range p.listeners {
		listener.Close()
	}
	return nil
}

// sorted is a listener for one kind of the port's connections.
type sorted struct {
	conns chan net.Conn
	done  <-chan struct{}
}

func (h *Head) newSorted() sorted { return sorted{make(chan net.Conn), h.ctx.Done()} }

func (s sorted) hand(conn net.Conn) {
	select {
	case s.conns <- conn:
	case <-s.done:
		conn.Close()
	}
}

func (s sorted) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.done:
		return nil, net.ErrClosed
	}
}

func (sorted) Close() error   { return nil }
func (sorted) Addr() net.Addr { return &net.TCPAddr{} }

// plainConn keeps its TCPConn's sendfile.
type plainConn struct {
	*net.TCPConn
	release func()
}

func (c plainConn) Close() error {
	c.release()
	return c.TCPConn.Close()
}

func (h *Head) servePort() {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", h.metrics.handler())
	routes.HandleFunc("POST "+desktop.Path, h.serveDesktop)
	for _, pattern := range []string{"/{$}", dashboard.Prefix, "/v1/"} {
		routes.HandleFunc(pattern, sendToTLS)
	}
	route := func(w http.ResponseWriter, r *http.Request) {
		if h.boot.server != nil && bootserver.Serves(r.URL.Path) {
			h.boot.server.ServeHTTP(w, r)
		} else {
			routes.ServeHTTP(w, r)
		}
	}
	h.serveHTTP(h.port.plain, &http.Server{
		Handler: http.HandlerFunc(route), ConnContext: bootserver.ConnContext,
		ReadTimeout: link.Patience, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
	})
	secure := h.authority.TLS()
	secure.NextProtos = append(secure.NextProtos, api.Protocol, link.WatchProtocol, members.Protocol)
	// A node goes on to the next head at once.
	secure.GetConfigForClient = func(hello *tls.ClientHelloInfo) (_ *tls.Config, err error) {
		if isBrowser(hello) {
			return h.browserTLS, nil
		}
		if slices.Contains(hello.SupportedProtos, link.Protocol) && !h.leads() && (!h.is(journal.Gateway) || !h.reign().led) {
			err = journal.ErrNotLeading
		}
		return nil, err
	}
	for _, listener := range h.port.listeners {
		h.tasks.Go(func() {
			for h.ctx.Err() == nil {
				if conn, err := listener.AcceptTCP(); err == nil {
					if release := h.port.strangers.take(addressOf(conn.RemoteAddr()).Addr()); release != nil {
						h.tasks.Go(func() { h.sort(conn, secure, release) })
					} else {
						conn.Close()
					}
				} else if !errors.Is(err, net.ErrClosed) {
					time.Sleep(100 * time.Millisecond) // out of descriptors
				}
			}
		})
	}
	h.log.Info("the head is ready", "state", h.options.State, "listening", h.port.addresses)
}

func (h *Head) serveHTTP(listener net.Listener, server *http.Server) {
	server.ErrorLog = log.New(io.Discard, "", 0)
	server.BaseContext = func(net.Listener) context.Context { return h.ctx }
	context.AfterFunc(h.ctx, func() { server.Close() })
	h.tasks.Go(func() { _ = server.Serve(listener) }) // it ends only by Close
}

// sort tells TLS from HTTP by the first byte, and a node from a user by the protocol's name.
func (h *Head) sort(conn *net.TCPConn, secure *tls.Config, release func()) {
	keep := context.AfterFunc(h.ctx, func() { conn.Close() })
	defer keep()
	_ = conn.SetDeadline(time.Now().Add(link.Patience))
	const tlsHandshake = 22
	if peek(conn) != tlsHandshake {
		bootserver.Tune(conn)
		h.port.plain.hand(plainConn{conn, release})
		return
	}
	secured := tls.Server(conn, secure)
	err := secured.HandshakeContext(h.ctx)
	end := endOf(secured)
	switch protocol := secured.ConnectionState().NegotiatedProtocol; {
	case err != nil:
	case protocol == members.Protocol:
		if h.serveMember(secured, end.Key == h.authority.Fingerprint(), release) {
			return
		}
	case protocol == link.WatchProtocol:
		h.serveWatch(secured, end, release)
	case protocol != link.Protocol:
		_ = conn.SetDeadline(time.Time{})
		h.port.calls.hand(newCall(secured, release))
		return
	default:
		if end.Name != "" {
			release()
			_ = conn.SetDeadline(time.Time{})
		}
		if h.is(journal.Gateway) {
			h.carry(secured, end)
		} else {
			h.serveLink(secured, end)
		}
	}
	release()
	conn.Close()
}

// peek leaves the byte in the socket, so that HTTP keeps its sendfile.
func peek(conn syscall.Conn) byte {
	var first [1]byte
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			_, _, err := unix.Recvfrom(int(fd), first[:], unix.MSG_PEEK)
			return !errors.Is(err, unix.EAGAIN)
		})
	}
	return first[0]
}
