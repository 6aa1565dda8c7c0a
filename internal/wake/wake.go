// Package wake switches PCs on by Wake-on-LAN.
package wake

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/mac"
)

// Packet is what a sleeping card listens for.
func Packet(machine mac.Address) []byte {
	return append(bytes.Repeat([]byte{0xff}, 6), bytes.Repeat(machine[:], 16)...)
}

// Send broadcasts a machine's packet on an interface. No router passes it on.
func Send(ctx context.Context, device string, machine mac.Address) error {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), device) })
		return errors.Join(controlErr, err)
	}}
	conn, err := dialer.DialContext(ctx, "udp4", "255.255.255.255:9")
	if err == nil {
		defer conn.Close()
		_, err = conn.Write(Packet(machine))
	}
	if err != nil {
		return fmt.Errorf("wake %v on %s: %w", machine, device, err)
	}
	return nil
}
