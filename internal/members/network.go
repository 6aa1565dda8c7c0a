// Package members connects a site's heads, witnesses and gateways to one another.
//
// Each holds the site's key, and shows it at both ends of every connection. A
// connection has one purpose, which its Greeting names.
package members

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

// Protocol is the ALPN name under which a head's port serves members.
const Protocol = "nightgrid-members"

const (
	version = 1
	// patience bounds a connection's start.
	patience = 3 * time.Second
	// MaxGreeting bounds what is read from anyone who has not shown the key.
	MaxGreeting = 16 << 10
)

// Purpose is what a connection carries.
type Purpose uint8

// The purposes. Only the first two are open to a caller without the key.
const (
	Join    Purpose = iota + 1 // a token, for the key
	Dismiss                    // word that a later epoch has begun
	Log                        // Raft
	Calls                      // HTTP
	Files                      // an attempt's, from the disk of a head that does not lead
	Carried                    // a node's link, from its gateway
)

// Greeting opens a connection.
type Greeting struct {
	Version int        `cbor:"1,keyasint"`
	Purpose Purpose    `cbor:"2,keyasint"`
	From    job.HeadID `cbor:"3,keyasint,omitempty"`
	To      job.HeadID `cbor:"4,keyasint,omitempty"`
}

// Welcome answers a Greeting.
type Welcome struct {
	Refusal string `cbor:"1,keyasint,omitempty"`
	Removed bool   `cbor:"2,keyasint,omitempty"` // the caller is
}

// ErrRemoved is what a member hears once it is no longer one.
var ErrRemoved = errors.New("it was removed from its site")

// Network is one member's way to the others.
type Network struct {
	Self        job.HeadID
	Key         link.Fingerprint
	Certificate tls.Certificate
	Addresses   func(job.HeadID) []string

	Transport http.Transport
}

// Start prepares the transport, to which a URL's host is Host of a member.
func (n *Network) Start() {
	n.Transport.DisableCompression, n.Transport.MaxIdleConnsPerHost, n.Transport.IdleConnTimeout = true, 64, time.Minute
	n.Transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(address)
		return n.Dial(ctx, job.HeadID(host[len(hostPrefix):]), Calls)
	}
}

const hostPrefix = "head"

// Host stands for a member in a URL.
func Host(member job.HeadID) string { return hostPrefix + string(member) }

// Dial connects to a member.
func (n *Network) Dial(ctx context.Context, to job.HeadID, purpose Purpose) (net.Conn, error) {
	return Greet(ctx, n.Addresses(to), n.Key, Greeting{Purpose: purpose, From: n.Self, To: to}, n.Certificate)
}

// Greet connects to the first of one member's addresses at which the key answers.
func Greet(ctx context.Context, addresses []string, key link.Fingerprint, greeting Greeting, certificate ...tls.Certificate) (net.Conn, error) {
	if len(addresses) == 0 {
		return nil, errors.New("its address is not known")
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := link.DialAny(ctx, addresses, key, Protocol, certificate...)
	if err != nil {
		return nil, err
	}
	link.Impatient(conn)
	greeting.Version = version
	var welcome Welcome
	if err = errors.Join(conn.SetDeadline(time.Now().Add(patience)), wire.Send(conn, greeting, nil)); err == nil {
		welcome, _, err = wire.Receive[Welcome](conn)
	}
	switch {
	case err != nil:
	case welcome.Removed:
		err = ErrRemoved
	case welcome.Refusal != "":
		err = errors.New(welcome.Refusal)
	default:
		return conn, conn.SetDeadline(time.Time{})
	}
	conn.Close()
	return nil, err
}

// Answer reads a Greeting, and reports whether it was welcome.
func (n *Network) Answer(conn net.Conn, hasKey bool, gone func(job.HeadID) bool) (greeting Greeting, welcomed bool) {
	greeting, _, err := wire.ReceiveAtMost[Greeting](conn, MaxGreeting)
	var welcome Welcome
	switch {
	case err != nil:
		return greeting, false
	case greeting.Version != version:
		welcome.Refusal = fmt.Sprintf("one head speaks version %d and the other %d; upgrade the older", greeting.Version, version)
	case greeting.Purpose == Join || greeting.Purpose == Dismiss:
	case !hasKey:
		welcome.Refusal = "only the site's heads may ask that"
	case gone(greeting.From):
		welcome.Removed = true
	case greeting.To != n.Self:
		welcome.Refusal = "another head has that address now"
	}
	return greeting, wire.Send(conn, welcome, nil) == nil && welcome == Welcome{}
}
