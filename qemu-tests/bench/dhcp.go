package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"golang.org/x/sys/unix"

	"nightgrid/internal/lab"
)

const (
	burstSize = 1000
	// firstRetry is how long PXE waits for an answer. It doubles each time.
	firstRetry = 4 * time.Second
	burstRange = "10.80.1.0-10.80.8.0"
)

const keaConfig = `{"Dhcp4": {"interfaces-config": {"interfaces": ["burst"]}, "lease-database": {"type": "memfile", "name": "%s"},
	"subnet4": [{"subnet": "10.80.0.0/16", "pools": [{"pool": "` + burstRange + `"}]}],
	"loggers": [{"name": "kea-dhcp4", "severity": "ERROR", "output_options": [{"output": "stderr"}]}]}}`

func (b bench) dhcp() {
	daemon := func(room *lab.Classroom, line string) {
		args := strings.Fields(line)
		cmd := exec.CommandContext(b.ctx, args[0], args[1:]...)
		cmd.Env = []string{"KEA_PIDFILE_DIR=" + room.Dir, "KEA_LOCKFILE_DIR=" + room.Dir, "KEA_DHCP_DATA_DIR=" + room.Dir}
		room.Head = get(room.StartLogged(cmd, room.Path("head.log")))
	}
	ours, resent := b.burst(func(room *lab.Classroom) {
		must(room.StartHead(b.ctx, "", "--interface", "burst", "--dhcp-range", burstRange, "--enrol", "1h"))
	})
	kea, keaResent := b.burst(func(room *lab.Classroom) {
		must(os.WriteFile(room.Path("kea.json"), fmt.Appendf(nil, keaConfig, room.Path("leases")), 0o600))
		daemon(room, "/usr/sbin/kea-dhcp4 -c "+room.Path("kea.json"))
	})
	dnsmasq, dnsmasqResent := b.burst(func(room *lab.Classroom) {
		daemon(room, "/usr/sbin/dnsmasq --no-daemon --conf-file=/dev/null --port=0 --no-ping --quiet-dhcp --dhcp-lease-max=2000 --dhcp-leasefile="+room.Path("leases")+
			" --dhcp-range="+strings.Replace(burstRange, "-", ",", 1))
	})
	heading("1,000 DHCP clients at once", "Peer")
	ratio(fmt.Sprintf("Beside Kea (sent again: %d and %d)", resent, keaResent), "ms", ours, kea, "0.2 x")
	ratio(fmt.Sprintf("Beside `dnsmasq --no-ping` (sent again: %d and %d)", resent, dnsmasqResent), "ms", ours, dnsmasq, "0.2 x")
}

// burst times a room of UEFI PCs that are new to the server, until all have a lease.
func (b bench) burst(serve func(*lab.Classroom)) (took float64, resent int) {
	room, done := b.room()
	defer done()
	clients := get(room.AddHost())
	must(room.AddSwitch("burst"), room.AddAddress("burst", netip.MustParsePrefix("10.80.0.1/16")), room.Connect(clients, "burst", nil, netip.MustParsePrefix("10.80.0.2/16")))
	// Kea reads frames raw, and so needs their checksums.
	must(clients.Do(exec.CommandContext(b.ctx, "/usr/sbin/ethtool", "--offload", "burst", "tx", "off").Run))
	var conn *net.UDPConn
	must(clients.Do(func() (err error) {
		conn, err = server4.NewIPv4UDPConn("burst", &net.UDPAddr{Port: dhcpv4.ClientPort})
		return err
	}))
	defer conn.Close()
	must(get(conn.SyscallConn()).Control(func(fd uintptr) { must(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20)) }))
	serve(room)
	must(conn.SetReadDeadline(time.Now()))
	leaseAll(b.ctx, conn, 0xff, 1, 100*time.Millisecond) // until the server is up
	started := time.Now()
	resent = leaseAll(b.ctx, conn, 0, burstSize, firstRetry)
	return milliseconds(time.Since(started)), resent
}

// client is a PC that has no lease yet.
type client struct {
	message  *dhcpv4.DHCPv4
	due      time.Time
	patience time.Duration
}

// leaseAll has each client ask again as RFC 2131 says: after a wait that
// doubles, give or take a quarter of the first.
func leaseAll(ctx context.Context, conn *net.UDPConn, batch byte, count int, first time.Duration) (resent int) {
	pxe := []dhcpv4.Modifier{dhcpv4.WithBroadcast(true), dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00007:UNDI:003016"))}
	send := func(c *client, message *dhcpv4.DHCPv4, patience time.Duration) {
		c.message, c.patience, c.due = message, patience, time.Now().Add(patience-first/4+rand.N(first/2))
		get(conn.WriteToUDP(message.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ServerPort}))
	}
	waiting := map[string]*client{}
	for n := range count {
		card := net.HardwareAddr{2, 0, 0, batch, byte(n >> 8), byte(n)}
		waiting[card.String()] = &client{}
		send(waiting[card.String()], get(dhcpv4.NewDiscovery(card, pxe...)), first)
	}
	for packet := make([]byte, 1500); len(waiting) > 0; {
		size, err := conn.Read(packet)
		if err != nil {
			must(ctx.Err(), conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
			for _, c := range waiting {
				if time.Now().After(c.due) {
					send(c, c.message, 2*c.patience)
					resent++
				}
			}
			continue
		}
		reply := get(dhcpv4.FromBytes(packet[:size]))
		switch c := waiting[reply.ClientHWAddr.String()]; {
		case c == nil:
		case reply.MessageType() == dhcpv4.MessageTypeAck:
			delete(waiting, reply.ClientHWAddr.String())
		case reply.MessageType() == dhcpv4.MessageTypeNak:
			send(c, get(dhcpv4.NewDiscovery(reply.ClientHWAddr, pxe...)), first)
		default:
			send(c, get(dhcpv4.NewRequestFromOffer(reply, pxe...)), first)
		}
	}
	return resent
}
