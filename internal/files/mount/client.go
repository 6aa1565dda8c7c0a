// Package mount shows the head's files on a node, through FUSE.
//
// A request waits for as long as the head is away and is then sent again, so a
// program sees a pause, not an error. Only Client.Close, or a refusal by the
// head, makes it fail.
package mount

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"nightgrid/internal/files"
	"nightgrid/internal/wire"
)

// Dial opens a stream to the file server. It waits for a connection to the
// head, so any error is final.
type Dial func(context.Context) (net.Conn, error)

const (
	maxNoted   = 20
	retryPause = 100 * time.Millisecond
	// maxTries counts only streams that the head accepted and that then broke.
	// A request that ends them all would otherwise hang its job.
	maxTries = 50
)

// Client sends one attempt's requests, or those for the host image. It dials
// on first use.
type Client struct {
	ctx    context.Context //nolint:containedctx // FUSE calls carry no lifetime of their own
	cancel context.CancelCauseFunc
	dial   Dial

	dialling sync.Mutex
	stream   *stream
	streams  int

	ordered sync.Mutex // held for a request that is not repeatable
	serial  uint64

	handles  atomic.Uint64
	modified atomic.Bool
	locks    heldLocks

	noting          sync.Mutex
	hidden, private []string
}

// NewClient makes a client that works until it is closed.
func NewClient(dial Dial) *Client {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Client{ctx: ctx, cancel: cancel, dial: dial}
}

// Close fails every waiting and later request, which frees blocked processes.
func (c *Client) Close() { c.cancel(net.ErrClosed) }

// stream carries requests in order. Each caller reads its own reply when the
// one before it has, which spares a goroutine switch per request.
type stream struct {
	conn    net.Conn
	replies *bufio.Reader
	broken  atomic.Bool

	sending sync.Mutex
	turn    chan struct{}
}

func (s *stream) call(request *files.Request, data []byte) (reply files.Reply, replyData []byte, err error) {
	done := make(chan struct{})
	defer close(done)
	s.sending.Lock()
	turn := s.turn
	s.turn = done
	err = wire.Send(s.conn, request, data)
	s.sending.Unlock()
	if err != nil {
		s.close()
	}
	if turn != nil {
		<-turn
	}
	if s.broken.Load() {
		return reply, nil, net.ErrClosed
	}
	if reply, replyData, err = wire.Receive[files.Reply](s.replies); err != nil {
		s.close()
	}
	return reply, replyData, err
}

func (s *stream) close() {
	s.broken.Store(true)
	_ = s.conn.SetDeadline(time.Now()) // a multiplexed stream's Close leaves readers waiting
	s.conn.Close()
}

func (c *Client) connect() (*stream, error) {
	c.dialling.Lock()
	defer c.dialling.Unlock()
	for c.ctx.Err() == nil && (c.stream == nil || c.stream.broken.Load()) {
		if c.stream != nil {
			time.Sleep(retryPause)
		}
		conn, err := c.dial(c.ctx)
		if err != nil {
			return nil, err
		}
		c.stream = &stream{conn: conn, replies: bufio.NewReader(conn)}
		c.streams++
		context.AfterFunc(c.ctx, c.stream.close)
		if err := c.locks.reclaim(c.stream); err != nil {
			c.cancel(err)
		}
	}
	return c.stream, context.Cause(c.ctx)
}

func (c *Client) call(request files.Request, data []byte) (files.Reply, []byte) {
	if request.Modifies() {
		c.modified.Store(true)
	}
	if !request.Repeatable() {
		c.ordered.Lock()
		defer c.ordered.Unlock()
		c.serial++
		request.Serial = c.serial
	}
	for range maxTries {
		stream, err := c.connect()
		if err != nil {
			break
		}
		if reply, replyData, err := stream.call(&request, data); err == nil {
			c.note(&c.hidden, reply.Hidden)
			c.note(&c.private, reply.Private)
			return reply, replyData
		}
	}
	return files.Reply{Failure: uint32(syscall.EIO)}, nil
}

func (c *Client) ask(request files.Request) files.Reply {
	reply, _ := c.call(request, nil)
	return reply
}

func (c *Client) note(list *[]string, path string) {
	if path == "" {
		return
	}
	c.noting.Lock()
	defer c.noting.Unlock()
	if len(*list) < maxNoted && !slices.Contains(*list, path) {
		*list = append(*list, path)
	}
}

// Noted returns the first paths that were hidden from the job, and the first
// whose changes were private to it.
func (c *Client) Noted() (hidden, private []string) {
	c.noting.Lock()
	defer c.noting.Unlock()
	return slices.Clone(c.hidden), slices.Clone(c.private)
}

// RollBack takes back what the task's lost attempts appended to files, and
// returns where those bytes now are.
func (c *Client) RollBack() (setAside string, err error) {
	reply := c.ask(files.Request{Op: files.RollBack})
	switch {
	case reply.Errno() == 0:
		return reply.Text, nil
	case reply.Text != "":
		return "", &AppendedError{Path: reply.Text}
	}
	return "", reply.Errno()
}

// AppendedError is a rollback that could not be done without harm.
type AppendedError struct{ Path string }

func (e *AppendedError) Error() string {
	return fmt.Sprintf("an interrupted attempt appended to %s, and that cannot be taken back", e.Path)
}

// Sync returns once all that the attempt changed is on the head's disk.
func (c *Client) Sync() error {
	if !c.modified.Load() {
		return context.Cause(c.ctx)
	}
	for streams := 1; ; {
		reply := c.ask(files.Request{Op: files.Sync, Flags: uint32(streams - 1)})
		if err := context.Cause(c.ctx); err != nil {
			return err
		}
		if reply.Errno() != 0 {
			return reply.Errno()
		}
		// The server must be told if any earlier stream carried changes.
		c.dialling.Lock()
		told := streams > 1 || c.streams == 1
		streams = c.streams
		c.dialling.Unlock()
		if told {
			return nil
		}
	}
}
