// Package bootserver takes a machine from power-on to its kernel, by DHCP, TFTP
// and HTTP. It holds all knowledge of firmware, and none of jobs: what a machine
// should boot is for a Policy to say.
//
// It writes no file, and serves only a fixed set of names.
package bootserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"nightgrid/images"
	"nightgrid/internal/mac"
)

// Policy decides what machines boot, and hears how far they get.
type Policy interface {
	// Admit is asked when firmware wants a boot file. An error says why the
	// machine gets none, and so goes on to its own disk.
	Admit(Client) error
	Kit(images.Arch) (*images.Kit, error)
	// Initramfs gives the parts of an admitted machine's initramfs.
	Initramfs(machine mac.Address, arch images.Arch, from netip.Addr, head netip.AddrPort) ([][]byte, error)
	Observe(Event)
}

// Stage is a step of a boot.
type Stage string

// The stages that the boot server sees, in their order.
const (
	StageIgnored   Stage = "ignored"
	StageOffer     Stage = "offer"
	StageLoader    Stage = "loader"
	StageKernel    Stage = "kernel"
	StageInitramfs Stage = "initramfs"
)

// Event is a stage that a machine has finished.
type Event struct {
	Machine mac.Address
	Stage   Stage
	Detail  string
	Bytes   int64
}

// Server boots the machines of some networks.
type Server struct {
	Networks []*Network
	Leases   *Leases
	Policy   Policy
	// Port is where ServeHTTP answers on each network's address.
	Port            uint16
	KernelArguments string

	loops   []func()
	closers []func()
	serving sync.WaitGroup
}

// Listen opens the DHCP and TFTP ports.
func (s *Server) Listen(ctx context.Context) error {
	for _, network := range s.Networks {
		err := s.startDHCP(ctx, network)
		if err == nil {
			err = s.startTFTP(ctx, network)
		}
		if err != nil {
			s.Close()
			return err
		}
	}
	return nil
}

// Serve answers on the ports until Close.
func (s *Server) Serve() {
	for _, loop := range s.loops {
		s.serving.Go(loop)
	}
}

// Close stops serving.
func (s *Server) Close() {
	for _, closeOne := range s.closers {
		closeOne()
	}
	s.serving.Wait()
}

// burstBuffer holds a few thousand requests. With the default, a room that is
// switched on at once loses some, and those machines wait four seconds.
const burstBuffer = 8 << 20

// listen opens a UDP port on one interface only. It leaves out SO_REUSEPORT,
// which server4 would set, so that a second server on the port is an error.
func listen(ctx context.Context, service, device string, address netip.AddrPort) (net.PacketConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, burstBuffer)
			if device != "" {
				err = dhcpv4.BindToInterface(int(fd), device)
			}
		})
		return errors.Join(controlErr, err)
	}}
	conn, err := config.ListenPacket(ctx, "udp4", address.String())
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("UDP port %d (%s) is in use; find the program with `ss -ulpn 'sport = :%[1]d'` and stop it", address.Port(), service)
	case errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("serving %s needs root; run it with sudo", service)
	case err != nil:
		return nil, fmt.Errorf("serve %s: %w", service, err)
	}
	return conn, nil
}
