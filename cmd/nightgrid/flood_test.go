package main

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
)

// flooder is one machine on the classroom's switch, with as many connections as it can get.
type flooder struct {
	labtest.Room
	host *lab.Host
}

// open gives the connections that got through their handshake. Each has sent the bytes, or is sending them.
func (f flooder) open(count int, protocol string, first []byte) (conns []net.Conn) {
	var sending sync.WaitGroup
	f.T.Cleanup(sending.Wait)
	f.Must(f.host.Do(func() error {
		for range count {
			plain, err := new(net.Dialer).DialContext(f.T.Context(), "tcp", lab.HeadAddress+":7170")
			if err != nil {
				return err
			}
			f.T.Cleanup(func() { plain.Close() })
			conn := tls.Client(plain, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}, CurvePreferences: []tls.CurveID{tls.X25519}}) //nolint:gosec // it has no secret
			if conn.HandshakeContext(f.T.Context()) == nil {
				conns = append(conns, conn)
				sending.Go(func() { _, _ = conn.Write(first) })
			}
		}
		return nil
	}))
	return conns
}

func (f flooder) answer(conn net.Conn) string {
	f.Must(conn.SetReadDeadline(time.Now().Add(time.Minute)))
	answer, err := io.ReadAll(conn)
	if os.IsTimeout(err) {
		f.T.Errorf("the head has not hung up after %q", answer)
	}
	return string(answer)
}

func TestPromise6AFloodLeavesTheHeadServing(t *testing.T) {
	t.Parallel()
	r := labtest.New(t, programs)
	alice, bob := r.AddUser("alice"), r.AddUser("bob")
	r.Serve("", "--listen", lab.HeadAddress+":7170")
	host, _, err := r.JoinFromSwitch(r.Context(), 1)
	r.Must(err)
	f := flooder{r, host}
	token := func(u labtest.User) string { return strings.TrimSpace(u.Run("token", "add", "laptop")) }
	alices, bobs := token(alice), token(bob)

	r.Contains(f.answer(f.open(1, api.Protocol, []byte("POST /v1/jobs HTTP/1.1\r\nHost: h\r\nContent-Length: 100\r\n\r\n"))[0]), "HTTP/1.1 401")
	r.Contains(f.answer(f.open(1, api.Protocol, fmt.Appendf(nil, "GET /v1/jobs HTTP/1.1\r\nHost: %s\r\n\r\n", strings.Repeat("h", 30<<10)))[0]), "431 Request Header")
	labtest.Equal(r, "the answer to an enrolment of 4 GB", f.answer(f.open(1, link.Protocol, binary.BigEndian.AppendUint64(nil, 1<<32-1))[0]), "")

	// Bob begins 300 MB of requests, and finishes none.
	before := r.Head.Memory()
	request := fmt.Appendf(nil, "POST /v1/jobs HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n{\"name\": \"", bobs, api.MaxRequest)
	f.open(100, api.Protocol, append(request, bytes.Repeat([]byte("x"), 3_000_000)...))
	// A stranger's connections last ten seconds, so a slow machine gets some more through.
	began := time.Now()
	if held := len(f.open(1000, api.Protocol, []byte("GET /"))); held < 100 || held > 256*(2+int(time.Since(began)/(10*time.Second))) {
		t.Errorf("one stranger got %d connections in %v, want about 256 for each ten seconds", held, time.Since(began))
	}
	labtest.Equal(r, "what another user's job prints", alice.Shell("NIGHTGRID_TOKEN="+alices+" "+r.Program+" run echo served"), "served\n")
	// The race detector's own memory is most of this.
	if grown := r.Head.Memory() - before; grown > 600<<20 {
		t.Errorf("the head's memory has grown by %v", grown)
	} else {
		t.Logf("the head's memory has grown by %v", grown)
	}
}
