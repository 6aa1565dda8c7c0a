package bootserver

import (
	"context"
	"net"
	"sync"

	"nightgrid/internal/mac"
)

type connKey struct{}

// ConnContext is for the http.Server that calls ServeHTTP.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// downloads holds each machine's latest connection over HTTP.
type downloads struct{ latest sync.Map }

func (d *downloads) note(ctx context.Context, machine mac.Address) {
	d.latest.Store(machine, ctx.Value(connKey{}))
}

// abort frees the port of a machine that was reset in a download, since GRUB will use it again.
func (d *downloads) abort(machine mac.Address) {
	latest, _ := d.latest.LoadAndDelete(machine)
	if conn, noted := latest.(net.Conn); noted {
		conn.Close()
	}
}
