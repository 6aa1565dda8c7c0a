package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
	"nightgrid/internal/swarm"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/desk"
	"nightgrid/nodeagent/sandbox"
	"nightgrid/nodeagent/speed"
	"nightgrid/nodeagent/system"
	"nightgrid/nodeagent/tpm"
)

// joinPatience is how long an ordinary machine looks for its head at first.
const joinPatience = 20 * time.Second

// node is the link process.
type node struct {
	options   Options
	log       *slog.Logger
	lines     *logLines
	hardware  link.Hardware
	identity  identity
	uplink    *uplink
	heads     *heads
	cache     *swarm.Cache
	lendingAt netip.AddrPort
	runner    *runner
	lease     *lease
	departure *departure
	seat      *seat
	outerPID  string // its number outside its own PID namespace
	pulse     func(pulse)

	loadSleepDrivers func()
	card             string
	wakes            bool
	networkWait      time.Duration
}

func runLinkProcess() error {
	control, err := wire.Conn(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	// Whatever the agent's own parent has left open must not reach a job.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range", err)
	}
	options, _, err := wire.Receive[Options](control)
	if err != nil {
		return err
	}
	// Handling these also keeps jobs from inheriting them as ignored.
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	defer stop()
	ctx, dismiss := context.WithCancelCause(ctx)
	go func() {
		walkIn, _, _ := wire.Receive[bool](control)
		dismiss(map[bool]error{true: errWalkIn}[walkIn])
	}()
	n := &node{options: options, lines: &logLines{}, uplink: newUplink(), loadSleepDrivers: func() {}}
	n.log = n.lines.logger(os.Stderr)
	n.pulse = func(p pulse) { _ = wire.Send(control, p, nil) } // the supervisor may be gone
	last := pulse{Ended: true}
	if err := n.run(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, errDismissed) {
		last.Failure = err.Error()
	}
	n.pulse(last)
	return nil
}

func (n *node) run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	token, err := link.ParseToken(n.options.Token)
	if err != nil {
		return err
	}
	n.outerPID, _ = os.Readlink("/proc/self") // only a desktop needs it
	n.seat = newSeat(ctx, n)
	if err := errors.Join(unix.Mount("proc", "/proc", "proc", 0, ""), sandbox.Prepare()); err != nil {
		return fmt.Errorf("set up the agent's mounts: %w", err)
	}
	n.heads = newHeads(token, func(orders link.Orders) { n.pulse(pulse{Orders: &orders}) })
	search, found := context.WithCancel(ctx)
	defer found()
	go n.pulseUntil(search, found)

	applicant, err := newApplicant(token, n.options.Name)
	if err != nil {
		return err
	}
	var drivers []string
	var proof link.Proof
	if n.booted() {
		awaitProof := startProof(n.log, n.options.Pinned, func() (link.Proof, error) { return tpm.Prove(tpm.Device, applicant.enrolment) })
		if drivers, err = n.bringUp(ctx, search, fail); err != nil {
			return err
		}
		proof = awaitProof(search)
	}
	n.hardware = system.Inventory()
	n.hardware.Drivers, n.hardware.NoLimits, n.hardware.Wakes = drivers, n.options.NoLimits, n.wakes
	n.hardware.CPUs, n.hardware.Memory = cmp.Or(n.options.CPUs, n.hardware.CPUs), cmp.Or(n.options.Memory, n.hardware.Memory)
	// Before enrolment, so that a machine that will not do does not use up the token.
	tree, err := cgroup.Open(!n.options.NoLimits, n.hardware.Memory)
	if err != nil {
		return err
	}
	defer tree.Close()
	n.heads.follow(n.options.Orders)
	n.identity, err = applicant.enrol(search, n.heads, proof)
	if errors.Is(context.Cause(ctx), errWalkIn) {
		n.heads.takeLeave(&link.Farewell{WalkIn: true})
	}
	if refusal, is := errors.AsType[*link.RefusedError](err); is && refusal.Desktop && n.booted() {
		n.pulse(pulse{Orders: &link.Orders{Left: farewellTime, Then: link.Restart}})
		return errDismissed
	} else if err != nil {
		return err
	}
	found()
	if n.identity.unmeasured {
		n.hardware.Flops = speed.Measure()
	}
	if n.cache, err = swarm.NewCache(n.hardware.Memory/2, n.identity.certificate, n.log); err != nil {
		return err
	}
	n.lease = newLease(tree, n.log)
	n.runner = newRunner(n, tree)
	defer n.runner.shutDown()
	n.departure = newDeparture(ctx, n, fail)
	n.heads.enrolled(n.identity.certificate, n.departure.obeyAside)
	defer func() { n.heads.takeLeave(n.departure.farewell(context.Cause(ctx))) }()
	return n.stayLinked(ctx)
}

func (n *node) alive() { n.pulse(pulse{}) }

func (n *node) booted() bool { return len(n.options.BootMAC) > 0 }

// pulseUntil vouches for start-up, whose every wait ends with ctx, and gives up on it if no head is heard.
func (n *node) pulseUntil(ctx context.Context, giveUp func()) {
	defer giveUp()
	for limit := cmp.Or(n.options.GiveUp, joinPatience); n.heads.silence() < limit && pause(ctx, min(link.Heartbeat, limit-n.heads.silence())); {
		n.alive()
	}
}

// bringUp gives a booted machine its network, and returns the drivers in use.
func (n *node) bringUp(ctx, search context.Context, fail context.CancelCauseFunc) ([]string, error) {
	// What the heap does not hold, jobs can use.
	debug.SetMemoryLimit(64 << 20)
	drivers, err := system.NewDrivers(n.log)
	if err != nil {
		return nil, err
	}
	// A site's own kernel may lack FUSE, and a keyboard may be plugged in later.
	drivers.Load("fuse", "evdev", "usbhid", "hid_generic")
	drivers.Load(n.options.Drivers...)
	network, err := system.Connect(search, n.log, n.options.BootMAC, drivers)
	if err != nil {
		return nil, err
	}
	n.networkWait, n.card, n.wakes = network.Waited, network.Card(), network.ArmWakeOnLAN()
	go func() {
		err := network.Renew(ctx)
		for n.seat.now().loggedIn && pause(ctx, time.Second) {
			continue
		}
		fail(err)
	}()
	desk.ReserveDisplays()
	if err := n.serveNames(ctx); err != nil {
		return nil, err
	}
	n.loadSleepDrivers = sync.OnceFunc(drivers.LoadForSleep)
	return drivers.Finish()
}

func pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}
