package nodeagent

import (
	"context"
	"io"
	"net"
	"time"

	"nightgrid/internal/link"
)

// maxCalls bounds a sandbox's connections to the head. More wait for their turn.
const maxCalls = 1024

// serveCalls passes each connection to the sandbox's socket on to the head's API,
// in the name of the attempt that has the sandbox then.
func (b *box) serveCalls(socket net.Listener) {
	for slots := make(chan struct{}, maxCalls); ; {
		slots <- struct{}{}
		conn, err := socket.Accept()
		if err != nil {
			return
		}
		a := b.tenant.Load()
		go func() {
			defer func() { <-slots }()
			defer conn.Close()
			if a != nil {
				a.call(conn)
			}
		}()
	}
}

func (a *attempt) call(conn net.Conn) {
	// What the job has written may be for the job or the step that it now asks for.
	a.files.Flush()
	stream, err := a.runner.uplink.open(a.ctx, link.Open{Purpose: link.Calls, Attempt: a.Attempt})
	if err != nil {
		return
	}
	defer stream.Close()
	defer context.AfterFunc(a.ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	go func() {
		_, _ = io.Copy(stream, conn)
		stream.Close()
	}()
	_, _ = io.Copy(conn, stream)
}
