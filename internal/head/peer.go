package head

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"nightgrid/images"
	"nightgrid/internal/files/export"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/swarm"
	"nightgrid/internal/wire"
)

// maxStreams is above what a node needs: three for each job, and its DNS queries.
const maxStreams = 4 * link.MaxCPUs

// peer is one connection from a node.
type peer struct {
	name    job.NodeName
	key     link.Fingerprint
	address netip.Addr
	local   netip.Addr
	gateway job.HeadID
	ctx     context.Context //nolint:containedctx // the connection's lifetime
	close   context.CancelFunc
	member  atomic.Pointer[swarm.Member]

	mu     sync.Mutex
	outbox link.FromHead // bounded by the node's attempts
	wake   chan struct{}
}

func (p *peer) send(message link.FromHead) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if message.Beat != 0 {
		p.outbox.Beat, p.outbox.Orders = message.Beat, message.Orders
	}
	p.outbox.Wake = append(p.outbox.Wake, message.Wake...)
	p.outbox.Start = append(p.outbox.Start, message.Start...)
	p.outbox.Save = append(p.outbox.Save, message.Save...)
	p.outbox.Signals = append(p.outbox.Signals, message.Signals...)
	p.outbox.Steps = append(p.outbox.Steps, message.Steps...)
	p.outbox.Stop = append(p.outbox.Stop, message.Stop...)
	p.outbox.Acknowledged = append(p.outbox.Acknowledged, message.Acknowledged...)
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// deliver sends each assignment in a frame of its own, as one can fill half a frame.
func (p *peer) deliver(control net.Conn) {
	defer p.close()
	for frames := bufio.NewWriterSize(control, 16<<10); ; {
		select {
		case <-p.ctx.Done():
			return
		case <-p.wake:
		}
		p.mu.Lock()
		message := p.outbox
		p.outbox = link.FromHead{}
		p.mu.Unlock()
		err := control.SetWriteDeadline(time.Now().Add(link.Lease))
		for ; len(message.Start) > 1 && err == nil; message.Start = message.Start[1:] {
			err = wire.Send(frames, link.FromHead{Start: message.Start[:1]}, nil)
		}
		if errors.Join(err, wire.Send(frames, message, nil), frames.Flush()) != nil {
			return
		}
	}
}

// serveNode runs a node's connection to its end.
func (h *Head) serveNode(conn net.Conn, end nodeEnd) {
	p := &peer{name: end.Name, key: end.Key, address: end.Address, gateway: end.Gateway, local: addressOf(conn.LocalAddr()).Addr(), wake: make(chan struct{}, 1)}
	p.ctx, p.close = context.WithCancel(h.ctx)
	defer p.close()
	session, err := yamux.Server(conn, link.Multiplexing())
	if err != nil {
		return
	}
	context.AfterFunc(p.ctx, func() {
		_ = conn.SetDeadline(time.Unix(1, 0))
		session.Close()
	})
	silent := time.AfterFunc(link.Patience, p.close)
	defer silent.Stop()
	for session.NumStreams() < maxStreams {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		silent.Stop()
		h.tasks.Go(func() { h.serveStream(p, stream) })
	}
}

var errForgotten = errors.New("this node was forgotten, or has joined again from elsewhere")

func (p *peer) check(state *journal.State) error {
	if state.Machines[p.name].Key != p.key {
		return errForgotten
	}
	return nil
}

func (h *Head) serveControl(p *peer, control net.Conn) {
	messages := bufio.NewReader(control)
	_ = control.SetReadDeadline(time.Now().Add(link.Patience))
	hello, _, err := wire.Receive[link.Hello](messages)
	var welcome link.Welcome
	var log logKey
	if err == nil {
		err = h.journal.Update(func(tx *journal.Tx) (err error) {
			log = logKeyOf(p.name, tx.Machines[p.name].MAC)
			if welcome.Stale, err = h.admitNode(tx, p, hello); err == nil {
				p.join(h.settings().roomOf(tx.Machines[p.name]), hello)
			}
			return err
		})
	}
	if err == nil && !h.journal.Vouched() {
		err = journal.ErrNotLeading
	}
	if err == nil {
		err = errors.Join(control.SetReadDeadline(time.Time{}), wire.Send(control, h.describeSite(p, welcome), nil))
	}
	if err == nil {
		h.log.Info("a node is ready", "node", p.name, "cpus", hello.Hardware.CPUs, "memory", hello.Hardware.Memory)
		h.nodeLogs.add(log, stageReady, fmt.Sprintf("%d CPUs and %v for jobs", hello.Hardware.CPUs, hello.Hardware.Memory))
		h.boot.ready(log.mac, hello.NetworkWait)
		h.tasks.Go(func() { p.deliver(control) })
		h.hear(p, messages, log)
	}
	h.roster.disconnect(p, nil)
}

