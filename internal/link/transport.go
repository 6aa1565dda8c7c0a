package link

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/wire"
)

// Protocol is the ALPN name that tells a node from a browser on the head's port.
const Protocol = "nightgrid"

// Patience bounds a handshake, and the wait for an Answer.
const Patience = 10 * time.Second

// RefusedError is the head's no. Asking again will not change it.
type RefusedError struct {
	Reason  string
	Desktop bool // as in Answer
}

func (e *RefusedError) Error() string { return "the head refused: " + e.Reason }

// Dial connects to the head that issued the token. Without a certificate, the
// connection is good only for an Enrolment.
func Dial(ctx context.Context, token Token, certificate ...tls.Certificate) (net.Conn, error) {
	return DialAny(ctx, token.Addresses, token.Head, Protocol, certificate...)
}

// DialKey connects to the node that has the key.
func DialKey(ctx context.Context, address string, key Fingerprint, certificate ...tls.Certificate) (net.Conn, error) {
	return dialPinned(ctx, address, key, Protocol, certificate)
}

// Ask sends an Enrolment or an Open, and waits for the Answer.
func Ask[T Enrolment | Open](conn net.Conn, question T) (Answer, error) {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(Patience)), wire.Send(conn, question, nil)); err != nil {
		return Answer{}, err
	}
	answer, _, err := wire.Receive[Answer](conn)
	if err == nil && answer.Refusal != "" {
		err = &RefusedError{answer.Refusal, answer.Desktop}
	}
	return answer, errors.Join(err, conn.SetDeadline(time.Time{}))
}

// Multiplexing configures both ends of a node's connection.
func Multiplexing() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false // the heartbeat does that
	config.ConnectionWriteTimeout = Lease
	config.MaxStreamWindowSize = 1 << 20
	config.StreamCloseTimeout = time.Minute
	config.LogOutput = io.Discard
	return config
}
