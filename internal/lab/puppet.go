package lab

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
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

// PuppetsPart is the name under which StartPuppets runs this program again. Its main must then call RunPuppets.
const PuppetsPart = "puppets"

// StartPuppets joins the nodes pc-1 and on, which speak the whole link to a real head and only
// pretend to run their tasks. Their one process ends when any of them loses its link.
func (c *Classroom) StartPuppets(ctx context.Context, count int, meanTask time.Duration) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	puppets, err := c.StartLogged(&exec.Cmd{Path: self, Args: []string{PuppetsPart, c.State(), fmt.Sprint(count, " ", int64(meanTask))}}, c.Path("puppets.log"))
	if err == nil {
		_, err = c.AwaitNode(ctx, string(puppetName(count)), api.Ready, api.Busy)
	}
	return puppets, err
}

func puppetName(number int) job.NodeName { return job.NodeName(fmt.Sprint("pc-", number)) }

// RunPuppets takes the arguments after PuppetsPart, and returns why they have ended.
func RunPuppets(args []string) error {
	var count int
	var meanTask time.Duration
	_, err := fmt.Sscan(args[1], &count, &meanTask)
	client, lost := api.NewClient(args[0]), make(chan error, count)
	for number := 1; number <= count && err == nil; number++ {
		err = joinPuppet(context.Background(), client, puppetName(number), meanTask, lost)
	}
	if err != nil {
		return err
	}
	return <-lost
}

func joinPuppet(ctx context.Context, client *api.Client, name job.NodeName, meanTask time.Duration, lost chan<- error) error {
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
		go func() { lost <- pretend(control, meanTask) }()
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