// admitNode brings a node's attempts in line with the queue, and returns those
// that the node must kill.
func (h *Head) admitNode(tx *journal.Tx, p *peer, hello link.Hello) (stale []job.Attempt, err error) {
	if err := p.check(tx.State); err != nil {
		return nil, err
	}
	if hello.Hardware.CPUs < 1 || hello.Hardware.CPUs > link.MaxCPUs || hello.Hardware.Memory < 1 {
		return nil, errors.New("the node has no CPU or no memory")
	}
	if images.Arch(hello.Hardware.Arch).EFI() == "" {
		return nil, errors.New("the node's architecture is unknown")
	}
	if sane := hello.Hardware.Flops > 0 && hello.Hardware.Flops < 1e15; !sane {
		// What was measured holds until the CPU is replaced.
		if hello.Hardware.Flops = 0; hello.Hardware.CPUModel == tx.Machines[p.name].Hardware.CPUModel {
			hello.Hardware.Flops = tx.Machines[p.name].Hardware.Flops
		}
	}
	if machine := tx.Machines[p.name]; !reflect.DeepEqual(machine.Hardware, hello.Hardware) || machine.Gateway != p.gateway {
		machine.Hardware, machine.Gateway = hello.Hardware, p.gateway
		tx.Do(journal.Change{Put: &machine})
	}
	held := map[job.Attempt]bool{}
	for _, attempt := range hello.Attempts {
		if held[attempt] = true; !tx.Queue.Current(p.name, attempt) || h.endings[attempt].outcomes[p.name].State == job.Lost {
			stale = append(stale, attempt)
		}
	}
	h.roster.connect(p)
	var missed link.FromHead
	for _, attempt := range tx.Queue.Running(p.name) {
		task := tx.Queue.Job(attempt.Job).Task(attempt.Task)
		switch stopping := task.IsTold() || h.endings[attempt].outcomes != nil; {
		case stopping && !held[attempt]:
			h.endOn(tx, p.name, attempt, job.Outcome{State: job.Cancelled}, false)
		case stopping:
			missed.Stop = append(missed.Stop, attempt)
		case !held[attempt]:
			missed.Start = append(missed.Start, h.assignment(tx, attempt, p.name))
		}
	}
	tx.After(func() { p.send(missed) })
	return stale, nil
}

func (h *Head) describeSite(p *peer, welcome link.Welcome) link.Welcome {
	trees, links := export.DebianRoot()
	welcome.Roots = map[job.Image]link.Root{job.HostImage: {Trees: h.settings().site.Software, Links: h.settings().site.Links}, job.DebianImage: {Trees: trees, Links: links}}
	// The head's own file calls the head 127.0.1.1, so the true address takes its place.
	own, _ := os.Hostname()
	hosts, _ := os.ReadFile("/etc/hosts")
	if welcome.Hosts = fmt.Sprintf("%v %s\n", p.address, p.name); own != "localhost" && own != string(p.name) {
		welcome.Hosts += fmt.Sprintf("%v %s\n", p.local, own)
	}
	welcome.Hosts += withoutName(string(hosts), own)
	welcome.Search = "search " + strings.Join(resolverSettings("search"), " ") + "\n"
	welcome.Time, welcome.Orders = time.Now(), h.ordersFor(p.name)
	return welcome
}

func (h *Head) hear(p *peer, messages *bufio.Reader, log logKey) {
	for {
		message, _, err := wire.Receive[link.FromNode](messages)
		if err != nil || !h.roster.hear(p, message) {
			return
		}
		h.hearSeat(p, message)
		h.trends.Add(p.name, time.Now(), message.Vitals)
		for _, line := range message.Log {
			h.nodeLogs.add(log, stageAgent, line)
		}
		if message.Beat != 0 && h.journal.Vouched() {
			p.send(link.FromHead{Beat: message.Beat, Orders: h.ordersFor(p.name)})
		}
		if message.Leaving != nil {
			h.seeOff(p, message, log)
			return
		}
		if len(message.Reports) > 0 {
			h.journal.Post(func(tx *journal.Tx) { h.takeReports(tx, p, message.Reports) })
		}
	}
}

func (h *Head) ordersFor(name job.NodeName) link.Orders {
	return h.ordersNear(name, h.roster.presence(name).address)
}

// ordersNear names the heads by the addresses most like a node's own.
func (h *Head) ordersNear(name job.NodeName, near netip.Addr) (orders link.Orders) {
	h.journal.View(func(state *journal.State) {
		orders = h.planner(state).orders(state.Machines[name])
		if orders.Heads = headsFor(state, state.Machines[name], near); orders.Heads != nil {
			orders.Term = h.journal.Leads()
		}
	})
	return orders
}

func (h *Head) seeOff(p *peer, last link.FromNode, log logKey) {
	why := "it left"
	if last.Leaving.WalkIn {
		why = "someone took it back with a key"
	} else if last.Leaving.Exit == link.PowerOff {
		why = "it switched off"
	}
	h.log.Info("a node has left", "node", p.name, "why", why)
	h.nodeLogs.add(log, stageGone, why)
	if !h.roster.disconnect(p, last.Leaving) {
		return
	}
	_ = h.journal.Update(func(tx *journal.Tx) error { // or else its lease runs out
		if h.takeReports(tx, p, last.Reports); p.check(tx.State) != nil || h.roster.presence(p.name).peer != nil {
			return nil
		}
		h.requeue(tx, p.name, "its node "+string(p.name)+" left")
		if machine := tx.Machines[p.name]; last.Leaving.WalkIn {
			machine.WalkIn = tx.Now
			tx.Do(journal.Change{Put: &machine})
		}
		return nil
	})
}

func (h *Head) takeReports(tx *journal.Tx, p *peer, reports []link.Report) {
	var acknowledged []job.Attempt
	for _, report := range reports {
		if p.check(tx.State) == nil && tx.Queue.Current(p.name, report.Attempt) {
			h.endOn(tx, p.name, report.Attempt, report.Outcome, false)
		}
		// Until the other nodes have ended too, a later head would need the report again.
		if !h.hasEnded(report.Attempt, p.name) {
			acknowledged = append(acknowledged, report.Attempt)
		}
	}
	tx.After(func() { p.send(link.FromHead{Acknowledged: acknowledged}) })
}
