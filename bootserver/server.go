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
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sync/errgroup"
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
	Initramfs(client Client, head netip.AddrPort) ([][]byte, error)
	KernelArguments() string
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

// Stance is how much of DHCP a server answers.
type Stance int

// The stances.
const (
	Deciding Stance = iota
	// Repeating serves only the machines that keep their addresses, since another server may be deciding.
	Repeating
	Silent
)

// Server boots the machines of some networks.
type Server struct {
	Networks []*Network
	Leases   *Leases
	Policy   Policy
	// Port is where ServeHTTP answers on each network's address.
	Port   uint16
	Stance func() Stance // default: Deciding
	// Several means that other heads serve these networks too, so their answers are no mistake.
	Several bool

	callers   callers
	downloads downloads
	closed    atomic.Bool
	loops     []func()
	closers   []func()
	serving   sync.WaitGroup
}

// Listen opens the DHCP and TFTP ports of networks that are attached.
func (s *Server) Listen(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	byInterface, addresses := map[string][]*Network{}, map[netip.Addr]bool{}
	for _, network := range s.Networks {
		byInterface[network.Interface], addresses[network.Address] = append(byInterface[network.Interface], network), true
	}
	for device, networks := range byInterface {
		if err := s.startSegment(ctx, device, networks); err != nil {
			return err
		}
	}
	for address := range addresses {
		if err := s.startTFTP(ctx, address); err != nil {
			return err
		}
	}
	var surveys errgroup.Group
	for _, network := range s.Networks {
		if !s.Several {
			surveys.Go(func() error { return network.checkAlone(ctx) })
		}
	}
	if err := surveys.Wait(); err != nil {
		return err
	}
	return s.startNAT(ctx)
}

func (s *Server) startSegment(ctx context.Context, device string, networks []*Network) error {
	near, err := s.startNeighbours(device)
	if err != nil {
		return err
	}
	served := segment{s, networks, near.inUse}
	err = s.startResponder(ctx, "DHCP", device, dhcpv4.ServerPort, served.respond)
	if err == nil && slices.ContainsFunc(networks, (*Network).IsProxy) {
		err = s.startResponder(ctx, "proxyDHCP", device, proxyPort, served.confirm)
	}
	return err
}

// Serve answers on the ports until Close.
func (s *Server) Serve() {
	for _, loop := range s.loops {
		s.serving.Go(loop)
	}
}

// Close stops serving.
func (s *Server) Close() {
	s.closed.Store(true)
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
func listen(ctx context.Context, service, device string, address netip.AddrPort) (*net.UDPConn, error) {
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
	return conn.(*net.UDPConn), nil //nolint:forcetypeassert // udp4 gives no other
}
