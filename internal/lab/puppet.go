package lab

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"net"
	"runtime"
	"time"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

// PuppetCPUs is the size of a puppet.
const PuppetCPUs = 4

// JoinPuppet joins a node that speaks the whole link to a real head, and only pretends to run its
// tasks. The process must be in the head's network, and calls lost when the link ends.
func JoinPuppet(ctx context.Context, client *api.Client, name job.NodeName, meanTask time.Duration, lost func(error)) error {
	given, err := client.Token(ctx)
	if err != nil {
		return err
	}
	token, mistyped := link.ParseToken(given.Token)
	public, private, _ := ed25519.GenerateKey(nil)
	key, err := x509.MarshalPKIXPublicKey(public)
	conn, unreached := link.Dial(ctx, token)
	if err = errors.Join(mistyped, err, unreached); err != nil {
		return err
	}
	answer, err := link.Ask(conn, link.Enrolment{Version: link.Version, Token: given.Token, Name: name, PublicKey: key})
	if err = errors.Join(err, conn.Close()); err != nil {
		return err
	}
	if conn, err = link.Dial(ctx, token, tls.Certificate{Certificate: [][]byte{answer.Certificate}, PrivateKey: private}); err != nil {
		return err
	}
	session, err := yamux.Client(conn, link.Multiplexing())
	if err != nil {
		return err
	}
	control, err := session.Open()
	if err == nil {
		go func() { lost(pretend(control, meanTask)) }()
	}
	return err
}

func pretend(control net.Conn, meanTask time.Duration) error {
	_, err := link.Ask(control, link.Open{Purpose: link.Control})
	hardware := link.Hardware{Arch: runtime.GOARCH, CPUs: PuppetCPUs, Memory: 8 * quantity.GiB}
	if err = errors.Join(err, wire.Send(control, link.Hello{Hardware: hardware}, nil)); err != nil {
		return err
	}
	messages, started, ended := bufio.NewReader(control), time.Now(), make(chan job.Attempt)
	_, _, err = wire.Receive[link.Welcome](messages)
	go func() {
		for beats := time.Tick(link.Heartbeat); ; {
			var message link.FromNode
			select {
			case <-beats:
				message.Beat, message.Vitals = time.Since(started), link.Vitals{CPU: 1, Memory: 0.5}
			case attempt := <-ended:
				message.Reports = []link.Report{{Attempt: attempt, Outcome: job.Outcome{State: job.Completed}}}
			}
			if wire.Send(control, message, nil) != nil {
				return // the reader notices
			}
		}
	}()
	for err == nil {
		var message link.FromHead
		message, _, err = wire.Receive[link.FromHead](messages)
		for _, assignment := range message.Start {
			time.AfterFunc(rand.N(2*meanTask), func() { ended <- assignment.Attempt }) //nolint:gosec // no secret
		}
	}
	return err
}
