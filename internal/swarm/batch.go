package swarm

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"sync"

	"nightgrid/internal/wire"
)

// borrower is a neighbour's connection. It sends a chunk in one system call,
// where TLS would make one for each 16 KiB.
type borrower struct {
	*tls.Conn
	socket  *corked
	sending sync.Mutex
}

func newBorrower(socket net.Conn, config *tls.Config) *borrower {
	c := &corked{Conn: socket}
	return &borrower{Conn: tls.Server(c, config), socket: c}
}

func (b *borrower) Write(data []byte) (int, error) {
	b.sending.Lock()
	defer b.sending.Unlock()
	b.socket.cork()
	n, err := b.Conn.Write(data)
	return n, errors.Join(err, b.socket.uncork())
}

type corked struct {
	net.Conn
	mu   sync.Mutex
	held *bytes.Buffer // nil unless corked
}

func (c *corked) cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = wire.Borrow()
}

func (c *corked) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		return c.held.Write(data)
	}
	return c.Conn.Write(data)
}

func (c *corked) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer wire.Return(c.held)
	_, err := c.held.WriteTo(c.Conn)
	c.held = nil
	return err
}
