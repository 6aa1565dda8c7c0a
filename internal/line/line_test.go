package line

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// brittle is a connection that fails in the middle of a write.
type brittle struct {
	net.Conn
	left int
}

func (b *brittle) Write(data []byte) (int, error) {
	if b.left -= len(data); b.left >= 0 {
		return b.Conn.Write(data)
	}
	n, _ := b.Conn.Write(data[:len(data)+b.left])
	return n, errors.Join(b.Close(), net.ErrClosed)
}

func TestEveryByteArrivesOnceThroughLostConnections(t *testing.T) {
	noise := make([]byte, window+2*maxFrame)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.OneOf(rapid.IntRange(0, 3*maxFrame), rapid.IntRange(0, 100), rapid.IntRange(0, len(noise)))
		ends, sent := [2]*Line{New(), New()}, [2][]byte{noise[:sizes.Draw(t, "there")], noise[len(noise)-sizes.Draw(t, "back"):]}
		cuts := rapid.SliceOfN(sizes, 0, 4).Draw(t, "cuts")
		var carrying, using sync.WaitGroup
		carrying.Go(func() {
			for i, cut := range append(cuts, 1<<30) {
				near, far := net.Pipe()
				var other sync.WaitGroup
				other.Go(func() { ends[1-i%2].Carry(far) })
				ends[i%2].Carry(&brittle{near, cut})
				other.Wait()
			}
		})
		var got [2][]byte
		var failures [2]error
		for i, end := range ends {
			using.Go(func() { _, _ = end.Write(sent[i]); end.Close() })
			using.Go(func() { got[1-i], failures[i] = io.ReadAll(end) })
		}
		using.Wait()
		ends[0].Break(ErrBroken)
		carrying.Wait()
		if err := errors.Join(failures[:]...); err != nil || !bytes.Equal(got[0], sent[0]) || !bytes.Equal(got[1], sent[1]) {
			t.Fatalf("of %d and %d bytes, %d and %d arrived, or others; error %v", len(sent[0]), len(sent[1]), len(got[0]), len(got[1]), err)
		}
	})
}

func TestABreakReachesTheOtherEnd(t *testing.T) {
	broken, other := New(), New()
	near, far := net.Pipe()
	go broken.Carry(near)
	go other.Carry(far)
	broken.Break(io.ErrClosedPipe)
	if _, err := io.ReadAll(other); !errors.Is(err, ErrBroken) {
		t.Errorf("ReadAll() = %v, want %v", err, ErrBroken)
	}
}
