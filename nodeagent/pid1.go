package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/system"
)

const (
	// showFailureFor is long enough to read the screen, or to photograph it.
	showFailureFor = 15 * time.Second
	guardEvery     = 200 * time.Millisecond
	// walkInPatience is for the head to hear of it, or the PC would boot from there again.
	walkInPatience = 1500 * time.Millisecond
)

// guard is PID 1's part: it gives the PC back, whatever else has failed. It
// waits for nothing that a job, the head or the network could hold up.
type guard struct {
	deadline time.Time // zero: none
	then     link.Exit
	final    bool // no orders count any more
	notice   string
	seated   bool // its desktop comes from the head, so a key needs no restart
}

// RunPID1 is the main function of a booted machine. It ends only by restarting
// the machine, which gives the local disk its turn, or by switching it off.
func RunPID1() error {
	ctx, dismiss := context.WithCancelCause(context.Background())
	defer dismiss(nil)
	orders, ended := make(chan link.Orders), make(chan error, 1)
	ticket, err := boot()
	if err != nil || ticket.Token == "" {
		ended <- err
	} else {
		go func() {
			options := Options{Token: ticket.Token, BootMAC: ticket.MAC, Drivers: ticket.Drivers, Pinned: ticket.Pinned, GiveUp: ticket.GiveUp, Orders: ticket.Orders}
			_, err := supervise(ctx, options, os.Stderr, func(o link.Orders) { orders <- o })
			ended <- err
		}()
	}
	var g guard
	var watchdog system.Watchdog
	keys := system.NewKeys(system.OnlyKeys)
	g.obey(ticket.Orders)
	for ticks := time.NewTicker(guardEvery); g.deadline.IsZero() || time.Now().Before(g.deadline); {
		select {
		case <-ticks.C:
			watchdog.Feed()
			keys.Scan()
		case o := <-orders:
			g.obey(o)
		case <-keys.Pressed:
			if !g.seated {
				dismiss(errWalkIn)
				g.leaveWithin(walkInPatience, link.Restart)
			}
		case err := <-ended:
			g.linkEnded(err)
		}
	}
	// No sync and no unmount: there is no disk, and either could wait for ever.
	if g.then == link.PowerOff {
		watchdog.Disarm()
		return unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func (g *guard) obey(orders link.Orders) {
	if g.final {
		return
	}
	if g.deadline, g.then = (time.Time{}), orders.Then; orders.Left != 0 && orders.Then != link.Stay {
		// An order to go at once still leaves time for a farewell.
		g.deadline = time.Now().Add(max(orders.Left, farewellTime))
	}
	if g.seated = orders.Seat != nil; orders.Notice != g.notice && !g.seated {
		g.notice = orders.Notice
		go system.Show(orders.Notice)
	}
}

func (g *guard) leaveWithin(span time.Duration, then link.Exit) {
	if deadline := time.Now().Add(span); g.deadline.IsZero() || deadline.Before(g.deadline) {
		g.deadline = deadline
	}
	g.then, g.final = then, true
}

func (g *guard) linkEnded(err error) {
	if err == nil || g.final {
		g.leaveWithin(0, g.then)
		return
	}
	go fmt.Fprintf(os.Stderr, "\nnightgrid: %v\nnightgrid: restarting in %v\n", err, showFailureFor)
	g.leaveWithin(showFailureFor, link.Restart)
}

func boot() (ticket link.Ticket, err error) {
	if err := system.Mount(); err != nil {
		return ticket, err
	}
	go reap()
	encoded, err := os.ReadFile(link.TicketFile)
	if err != nil {
		return ticket, errors.New("the initramfs holds no ticket; boot this machine from a head")
	}
	if ticket, err = wire.Unmarshal[link.Ticket](encoded); err != nil {
		return ticket, fmt.Errorf("read the ticket: %w", err)
	}
	return ticket, nil
}

func reap() {
	for {
		if _, err := unix.Wait4(-1, nil, 0, nil); errors.Is(err, unix.ECHILD) {
			time.Sleep(time.Second)
		}
	}
}
