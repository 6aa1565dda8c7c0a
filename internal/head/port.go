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
	"nightgrid/internal/desktop"
	"nightgrid/internal/link"
)

// maxStrangers bounds the connections that have not yet shown a certificate.
const maxStrangers = 8192

// port is the head's one TCP port, on each of its addresses. Nodes speak TLS on
// it, and firmware and Prometheus plain HTTP, so a firewall needs one rule.
type port struct {
	listeners []*net.TCPListener
	addresses []netip.AddrPort
	plain     chan net.Conn
	strangers chan struct{}
	done      <-chan struct{}
}

func (h *Head) openPort(context.Context) error {
	p := &port{plain: make(chan net.Conn), strangers: make(chan struct{}, maxStrangers), done: h.ctx.Done()}
	h.port = p
	context.AfterFunc(h.ctx, func() { p.Close() })
	h.closers = append(h.closers, p.Close)
	if err := p.listen(h.listen); err != nil || h.listen.Addr().IsUnspecified() {
		return err
	}
	for _, network := range h.networks {
		if address := netip.AddrPortFrom(network.Address, p.number()); !slices.Contains(p.addresses, address) {
			if err := p.listen(address); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *port) listen(address netip.AddrPort) error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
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

// Accept, Close and Addr make the port a listener for its plain connections.
func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.plain:
		return conn, nil
	case <-p.done:
		return nil, net.ErrClosed
	}
}

func (p *port) Close() error {
	for _, listener := range p.listeners {
		listener.Close()
	}
	return nil
}

func (p *port) Addr() net.Addr { return p.listeners[0].Addr() }

func (h *Head) servePort() {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", h.metrics.handler())
	routes.HandleFunc("POST "+desktop.Path, h.serveDesktop)
	route := func(w http.ResponseWriter, r *http.Request) {
		if h.boot != nil && bootserver.Serves(r.URL.Path) {
			h.boot.server.ServeHTTP(w, r)
		} else {
			routes.ServeHTTP(w, r)
		}
	}
	h.serveHTTP(h.port, &http.Server{Handler: http.HandlerFunc(route), ReadTimeout: link.Patience, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10})
	secure := h.authority.TLS()
	for _, listener := range h.port.listeners {
		h.tasks.Go(func() {
			for h.ctx.Err() == nil {
				if conn, err := listener.AcceptTCP(); err == nil {
					h.tasks.Go(func() { h.sort(conn, secure) })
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

// sort tells TLS from HTTP by the first byte.
func (h *Head) sort(conn *net.TCPConn, secure *tls.Config) {
	select {
	case h.port.strangers <- struct{}{}:
	default:
		conn.Close()
		return
	}
	keep := context.AfterFunc(h.ctx, func() { conn.Close() })
	defer keep()
	_ = conn.SetDeadline(time.Now().Add(link.Patience))
	const tlsHandshake = 22
	plain := peek(conn) != tlsHandshake
	secured := tls.Server(conn, secure)
	greeted := !plain && secured.HandshakeContext(h.ctx) == nil
	<-h.port.strangers
	switch {
	case plain:
		bootserver.Tune(conn)
		select {
		case h.port.plain <- conn:
			return
		case <-h.ctx.Done():
		}
	case greeted && len(secured.ConnectionState().PeerCertificates) == 0:
		h.serveEnrolment(secured)
	case greeted:
		_ = conn.SetDeadline(time.Time{})
		h.serveNode(secured)
	}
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
