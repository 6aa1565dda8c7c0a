package nodeagent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/sensors"
	"nightgrid/nodeagent/speed"
	"nightgrid/nodeagent/system"
)

// silenceLimit is how long the head may say nothing before the node dials
// again. It leaves time to do so within the lease.
const silenceLimit = link.Lease * 2 / 3

// stayLinked holds a connection to the head until ctx ends, the head refuses
// this node, or it has been gone for too long.
func (n *node) stayLinked(ctx context.Context) error {
	for linked, told := time.Now(), false; ; {
		n.alive()
		attempt, token := n.heads.attempt(context.WithoutCancel(ctx))
		wasLinked, err := n.converse(ctx, attempt, token)
		if wasLinked {
			linked = time.Now()
		}
		if (wasLinked || !told) && ctx.Err() == nil {
			told = true
			n.log.Warn("no link to the head", "error", err)
		}
		switch {
		case refused(err):
			return err
		case n.options.GiveUp > 0 && n.seat.now().orders == nil && min(time.Since(linked), n.heads.silence()) > n.options.GiveUp: // a PC with no system of its own gains nothing by it
			return noHead(token, err)
		case !pause(ctx, redialPause):
			return context.Cause(ctx)
		}
	}
}

// converse runs one connection to its end. With ctx it takes its leave, and with attempt it breaks off.
func (n *node) converse(ctx, attempt context.Context, token link.Token) (welcomed bool, err error) {
	dialling, dialled := context.WithCancel(attempt)
	defer context.AfterFunc(ctx, dialled)()
	conn, err := link.Dial(dialling, token, n.identity.certificate)
	if err != nil {
		return false, err
	}
	context.AfterFunc(attempt, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	session, err := yamux.Client(conn, link.Multiplexing())
	if err != nil {
		return false, errors.Join(err, conn.Close())
	}
	defer session.Close()
	defer conn.SetDeadline(time.Unix(1, 0)) //nolint:errcheck // only so that Close need not wait on a dead peer
	control, err := openStream(session, link.Open{Purpose: link.Control})
	if err != nil {
		return false, err
	}
	if err := n.greet(control, n.lend(ctx, conn.LocalAddr())); err != nil {
		return false, err
	}
	n.uplink.set(session)
	defer n.uplink.set(nil)

	heard := make(chan error, 1)
	go func() { heard <- n.listen(ctx, control) }()
	return true, n.talk(ctx, control, heard)
}

func (n *node) greet(control net.Conn, lendingPort uint16) error {
	sent := n.lease.clock()
	hello := link.Hello{Hardware: n.hardware, Attempts: n.runner.held(), NetworkWait: n.networkWait, LendingPort: lendingPort, Secret: n.cache.Secret}
	if err := errors.Join(control.SetReadDeadline(time.Now().Add(silenceLimit)), wire.Send(control, hello, nil)); err != nil {
		return err
	}
	welcome, _, err := wire.Receive[link.Welcome](control)
	if err != nil {
		return err
	}
	if n.booted() {
		if err := system.SetClock(welcome.Time); err != nil {
			return fmt.Errorf("set the clock: %w", err)
		}
	}
	n.runner.welcome(welcome)
	n.lease.renew(sent)
	n.departure.obey(welcome.Orders, sent)
	n.heads.follow(welcome.Orders)
	n.log.Info("joined", "name", n.identity.name, "cpus", n.hardware.CPUs, "memory", n.hardware.Memory)
	return nil
}

func (n *node) listen(ctx context.Context, control net.Conn) error {
	messages := bufio.NewReader(control)
	for {
		if err := control.SetReadDeadline(time.Now().Add(silenceLimit)); err != nil {
			return err
		}
		message, _, err := wire.Receive[link.FromHead](messages)
		if err != nil {
			return err
		}
		if message.Beat != 0 {
			n.lease.renew(message.Beat)
			n.departure.obey(message.Orders, message.Beat)
			n.heads.follow(message.Orders)
		}
		n.wake(ctx, message.Wake)
		n.runner.obey(message)
	}
}

// talk sends heartbeats, results and the log, until listening fails or ctx ends.
func (n *node) talk(ctx context.Context, control net.Conn, heard <-chan error) error {
	beats := time.NewTicker(link.Heartbeat)
	defer beats.Stop()
	gauge, vitals := speed.NewGauge(os.DirFS("/")), sensors.New(os.DirFS("/"), time.Now())
	for beat := true; ; {
		message := link.FromNode{Reports: n.runner.reports(beat), Log: n.lines.take(), Seat: n.seat.now().SeatReport}
		if beat {
			message.Beat, message.Sleepers = n.lease.clock(), n.runner.sleepers()
			message.Condition = link.Condition{Throttling: gauge.Throttling(time.Now()), Load: gauge.Load() / float64(runtime.NumCPU())}
			message.Vitals = vitals.Read(time.Now())
			n.alive()
		}
		if err := wire.Send(control, message, nil); err != nil {
			return err
		}
		select {
		case <-beats.C:
			beat = true
		case <-n.runner.ended:
			beat = false
		case <-n.seat.changed:
			beat = false
		case err := <-heard:
			return err
		case <-ctx.Done():
			return n.leave(ctx, control, heard)
		}
	}
}

// leave tells the head that the jobs are dead, so it need not wait out the lease.
func (n *node) leave(ctx context.Context, control net.Conn, heard <-chan error) error {
	n.runner.shutDown()
	if orders, _ := n.departure.current(); errors.Is(context.Cause(ctx), errWalkIn) {
		n.wake(context.WithoutCancel(ctx), orders.Wake[:min(len(orders.Wake), successors)])
	}
	n.log.Info("leaving", "cause", context.Cause(ctx))
	err := wire.Send(control, link.FromNode{Reports: n.runner.reports(true), Log: n.lines.take(), Seat: n.seat.now().SeatReport, Leaving: n.departure.farewell(context.Cause(ctx))}, nil)
	select {
	case <-heard: //nolint:errcheck // the head hangs up in answer
	case <-time.After(link.Heartbeat):
	}
	return err
}
