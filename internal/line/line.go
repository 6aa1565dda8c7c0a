// Package line is a stream of bytes in both directions that outlives the
// connections that carry it. Each end keeps what it has written until the other
// has read it, so nothing in between needs to remember anything.
package line

import (
	"errors"
	"io"
	"sync"

	"nightgrid/internal/wire"
)

const (
	window   = 1 << 20 // the most that is written and not yet read
	maxFrame = 64 << 10
)

// ErrBroken means that one end has given up.
var ErrBroken = errors.New("it was cut off")

// frame goes beside the bytes from Offset on.
type frame struct {
	Offset int64 `cbor:"1,keyasint,omitempty"`
	Read   int64 `cbor:"2,keyasint,omitempty"` // of the other direction
	End    bool  `cbor:"3,keyasint,omitempty"`
	Broken bool  `cbor:"4,keyasint,omitempty"`
}

// Line is one end.
type Line struct {
	mu      sync.Mutex
	changed sync.Cond
	// out starts at the offset outAt, and in at inAt.
	out, in       []byte
	outAt, inAt   int64
	closed, ended bool // by this end, and by the other
	failure       error
	carrier       *carrier
}

type carrier struct{ io.ReadWriteCloser }

// New makes an end that nothing carries yet.
func New() *Line {
	l := &Line{}
	l.changed.L = &l.mu
	return l
}

// change runs once ready is true, or the line is broken.
func (l *Line) change(ready func() bool, do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.failure == nil && !ready() {
		l.changed.Wait()
	}
	do()
	l.changed.Broadcast()
}

func always() bool { return true }

func (l *Line) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		l.change(func() bool { return len(l.out) < window }, func() {
			if err = l.failure; err == nil {
				n := min(len(data)-written, window-len(l.out))
				l.out, written = append(l.out, data[written:written+n]...), written+n
			}
		})
	}
	return written, err
}

// Read gives what has arrived even if the line has broken since.
func (l *Line) Read(data []byte) (n int, err error) {
	l.change(func() bool { return len(l.in) > 0 || l.ended }, func() {
		n = copy(data, l.in)
		if l.in, l.inAt = l.in[n:], l.inAt+int64(n); n == 0 && l.ended {
			err = io.EOF
		} else if n == 0 {
			err = l.failure
		}
	})
	return n, err
}

// Close ends what this end writes.
func (l *Line) Close() error {
	l.change(always, func() { l.closed = true })
	return nil
}

// Break fails all further use of both ends.
func (l *Line) Break(why error) {
	l.change(always, func() {
		if l.failure == nil {
			l.failure, l.out = why, nil
		}
	})
}

// IsCarried is true while there is a connection.
func (l *Line) IsCarried() (carried bool) {
	l.change(always, func() { carried = l.carrier != nil })
	return carried
}

// Carry uses a connection until that fails or another takes its place, and closes it.
// It reports whether the line is still worth carrying.
func (l *Line) Carry(conn io.ReadWriteCloser) (whole bool) {
	c := &carrier{conn}
	l.change(always, func() {
		if l.carrier != nil {
			go l.carrier.Close()
		}
		l.carrier = c
	})
	var receiving sync.WaitGroup
	receiving.Go(func() {
		l.receive(c)
		l.drop(c)
	})
	l.send(c)
	l.drop(c)
	receiving.Wait()
	l.change(always, func() { whole = l.failure == nil })
	return whole
}

func (l *Line) drop(c *carrier) {
	l.change(always, func() {
		if l.carrier == c {
			l.carrier = nil
		}
	})
	c.Close()
}

// send begins with all that is not known to have been read.
func (l *Line) send(c *carrier) {
	var last frame
	for sent, current := int64(0), true; !last.Broken; {
		var data []byte
		l.change(func() bool {
			// Small reads are acknowledged along with the next data.
			return l.carrier != c || sent < l.outAt+int64(len(l.out)) || l.closed != last.End || l.inAt-last.Read >= window/4
		}, func() {
			sent, current = max(sent, l.outAt), l.carrier == c
			data = l.out[min(int(sent-l.outAt), len(l.out)):]
			last = frame{Offset: sent, Read: l.inAt, End: l.closed && len(data) <= maxFrame && l.failure == nil, Broken: l.failure != nil}
			data = data[:min(len(data), maxFrame)]
		})
		if sent += int64(len(data)); !current || wire.Send(c, last, data) != nil {
			return
		}
	}
}

func (l *Line) receive(c *carrier) {
	for buffer := make([]byte, maxFrame+64); ; {
		f, data, err := wire.ReceiveInto[frame](c, buffer)
		if err != nil {
			return
		}
		l.change(always, func() {
			known := l.inAt + int64(len(l.in)) - f.Offset
			switch read := f.Read - l.outAt; {
			case l.failure != nil:
			case f.Broken || f.Offset < 0 || known < 0 || read > int64(len(l.out)) || f.Offset+int64(len(data))-l.inAt > window:
				l.failure, l.out = ErrBroken, nil
			default:
				l.in, l.ended = append(l.in, data[min(known, int64(len(data))):]...), l.ended || f.End
				l.out, l.outAt = l.out[max(0, read):], l.outAt+max(0, read)
			}
		})
	}
}
