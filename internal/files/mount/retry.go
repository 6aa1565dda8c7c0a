package mount

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"nightgrid/internal/files"
)

// retry is a thread that has tried to read a file whose name is now another's.
// The kernel walks the path again, but only once. So that walk opens the file
// as it looks it up, or a second rename would fail the program.
type retry struct {
	expires time.Time
	opened  *handle
	attr    *files.Attr
}

func thread(ctx context.Context) uint32 {
	if caller, known := fuse.FromContext(ctx); known {
		return caller.Pid
	}
	return 0
}

func (m *Mount) expectRetry(ctx context.Context) {
	m.retries.Add(thread(ctx), retry{expires: time.Now().Add(briefly)})
}

func (m *Mount) takeRetry(ctx context.Context) (retry, bool) {
	r, found := m.retries.Get(thread(ctx))
	m.retries.Remove(thread(ctx))
	if found && r.opened != nil && time.Now().After(r.expires) {
		r.opened.release()
	}
	return r, found && time.Now().Before(r.expires)
}

func (n *node) lookUpAgain(ctx context.Context, name string, r retry) (reply files.Reply) {
	const tries = 20
	if r.opened != nil {
		r.opened.release()
	}
	for range tries {
		h := n.newHandle(syscall.O_RDONLY)
		if reply = n.askIn(name, files.Request{Op: files.Open, Handle: h.id}); reply.Errno() == 0 {
			n.mount.retries.Add(thread(ctx), retry{r.expires, h, reply.Attr})
			return reply
		}
		wasNoFile := reply.Errno() == syscall.ESTALE || reply.Errno() == syscall.ELOOP
		reply = n.askIn(name, files.Request{Op: files.Stat})
		if reply.Errno() != 0 || !wasNoFile || reply.Attr.Mode&syscall.S_IFMT != syscall.S_IFREG {
			break
		}
	}
	if reply.Errno() == 0 && reply.Attr.Mode&syscall.S_IFMT != syscall.S_IFREG { // the walk goes on
		n.mount.retries.Add(thread(ctx), retry{expires: r.expires})
	}
	return reply
}
