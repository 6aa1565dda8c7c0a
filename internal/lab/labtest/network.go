package labtest

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"

	"github.com/vishvananda/netlink"

	"nightgrid/internal/lab"
)

// Machine adds a host on the head's switch. An address may be "".
func (r Room) Machine(card, address string) *lab.Host {
	r.T.Helper()
	host, err := r.AddHost()
	r.Must(err)
	hardware, _ := net.ParseMAC(card)
	prefix, _ := netip.ParsePrefix(address)
	r.Must(r.Connect(host, lab.Switch, hardware, prefix))
	return host
}

// Daemon starts a program on a host, and waits for its log to say ready.
func (r Room) Daemon(host *lab.Host, name, ready, line string) {
	r.T.Helper()
	args := strings.Fields(line)
	_, err := host.StartLogged(exec.Command(args[0], args[1:]...), r.Path(name+".log")) //nolint:noctx // the Host ends its processes
	r.Must(err)
	r.Until(name+" to start", func() bool { return strings.Contains(r.Log(name), ready) })
}

// Log is what a daemon has printed.
func (r Room) Log(name string) string {
	content, _ := os.ReadFile(r.Path(name + ".log"))
	return string(content)
}

// Campus starts a real DHCP server that is not ours, at 10.77.0.2.
func (r Room) Campus(options string) *lab.Host {
	r.T.Helper()
	host := r.Machine("", "10.77.0.2/24")
	r.Daemon(host, "campus", "IP range", "/usr/sbin/dnsmasq --no-daemon --conf-file=/dev/null --port=0 --no-ping --leasefile-ro --dhcp-range=10.77.0.20,10.77.0.90 "+options)
	return host
}

// FarSwitch is the switch of 10.88.0.0/24, behind the router.
const FarSwitch = "far"

// Router adds FarSwitch, and a router at 10.77.0.254 with ISC's relay on it.
func (r Room) Router() *lab.Host {
	r.T.Helper()
	router := r.Machine("", "10.77.0.254/24")
	_, far, _ := net.ParseCIDR("10.88.0.0/24")
	r.Must(r.AddSwitch(FarSwitch), r.Connect(router, FarSwitch, nil, netip.MustParsePrefix("10.88.0.1/24")),
		router.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }),
		r.Do(func() error { return netlink.RouteAdd(&netlink.Route{Dst: far, Gw: net.IPv4(10, 77, 0, 254)}) }))
	// ISC's relay reads frames raw, and drops those whose checksum was left to the card.
	r.Must(r.Do(func() error { return checksumInSoftware(lab.Switch) }))
	r.Daemon(router, "relay", "Socket/fallback", "/usr/sbin/dhcrelay -d -4 -a --no-pid -id "+FarSwitch+" -iu "+lab.Switch+" "+lab.HeadAddress)
	return router
}

func checksumInSoftware(device string) error {
	return exec.Command("/usr/sbin/ethtool", "--offload", device, "tx", "off").Run() //nolint:noctx // it ends at once
}

// FurtherHead adds a head's machine at 10.77.0.NUMBER, with the same users. Nothing runs there yet.
func (r Room) FurtherHead(number int) Room {
	r.T.Helper()
	return r.withUsers(r.AddNeighbour(number))
}

// FurtherRoom adds a classroom with the same subnet as this one, whose server also has 10.99.0.NUMBER on the campus.
func (r Room) FurtherRoom(number int) Room {
	r.T.Helper()
	return r.withUsers(r.AddRemote(number))
}

func (r Room) withUsers(classroom *lab.Classroom, err error) Room {
	r.T.Helper()
	r.Must(err)
	further := furnish(r.T, classroom)
	r.Must(further.Cover("/etc/passwd", r.Path("passwd")), further.Cover("/etc/group", r.Path("group")))
	return further
}
