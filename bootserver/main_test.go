package bootserver

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"nightgrid/images"
	"nightgrid/internal/mac"
)

// site approves every machine but stranger, and keeps the address of none.
type site struct {
	kit    *images.Kit
	stored sync.Map
}

var (
	pc       = mac.Address{0x52, 0x54, 0, 0, 0, 1}
	stranger = mac.Address{0x52, 0x54, 0, 0, 0, 0xee}
	pi       = mac.Address{0xb8, 0x27, 0xeb, 0, 0, 1}
	head     = netip.MustParseAddr("10.0.0.1")
	monday   = time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
)

func (s *site) Admit(c Client) error {
	return map[mac.Address]error{stranger: errors.New("not approved")}[c.Machine]
}
func (s *site) Kit(images.Arch) (*images.Kit, error) { return s.kit, nil }
func (*site) Initramfs(Client, netip.AddrPort) ([][]byte, error) {
	return [][]byte{[]byte("kit: initramfs")}, nil
}
func (*site) KernelArguments() string                    { return "" }
func (*site) Observe(Event)                              {}
func (*site) Keeps(mac.Address) bool                     { return false }
func (*site) Fixed(m mac.Address) bool                   { return m == pi }
func (s *site) Assign(m mac.Address, a netip.Addr) error { s.stored.Store(a, m); return nil }

func network(addresses, subnet string) *Network {
	n := &Network{Interface: "lo", Address: head, Subnet: netip.MustParsePrefix(subnet), LeaseTime: time.Hour}
	n.Range, _ = ParseRange(addresses)
	return n
}

// newSegment has a kit with a secret beside it, and a squatter at 10.0.0.66.
func newSegment(t testing.TB, networks ...*Network) (s segment, dir string) {
	t.Helper()
	dir = t.TempDir()
	err := errors.Join(os.Mkdir(filepath.Join(dir, "kit-amd64"), 0o700), os.WriteFile(filepath.Join(dir, "secret"), []byte("SECRET"), 0o600),
		os.WriteFile(images.Cache(dir).Manifest(images.AMD64), []byte(`{"format":1,"pi_files":["start.elf"],"release":"SECRET"}`), 0o600))
	policy := &site{}
	policy.kit, _ = images.Cache(dir).Open(images.AMD64)
	for _, file := range []images.File{images.Kernel, images.Shim, images.GRUB, images.IPXE, "start.elf"} {
		err = errors.Join(err, os.WriteFile(policy.kit.Path(file), []byte("kit: "+file), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	server := &Server{Networks: networks, Policy: policy, Leases: NewLeases(policy, nil, monday), Port: 7170}
	return segment{server, networks, func(a netip.Addr, _ mac.Address) bool { return a.String() == "10.0.0.66" }}, dir
}

func message(kind dhcpv4.MessageType, machine mac.Address, more ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	request, _ := dhcpv4.New(append([]dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithHwAddr(machine[:])}, more...)...)
	return request
}

func firmware(class string, arch iana.Arch) dhcpv4.Modifier {
	return func(d *dhcpv4.DHCPv4) {
		d.UpdateOption(dhcpv4.OptClassIdentifier(class))
		d.UpdateOption(dhcpv4.OptClientArch(arch))
	}
}

func wanting(address string) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.ParseIP(address)))
}
