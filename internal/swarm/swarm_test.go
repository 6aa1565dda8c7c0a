package swarm

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func randomChunk(seed byte, size int) chunk.Packed {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// room is nodes on loopback, and a head that counts what it sends.
type room struct {
	*testing.T
	tracker *Tracker
	sent    atomic.Int32
}

type testNode struct {
	*Cache
	member *Member
	// budget is how many more bytes it sends before it dies.
	budget atomic.Int64
}

type mortalListener struct {
	net.Listener
	node *testNode
}

func (l mortalListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return mortalConn{conn, l.node}, err
}

type mortalConn struct {
	net.Conn
	node *testNode
}

func (c mortalConn) Write(data []byte) (int, error) {
	if c.node.budget.Add(-int64(len(data))) < 0 {
		c.Close()
	}
	return c.Conn.Write(data)
}

func (r *room) join() *testNode {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate := tls.Certificate{Certificate: [][]byte{must(x509.CreateCertificate(nil, template, template, public, private))}, PrivateKey: private}
	n := &testNode{Cache: must(NewCache(8*quantity.MiB, certificate, slog.New(slog.DiscardHandler)))}
	listener := must(new(net.ListenConfig).Listen(r.Context(), "tcp", "127.0.0.1:0"))
	n.member = &Member{Address: listener.Addr().String(), Key: sha256.Sum256(must(x509.MarshalPKIXPublicKey(public))), Secret: n.Secret}
	n.budget.Store(1 << 40)
	go n.Lend(r.Context(), mortalListener{listener, n})
	return n
}

func (r *room) read(n *testNode, want chunk.Packed) {
	origin := func(direct bool) (Offer, error) {
		if lender := r.tracker.Refer(n.member, want.Digest()); lender != nil && !direct {
			return Offer{Neighbour: lender, Digest: want.Digest()}, nil
		}
		r.sent.Add(1)
		return Offer{Data: want}, nil
	}
	if err := n.Use(r.Context(), want.Digest(), origin, func(got chunk.Packed) error {
		if !bytes.Equal(got, want) {
			return chunk.ErrDamaged
		}
		return nil
	}); err != nil {
		r.Error(err)
	}
}

func (r *room) wantSent(want int32) {
	r.Helper()
	if got := r.sent.Load(); got != want {
		r.Errorf("the head sent %d chunks, want %d", got, want)
	}
}

func TestARoomFetchesEachChunkOnce(t *testing.T) {
	const chunks = 10
	r := &room{T: t, tracker: NewTracker()}
	var reading sync.WaitGroup
	for range 8 {
		n := r.join()
		reading.Go(func() {
			for seed := range byte(chunks) {
				r.read(n, randomChunk(seed, chunk.Size))
			}
		})
	}
	reading.Wait()
	r.wantSent(chunks)
}

func TestTheHeadStandsInForANeighbour(t *testing.T) {
	data := randomChunk(1, chunk.Size)
	for name, fail := range map[string]func(*testNode){
		"corrupt":            func(n *testNode) { n.Put(data.Digest(), randomChunk(2, chunk.Size)) },
		"dies in the middle": func(n *testNode) { n.budget.Store(chunk.Size / 2) },
		"lost its cache":     func(n *testNode) { _ = unix.Madvise(n.arena.memory, unix.MADV_DONTNEED) },
		"unreachable":        func(n *testNode) { n.member.Address = "127.0.0.1:0" },
	} {
		t.Run(name, func(t *testing.T) {
			r := &room{T: t, tracker: NewTracker()}
			first, second := r.join(), r.join()
			r.read(first, data)
			fail(first)
			r.read(second, data)
			r.read(second, data)
			r.wantSent(2)
		})
	}
}

func TestAChunkIsLentOnlyToTheNodeThatTheHeadNamed(t *testing.T) {
	r, data, other := &room{T: t, tracker: NewTracker()}, randomChunk(1, 100), randomChunk(2, 100)
	lender, enrolled := r.join(), r.join()
	r.read(lender, data)
	r.read(lender, other)
	leave := r.tracker.Refer(enrolled.member, data.Digest())
	lent := func(n *testNode, wanted chunk.Packed) bool {
		return n.borrow(context.Background(), wanted.Digest(), Offer{Neighbour: leave, Digest: wanted.Digest()}).data != nil
	}
	if got := [...]bool{lent(enrolled, data), lent(r.join(), data), lent(enrolled, other)}; got != [...]bool{true, false, false} {
		t.Errorf("lent with its ticket, with another node's, with another chunk's = %v", got)
	}
}

func TestTheCacheGivesTheRightBytesOrNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := must(newArena(600 << 10))
		defer unix.Munmap(a.memory) //nolint:errcheck // it is mapped
		put := map[job.Digest]chunk.Packed{}
		get := func(name job.Digest) bool {
			got, found := a.get(name, new(buffer)[:])
			if found && !bytes.Equal(got, put[name]) {
				t.Fatal("a chunk came back changed")
			}
			return found
		}
		for range 12 {
			data := randomChunk(rapid.ByteMax(5).Draw(t, "seed"), rapid.IntRange(1, chunk.MaxPacked).Draw(t, "size"))
			clear(data[:rapid.IntRange(0, len(data)).Draw(t, "zeros")])
			put[data.Digest()] = data
			if a.put(data.Digest(), data); !get(data.Digest()) {
				t.Fatal("the newest chunk is missing")
			}
			page := rapid.IntRange(0, len(a.memory)/os.Getpagesize()-1).Draw(t, "page taken back")
			_ = unix.Madvise(a.memory[page*os.Getpagesize():][:os.Getpagesize()], unix.MADV_DONTNEED)
			for name := range put {
				get(name)
			}
		}
	})
}
