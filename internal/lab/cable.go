package lab

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

func (h *Host) plug(cable netlink.Link, bridge string) error {
	return h.withCard(bridge, func(master netlink.Link) error {
		return netlink.LinkSetMaster(cable, master)
	})
}

// AddHost makes a further machine, such as a router or a campus server.
func (c *Classroom) AddHost() (*Host, error) {
	host, err := NewHost()
	if err == nil {
		c.hosts = append(c.hosts, host)
	}
	return host, err
}

// Connect gives a host a card on one of the classroom's switches, and names it
// after that. The card's addresses are optional.
func (c *Classroom) Connect(host *Host, bridge string, card net.HardwareAddr, address netip.Prefix) error {
	if err := c.connect(host, bridge, bridge, card); err != nil || !address.IsValid() {
		return err
	}
	return host.AddAddress(bridge, address)
}

func (c *Classroom) connect(host *Host, bridge, device string, card net.HardwareAddr) error {
	var inside *os.File
	if err := host.Do(func() (err error) { inside, err = os.Open("/proc/thread-self/ns/net"); return err }); err != nil {
		return err
	}
	defer inside.Close()
	c.cables++
	cable := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: device, PeerHardwareAddr: card, PeerNamespace: netlink.NsFd(inside.Fd()), PeerTxQLen: -1}
	cable.Name = fmt.Sprint("cable", c.cables)
	return errors.Join(c.Do(func() error { return errors.Join(netlink.LinkAdd(cable), netlink.LinkSetUp(cable)) }), c.plug(cable, bridge),
		host.Do(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: device}}) }))
}

// Throttle limits what a host sends through a card, in bytes a second. On a
// switch it leaves the traffic between other hosts alone.
func (h *Host) Throttle(device string, rate uint64) error {
	const burst, queue = 128 << 10, 4 << 20
	return h.withCard(device, func(card netlink.Link) error {
		root := netlink.QdiscAttrs{LinkIndex: card.Attrs().Index, Parent: netlink.HANDLE_ROOT}
		return netlink.QdiscReplace(&netlink.Tbf{QdiscAttrs: root, Rate: rate, Limit: queue, Buffer: netlink.Xmittime(rate, burst)})
	})
}

// Sent counts the bytes that a host has sent through a card.
func (h *Host) Sent(device string) (bytes uint64, err error) {
	err = h.withCard(device, func(card netlink.Link) error {
		bytes = card.Attrs().Statistics.TxBytes
		return nil
	})
	return bytes, err
}

// lossy returns a socket that carries a tap's frames and drops a share of them,
// until the tap is closed.
func lossy(tap *os.File, share float64) (*os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(ends[0]), "cable")
	carry := func(from, to *os.File, seed uint64) {
		defer ours.Close()
		random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // so that a run can be repeated
		for frame := make([]byte, 1<<16); ; {
			size, err := from.Read(frame)
			if err != nil {
				return
			}
			if random.Float64() >= share {
				_, _ = to.Write(frame[:size])
			}
		}
	}
	go carry(tap, ours, 1)
	go carry(ours, tap, 2)
	return os.NewFile(uintptr(ends[1]), "cable"), nil
}

// listen calls hear with each frame that a switch floods, until the classroom closes.
func (c *Classroom) listen(bridge string, hear func(frame []byte)) error {
	return c.Do(func() error {
		card, err := net.InterfaceByName(bridge)
		if err != nil {
			return err
		}
		// Only broadcasts, so that a boot's other frames are not copied here.
		filter, _ := bpf.Assemble([]bpf.Instruction{
			bpf.LoadAbsolute{Size: 1}, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 1, SkipTrue: 1}, bpf.RetConstant{}, bpf.RetConstant{Val: 1 << 11},
		})
		conn, err := packet.Listen(card, packet.Raw, unix.ETH_P_ALL, &packet.Config{Filter: filter})
		if err != nil {
			return err
		}
		c.sockets = append(c.sockets, conn)
		go func() {
			for frame := make([]byte, 1<<11); ; {
				size, _, err := conn.ReadFrom(frame)
				if err != nil {
					return
				}
				hear(frame[:size])
			}
		}()
		return nil
	})
}

// answerSolicitations says that there is no IPv6 router, for which the iPXE in
// QEMU's cards would otherwise wait 15 s.
func (c *Classroom) answerSolicitations() error {
	var conn net.PacketConn
	var allNodes net.IPAddr
	if err := c.Do(func() (err error) {
		card, err := net.InterfaceByName(Switch)
		if err != nil {
			return err
		}
		allNodes = net.IPAddr{IP: net.IPv6linklocalallnodes, Zone: strconv.Itoa(card.Index)}
		conn, err = net.ListenIP("ip6:ipv6-icmp", nil)
		return err
	}); err != nil {
		return nil //nolint:nilerr // without IPv6 the PCs are only slower
	}
	c.sockets = append(c.sockets, conn)
	_ = ipv6.NewPacketConn(conn).SetMulticastHopLimit(255)
	advertisement := append([]byte{byte(ipv6.ICMPTypeRouterAdvertisement)}, make([]byte, 15)...)
	return c.listen(Switch, func(frame []byte) {
		if bytes.HasPrefix(frame, []byte{0x33, 0x33, 0, 0, 0, 2}) {
			_, _ = conn.WriteTo(advertisement, &allNodes)
		}
	})
}
