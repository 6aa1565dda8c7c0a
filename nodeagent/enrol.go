package nodeagent

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

const redialPause = 250 * time.Millisecond

// identity lasts as long as the link process: the key is never stored.
type identity struct {
	name        job.NodeName
	certificate tls.Certificate
	unmeasured  bool // the head wants its speed
}

// applicant is a new key, and the request to certify it.
type applicant struct {
	key       *ecdsa.PrivateKey
	enrolment link.Enrolment
}

func newApplicant(token link.Token, name job.NodeName) (a applicant, err error) {
	a.enrolment = link.Enrolment{Version: link.Version, Name: name}
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return a, err
	}
	if a.enrolment.PublicKey, err = x509.MarshalPKIXPublicKey(a.key.Public()); err != nil {
		return a, err
	}
	a.enrolment.Token, err = token.Encode()
	return a, err
}

// enrol trades the token for a certificate, trying until ctx ends.
func (a applicant) enrol(ctx context.Context, heads *heads, proof link.Proof) (identity, error) {
	a.enrolment.Proof = proof
	for {
		attempt, token := heads.attempt(ctx)
		answer, err := offer(attempt, token, a.enrolment)
		if err == nil {
			return identity{answer.Name, tls.Certificate{Certificate: [][]byte{answer.Certificate}, PrivateKey: a.key}, answer.Measure}, nil
		}
		if refused(err) {
			return identity{}, err
		}
		if !pause(ctx, redialPause) {
			return identity{}, noHead(token, err)
		}
	}
}

func offer(ctx context.Context, token link.Token, enrolment link.Enrolment) (link.Answer, error) {
	conn, err := link.Dial(ctx, token)
	if err != nil {
		return link.Answer{}, err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })
	return link.Ask(conn, enrolment)
}

func refused(err error) bool {
	_, is := errors.AsType[*link.RefusedError](err)
	return is
}

func noHead(token link.Token, cause error) error {
	return fmt.Errorf("no head answers at %s (%w); check that `nightgrid serve` runs there, and that no firewall blocks the port",
		strings.Join(token.Addresses, " or "), cause)
}
