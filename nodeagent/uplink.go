package nodeagent

import (
	"context"
	"net"
	"sync"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/link"
)

// uplink opens streams on whichever connection to the head is current.
type uplink struct {
	mu      sync.Mutex
	session *yamux.Session // nil while the head is away
	changed chan struct{}
}

func newUplink() *uplink { return &uplink{changed: make(chan struct{})} }

func (u *uplink) set(session *yamux.Session) {
	u.mu.Lock()
	defer u.mu.Unlock()
	close(u.changed)
	u.session, u.changed = session, make(chan struct{})
}

func (u *uplink) isUp() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.session != nil
}

// open waits for the head. It fails only if that refuses, or ctx ends.
func (u *uplink) open(ctx context.Context, open link.Open) (net.Conn, error) {
	for ctx.Err() == nil {
		u.mu.Lock()
		session, changed := u.session, u.changed
		u.mu.Unlock()
		if session == nil {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		if stream, err := openStream(session, open); err == nil || refused(err) {
			return stream, err
		}
		pause(ctx, redialPause)
	}
	return nil, context.Cause(ctx)
}

func (n *node) fileClient(open link.Open) *mount.Client {
	return mount.NewClient(func(ctx context.Context) (net.Conn, error) { return n.uplink.open(ctx, open) }, n.cache)
}

func openStream(session *yamux.Session, open link.Open) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, err
	}
	if _, err := link.Ask(stream, open); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}
