package head

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"nightgrid/internal/account"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

// maxCalls bounds one user's connections.
const maxCalls = 4096

// caller is who the kernel says is at the other end of the socket, or whose token was shown.
type caller struct {
	account.Credentials
	admin, remote bool
	head          job.HeadID   // whose files the caller sees
	inside        *insider     // nil unless a job calls
	teaches       job.RoomName // the one room that a teacher's token is for
}

func (c caller) owns(j *scheduler.Job) bool { return c.admin || j.Spec.Owner.UID == c.UID }

// call is a connection to the API. It counts against its user, or until that is known against its address.
type call struct {
	net.Conn
	caller caller
	known  bool
	closed context.Context //nolint:containedctx // the connection's lifetime
	end    context.CancelFunc
	// unlist stops it from counting as a stranger.
	unlist func()
}

func newCall(conn net.Conn, release func()) *call {
	c := &call{Conn: conn, unlist: release}
	c.closed, c.end = context.WithCancel(context.Background())
	context.AfterFunc(c.closed, release)
	return c
}

func (c *call) Close() error {
	c.end()
	return c.Conn.Close()
}

// dismiss leaves a stranger time for one answer, and none for a slow body.
func (c *call) dismiss(w http.ResponseWriter) {
	_ = c.SetDeadline(time.Now().Add(time.Second))
	w.Header().Set("Connection", "close")
}

type callKey struct{}

type callerKey struct{}

// socket accepts connections whose callers are known.
type socket struct {
	*net.UnixListener
	head *Head
}

func (s *socket) Accept() (net.Conn, error) {
	for {
		conn, err := s.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if who, err := account.Peer(conn); err == nil {
			if release := s.head.calls.take(who.UID); release != nil {
				c := newCall(conn, release)
				c.caller = s.head.settings().callerOf(who)
				c.caller.head = s.head.self()
				return c, nil
			}
		}
		conn.Close() // the client asks again
	}
}

func (h *Head) startAPI(context.Context) error {
	s := &socket{head: h}
	err := api.WithSocket(h.options.State, func(path string) (err error) {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if s.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
			return err
		}
		s.SetUnlinkOnClose(false)    // the path holds only inside this function
		return os.Chmod(path, 0o666) // each request is checked
	})
	if err != nil {
		return fmt.Errorf("open the socket in %s: %w", h.options.State, err)
	}
	h.closers = append(h.closers, func() error { return os.RemoveAll(filepath.Join(h.dir.path, api.SocketName)) })
	routes := h.routes()
	h.api, h.insiders = routes, h.newSorted()
	h.serveInsiders(routes)
	h.serveCalls(s, 0, func(w http.ResponseWriter, r *http.Request, c *call) { h.serveAs(c.caller, routes, w, r) })
	h.serveCalls(h.port.calls, time.Minute, h.serveSecured)
	return nil
}

func (h *Head) serveCalls(listener net.Listener, idle time.Duration, serve func(http.ResponseWriter, *http.Request, *call)) {
	h.serveHTTP(listener, &http.Server{
		ReadHeaderTimeout: link.Patience, IdleTimeout: idle, MaxHeaderBytes: 16 << 10, DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, callKey{}, conn)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c, _ := r.Context().Value(callKey{}).(*call)
			serve(w, r, c)
		}),
	})
}

func (h *Head) serveAs(who caller, routes http.Handler, w http.ResponseWriter, r *http.Request) {
	r = r.WithContext(context.WithValue(r.Context(), callerKey{}, who))
	if r.ContentLength != 0 {
		defer h.bodies.meter(r, who.UID)()
	}
	h.lead(who, routes, w, r)
}

var errTooMany = &api.Error{Status: http.StatusServiceUnavailable, Message: "you have too many connections to the head; close some"}

// serveRemote ends a call within a second of its token.
func (h *Head) serveRemote(c *call, routes http.Handler, w http.ResponseWriter, r *http.Request) {
	header := r.Header.Get("Authorization")
	who, err := h.authenticate(r.Context(), header)
	if err == nil && !c.known {
		if release := h.calls.take(who.UID); release == nil {
			err = errTooMany
		} else {
			context.AfterFunc(c.closed, release)
			c.known = true
			c.unlist()
		}
	}
	if err != nil {
		c.dismiss(w)
		w.Header().Set("WWW-Authenticate", "Bearer")
		fail(w, r, err)
		return
	}
	go func() {
		for pause := time.NewTicker(time.Second); r.Context().Err() == nil; {
			select {
			case <-r.Context().Done():
			case <-pause.C:
				if _, err := h.authenticate(r.Context(), header); errors.Is(err, errNoLogin) {
					c.Close()
					return
				}
			}
		}
	}()
	if who.teaches == "" {
		h.serveAs(who, routes, w, r)
	} else {
		asTeacher(who.teaches, func(w http.ResponseWriter, r *http.Request) { h.serveAs(who, routes, w, r) }).ServeHTTP(w, r)
	}
}
