package link

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"net"
	"time"
)

// stagger is how long one address may keep the next from being tried.
const stagger = 100 * time.Millisecond

// DialAny connects to the first address at which the key answers. A dead one holds up no other.
func DialAny(ctx context.Context, addresses []string, key Fingerprint, protocol string, certificate ...tls.Certificate) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won, lost := make(chan net.Conn), make(chan error, len(addresses))
	var failures error
	for started, failed := 0, 0; failed < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			go func(address string) {
				conn, err := dialPinned(ctx, address, key, protocol, certificate)
				if err != nil {
					lost <- err
					return
				}
				select {
				case won <- conn:
				case <-ctx.Done():
					lost <- errors.Join(ctx.Err(), conn.Close())
				}
			}(addresses[started])
			started, next = started+1, time.After(stagger)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-lost:
			failed, failures = failed+1, errors.Join(failures, err)
		case <-next:
		}
	}
	return nil, failures
}

func dialPinned(ctx context.Context, address string, key Fingerprint, protocol string, certificate []tls.Certificate) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: Patience}, Config: &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, Certificates: certificate,
		CurvePreferences: []tls.CurveID{tls.X25519},
		// The key is pinned instead, because a PC's clock may be years off.
		InsecureSkipVerify: true, //nolint:gosec // see VerifyConnection
		VerifyConnection: func(state tls.ConnectionState) error {
			if sha256.Sum256(state.PeerCertificates[0].RawSubjectPublicKeyInfo) != key {
				return errors.New("another machine than the expected one answers there")
			}
			return nil
		},
	}}
	return dialer.DialContext(ctx, "tcp", address)
}
