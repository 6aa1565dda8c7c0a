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

// showFailureFor is long enough to read the screen, or to photograph it.
const showFailureFor = 15 * time.Second

// RunPID1 is the main function of a booted machine. It ends only by restarting
// the machine, which gives the local disk its turn.
func RunPID1() error {
	if err := boot(); err != nil {
		fmt.Fprintf(os.Stderr, "\nnightgrid: %v\nnightgrid: restarting in %v\n", err, showFailureFor)
		time.Sleep(showFailureFor)
	}
	// No sync and no unmount: there is no disk, and either could wait for ever.
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func boot() error {
	if err := system.Mount(); err != nil {
		return err
	}
	go reap()
	encoded, err := os.ReadFile(link.TicketFile)
	if err != nil {
		return errors.New("the initramfs holds no ticket; boot this machine from a head")
	}
	ticket, err := wire.Unmarshal[link.Ticket](encoded)
	if err != nil {
		return fmt.Errorf("read the ticket: %w", err)
	}
	_, err = supervise(context.Background(), Options{Token: ticket.Token, BootMAC: ticket.MAC, GiveUp: ticket.GiveUp}, os.Stderr)
	return err
}

func reap() {
	for {
		if _, err := unix.Wait4(-1, nil, 0, nil); errors.Is(err, unix.ECHILD) {
			time.Sleep(time.Second)
		}
	}
}
