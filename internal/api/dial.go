package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
)

// Protocol is the ALPN name under which the head's port serves the API.
const Protocol = "http/1.1"

// dialError is a head that was not reached, with the fix.
type dialError struct{ error }

func newClient(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{Away: func() {}, Notice: func(string) {}, http: http.Client{Transport: &http.Transport{
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, &dialError{err}
			}
			return conn, nil
		},
	}}}
}

// NewClient calls the head that has that state directory.
func NewClient(state string) *Client {
	return newClient(func(ctx context.Context) (conn net.Conn, err error) {
		err = WithSocket(state, func(path string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
			return err
		})
		if errors.Is(err, unix.EACCES) {
			return nil, fmt.Errorf("you may not enter the head's state directory %s; have it and its parents made searchable", state)
		} else if err != nil {
			return nil, fmt.Errorf("no head runs in %s; start one with `nightgrid serve`, name its directory with --state, or use another machine's with `nightgrid login`", state)
		}
		return conn, nil
	})
}

// NewRemoteClient calls the head that made a user's token. Nothing is sent to one with another key.
func NewRemoteClient(text string) *Client {
	token, mistyped := link.ParseToken(text)
	c := newClient(func(ctx context.Context) (net.Conn, error) {
		if mistyped != nil {
			return nil, ErrMistyped
		}
		conn, err := link.DialAny(ctx, token.Addresses, token.Head, Protocol)
		if err != nil {
			return nil, fmt.Errorf("your head does not answer at %s (%s); check that it runs and that its `listen` reaches this machine, or log in again",
				strings.Join(token.Addresses, " or "), strings.ReplaceAll(err.Error(), "\n", "; "))
		}
		link.Impatient(conn) // another head may be there
		return conn, nil
	})
	c.bearer, _ = token.Encode()
	return c
}

// ErrMistyped is a user's token that cannot be read.
var ErrMistyped = errors.New("the token is cut short or mistyped; copy the whole output of `nightgrid token add` on the head")

// WithSocket lends use a name for the head's socket that fits a socket address,
// however long the state directory's own name is.
func WithSocket(state string, use func(path string) error) error {
	dir, err := unix.Open(state, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir, SocketName))
}
