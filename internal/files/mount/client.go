// Package mount shows the head's files on a node, through FUSE.
//
// A request waits for as long as the head is away and is then sent again, so a
// program sees a pause, not an error. Only Client.Close, or a refusal by the
// head, makes it fail.
package mount

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"nightgrid/internal/files"
	"nightgrid/internal/quantity"
	"nightgrid/internal/swarm"
	"nightgrid/internal/wire"
)

// Dial opens a stream to the file server. It waits for a connection to the
// head, so any error is final.
type Dial func(context.Context) (net.Conn, error)

const (
	maxNoted    = 20
	maxReleased = 16
	retryPause  = 100 * time.Millisecond
	// maxTries counts only streams that the head accepted and that then broke.
	// A request that ends them all would otherwise hang its job.
	maxTries = 50
)

// Client sends one attempt's requests, or those for an image. It dials
// on first use.
type Client struct {
	ctx    context.Context //nolint:containedctx // FUSE calls carry no lifetime of their own
	cancel context.CancelCauseFunc
	dial   Dial
	cache  *swarm.Cache

	dialling sync.Mutex
	stream   *stream
	streams  int
	refusal  error

	ordered sync.Mutex // held for a request that is not repeatable
	serial  uint64

	handles   atomic.Uint64
	changes   atomic.Uint64 // rises before and after each request that modifies
	behind    writeBehind
	traffic   atomic.Int64
	limiter   *rate.Limiter
	locks     heldLocks
	reopening atomic.Bool
	// released wait for the next request.
	released chan files.Handle

	noting          sync.Mutex
	hidden, private []string
}

// NewClient makes a client that works until it is closed.
func NewClient(dial Dial, cache *swarm.Cache) *Client {
	ctx, cancel := context.WithCancelCause(context.Background())
	c := &Client{ctx: ctx, cancel: cancel, dial: dial, cache: cache, released: make(chan files.Handle, maxReleased)}
	c.behind.changed.L = &c.behind.mu
	return c
}

// Limit holds the client to that many bytes a second. Call it before the first request.
func (c *Client) Limit(perSecond quantity.Bytes) {
	if perSecond > 0 {
		c.limiter = rate.NewLimiter(rate.Limit(perSecond), files.MaxData)
	}
}

// Traffic counts the bytes of files that have crossed the head's link.
func (c *Client) Traffic() quantity.Bytes { return quantity.Bytes(c.traffic.Load()) }

func (c *Client) spend(bytes int) {
	if c.traffic.Add(int64(bytes)); c.limiter != nil {
		_ = c.limiter.WaitN(c.ctx, bytes) // the next request fails if the client has closed
	}
}

// Refusal is why the latest dial failed, if it did.
func (c *Client) Refusal() error {
	c.dialling.Lock()
	defer c.dialling.Unlock()
	return c.refusal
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

// Connect spares the first request the wait for a stream.
func (c *Client) Connect() { _, _ = c.connect() }

func (c *Client) connect() (*stream, error) {
	c.dialling.Lock()
	defer c.dialling.Unlock()
	for c.ctx.Err() == nil && (c.stream == nil || c.stream.broken.Load()) {
		if c.stream != nil {
			time.Sleep(retryPause)
		}
		conn, err := c.dial(c.ctx)
		if c.refusal = err; err != nil {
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

// call lets no request overtake a write that it could notice, or whose order
// another machine could.
func (c *Client) call(request files.Request, data []byte) (files.Reply, []byte) {
	switch request.Op {
	case files.ReadChunk: // its version is from after the last write
	case files.Read:
		c.behind.await(request.Inode)
	default:
		c.behind.await(files.Inode{})
	}
	return c.exchange(request, data)
}

func (c *Client) exchange(request files.Request, data []byte) (files.Reply, []byte) {
	if request.Modifies() {
		c.changes.Add(1)
		defer c.changes.Add(1)
	}
	c.spend(len(data))
	if !request.Repeatable() {
		c.ordered.Lock()
		defer c.ordered.Unlock()
		c.serial++
		request.Serial = c.serial
	}
	request.Released = c.takeReleased()
	for range maxTries {
		stream, err := c.connect()
		if err != nil {
			break
		}
		if reply, replyData, err := stream.call(&request, data); err == nil {
			if reply.Errno() == syscall.ESTALE {
				c.changes.Add(1) // someone else's, which outdates the listings all the same
			}
			c.note(&c.hidden, reply.Hidden)
			c.note(&c.private, reply.Private)
			c.spend(len(replyData))
			return reply, replyData
		}
	}
	return files.Reply{Failure: uint32(syscall.EIO)}, nil
}

func (c *Client) takeReleased() (handles []files.Handle) {
	for {
		select {
		case handle := <-c.released:
			handles = append(handles, handle)
		default:
			return handles
		}
	}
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

// Flush returns when the head has all that was written so far.
func (c *Client) Flush() { c.behind.await(files.Inode{}) }

// Sync returns once all that the attempt changed is on the head's disk.
func (c *Client) Sync() error {
	c.behind.await(files.Inode{})
	if _, lost := c.behind.failed(&handle{}); lost != nil || c.changes.Load() == 0 {
		return cmp.Or(context.Cause(c.ctx), lost)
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
