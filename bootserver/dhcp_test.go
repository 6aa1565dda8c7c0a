package bootserver

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"pgregory.net/rapid"

	"nightgrid/internal/mac"
	"nightgrid/internal/samples"
)

const (
	discover = dhcpv4.MessageTypeDiscover
	request  = dhcpv4.MessageTypeRequest
	pcDir    = "/boot/52-54-00-00-00-01/"
)

// gist is a reply's kind, address, class, first vendor option and file.
func gist(reply *dhcpv4.DHCPv4) string {
	if reply == nil {
		return "nothing"
	}
	return strings.Join(strings.Fields(fmt.Sprintf("%v %v %s %.3x %s", reply.MessageType(), reply.YourIPAddr, reply.ClassIdentifier(),
		reply.Options.Get(dhcpv4.OptionVendorSpecificInformation), reply.BootFileName)), " ")
}

func TestEachFirmwareGetsWhatItNeeds(t *testing.T) {
	ipxe := func(features ...byte) []dhcpv4.Modifier {
		return []dhcpv4.Modifier{firmware(pxeClass, 0), dhcpv4.WithGeneric(ipxeOptions, features)}
	}
	one := func(class string, arch iana.Arch) []dhcpv4.Modifier { return []dhcpv4.Modifier{firmware(class, arch)} }
	for name, c := range map[string]struct {
		machine    mac.Address
		options    []dhcpv4.Modifier
		own, proxy string
	}{
		"BIOS":              {pc, one(pxeClass, 0), pcDir + "undionly.kpxe", "PXEClient 060108 " + pcDir + "undionly.kpxe"},
		"iPXE without HTTP": {pc, ipxe(24, 1, 1), pcDir + "undionly.kpxe", "PXEClient 060108 " + pcDir + "undionly.kpxe"},
		"iPXE":              {pc, ipxe(19, 1, 1, 24, 1, 1), "http://10.0.0.1:7170" + pcDir + "boot.ipxe", "PXEClient 060108 http://10.0.0.1:7170" + pcDir + "boot.ipxe"},
		"UEFI 9":            {pc, one(pxeClass, 9), pcDir + "shimx64.efi", "PXEClient " + pcDir + "shimx64.efi"},
		"no option 93":      {pc, []dhcpv4.Modifier{dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00007:UNDI"))}, pcDir + "shimx64.efi", "PXEClient " + pcDir + "shimx64.efi"},
		"arm64 HTTP":        {pc, one(httpClass, 19), "HTTPClient http://10.0.0.1:7170" + pcDir + "shimaa64.efi", "HTTPClient http://10.0.0.1:7170" + pcDir + "shimaa64.efi"},
		"Pi":                {pi, one(pxeClass, 0), "PXEClient 060103", "PXEClient 060103"},
		"Pi with UEFI":      {pi, one(pxeClass, 11), "/boot/b8-27-eb-00-00-01/shimaa64.efi", "PXEClient /boot/b8-27-eb-00-00-01/shimaa64.efi"},
		"UEFI ia32":         {pc, one(pxeClass, 6), "", ""},
		"promise 3":         {stranger, one(pxeClass, 7), "", ""},
		"no firmware":       {pc, nil, "", ""},
	} {
		asked := message(discover, c.machine, append(c.options, dhcpv4.WithGeneric(dhcpv4.OptionClientMachineIdentifier, make([]byte, 17)))...)
		own, _ := newSegment(t, network("10.0.0.100-200", "10.0.0.0/24"))
		reply := own.answer(asked, monday)
		if want := strings.TrimSpace("OFFER 10.0.0.100 " + c.own); gist(reply) != want || !reply.Options.Has(dhcpv4.OptionClientMachineIdentifier) {
			t.Errorf("%s gets %s, want %s with its id", name, gist(reply), want)
		}
		proxy, _ := newSegment(t, network("", "10.0.0.0/24"))
		offer, ack := "nothing", "nothing"
		if c.proxy != "" {
			offer, ack = "OFFER 0.0.0.0 "+c.proxy, "ACK 0.0.0.0 "+c.proxy
		}
		if got := gist(proxy.answer(asked, monday)); got != offer {
			t.Errorf("%s gets %s by proxy, want %s", name, got, offer)
		}
		asked.UpdateOption(dhcpv4.OptMessageType(request))
		if confirmed, _ := proxy.confirm(asked, nil); gist(confirmed) != ack || proxy.answer(asked, monday) != nil {
			t.Errorf("%s gets %s on port 4011, want %s there and nothing on 67", name, gist(confirmed), ack)
		}
	}
}

func TestTheLifeOfALease(t *testing.T) {
	s, _ := newSegment(t, network("10.0.0.65-68", "10.0.0.0/24"))
	machine := func(n byte) mac.Address { return mac.Address{2, 0, 0, 0, 0, n} }
	from := func(address string) dhcpv4.Modifier { return dhcpv4.WithClientIP(net.ParseIP(address)) }
	for _, step := range []struct {
		why     string
		minute  time.Duration
		message *dhcpv4.DHCPv4
		want    string
	}{
		{"a first offer", 0, message(discover, machine(1)), "OFFER 10.0.0.65"},
		{"an address in use, and an offer that is held", 0, message(discover, machine(2)), "OFFER 10.0.0.67"},
		{"a request", 0, message(request, machine(1), wanting("10.0.0.65")), "ACK 10.0.0.65"},
		{"another's address", 0, message(request, machine(2), wanting("10.0.0.65")), "NAK 0.0.0.0"},
		{"another server's offer", 0, message(request, machine(2), wanting("10.0.0.9"), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.IPv4(10, 0, 0, 2)))), "nothing"},
		{"a decline", 0, message(dhcpv4.MessageTypeDecline, machine(2), wanting("10.0.0.67")), "nothing"},
		{"after it", 0, message(discover, machine(2)), "OFFER 10.0.0.68"},
		{"a full pool", 0, message(discover, machine(3)), "nothing"},
		{"an inform", 0, message(dhcpv4.MessageTypeInform, machine(3), from("10.0.0.9")), "ACK 0.0.0.0"},
		{"a release by the wrong machine", 0, message(dhcpv4.MessageTypeRelease, machine(3), from("10.0.0.68")), "nothing"},
		{"after it", 0, message(discover, machine(3)), "nothing"},
		{"a release", 0, message(dhcpv4.MessageTypeRelease, machine(2), from("10.0.0.68")), "nothing"},
		{"after it", 0, message(discover, machine(3)), "OFFER 10.0.0.68"},
		{"a renewal", 50, message(request, machine(1), from("10.0.0.65")), "ACK 10.0.0.65"},
		{"a declined address, later", 70, message(discover, machine(4)), "OFFER 10.0.0.67"},
		{"an expired lease", 70, message(discover, machine(5)), "OFFER 10.0.0.68"},
		{"its last holder", 70, message(request, machine(3), from("10.0.0.68")), "NAK 0.0.0.0"},
	} {
		if got := gist(s.answer(step.message, monday.Add(step.minute*time.Minute))); got != step.want {
			t.Fatalf("%s: got %s, want %s", step.why, got, step.want)
		}
	}
	if s.Leases.Fix(map[mac.Address]netip.Addr{pi: netip.MustParseAddr("10.0.0.65")}, time.Hour, monday) == nil {
		t.Error("a leased address could be fixed to another machine")
	}
	err := s.Leases.Fix(map[mac.Address]netip.Addr{pi: netip.MustParseAddr("10.0.0.7")}, time.Hour, monday)
	if got := gist(s.answer(message(discover, pi), monday)); err != nil || got != "OFFER 10.0.0.7" {
		t.Errorf("a fixed address outside the range: got %s, %v", got, err)
	}
}

func TestNoAddressIsTwoMachinesAtOnce(t *testing.T) {
	s, _ := newSegment(t, network("10.0.0.1-6", "10.0.0.0/24"))
	rapid.Check(t, func(t *rapid.T) {
		policy := &site{}
		s.Leases = NewLeases(policy, nil, monday)
		now, holders, until := monday, map[netip.Addr]mac.Address{}, map[netip.Addr]time.Time{}
		t.Repeat(map[string]func(*rapid.T){"ask": func(t *rapid.T) {
			now = now.Add(time.Duration(rapid.IntRange(0, 40).Draw(t, "minutes")) * time.Minute)
			machine := mac.Address{2, 0, 0, 0, 0, rapid.ByteMax(9).Draw(t, "machine")}
			if reply := s.answer(message(discover, machine), now); reply != nil {
				address := addressOf(reply.YourIPAddr)
				if stored, _ := policy.stored.Load(address); stored != machine || address == head || holders[address] != machine && now.Before(until[address]) {
					t.Fatalf("%v got %v, which is stored for %v and leased to %v", machine, address, stored, holders[address])
				}
				holders[address], until[address] = machine, now.Add(time.Hour)
			}
		}})
	})
}

func TestARelayGetsItsOptionBackLast(t *testing.T) {
	s, _ := newSegment(t, network("10.0.0.100-200", "10.0.0.0/24"), network("10.1.0.100-200", "10.1.0.0/24"))
	circuit := []byte{82, 4, 1, 2, 7, 7}
	through := func(relay string) (*dhcpv4.DHCPv4, *net.UDPAddr) {
		asked := message(discover, pc, firmware(pxeClass, 7), dhcpv4.WithGatewayIP(net.ParseIP(relay)), dhcpv4.WithGeneric(dhcpv4.OptionRelayAgentInformation, circuit[2:]),
			dhcpv4.WithGeneric(dhcpv4.OptionClientMachineIdentifier, make([]byte, 17)))
		return s.respond(parse(append(asked.ToBytes(), 0xff, 0xff, 0xff)), &net.UDPAddr{Port: 67})
	}
	reply, to := through("10.1.0.1")
	if gist(reply) != "OFFER 10.1.0.100 "+pcDir+"shimx64.efi" || to.String() != "10.1.0.1:67" || fmt.Sprint(reply.Router()) != "[10.1.0.1]" ||
		!bytes.HasSuffix(bytes.TrimRight(reply.ToBytes(), "\x00"), append(circuit, 0xff)) {
		t.Errorf("%v gets %s", to, reply.Summary())
	}
	if reply, _ := through("10.2.0.1"); reply != nil {
		t.Errorf("promise 3: a subnet with no range gets %s", gist(reply))
	}
	if reply, _ := s.respond(message(discover, pc), &net.UDPAddr{Port: 40000}); reply != nil {
		t.Errorf("a program without privileges gets %s", gist(reply))
	}
}

// captured yields the UDP packets of real clients, which are not in the repository.
func captured(t *testing.T, name string) (packets []*layers.UDP) {
	t.Helper()
	content, _ := os.ReadFile(samples.Path(t, "firmware/"+name+".pcapng"))
	reader, err := pcapgo.NewNgReader(bytes.NewReader(content), pcapgo.DefaultNgReaderOptions)
	if err != nil {
		t.Fatal(err)
	}
	for packet := range gopacket.NewPacketSource(reader, reader.LinkType()).Packets() {
		if udp, ok := packet.TransportLayer().(*layers.UDP); ok {
			packets = append(packets, udp)
		}
	}
	return packets
}

func TestRealClients(t *testing.T) {
	for name, c := range map[string]struct{ file, kinds string }{
		"intel_bios_dhcp": {"undionly.kpxe", "OFFER nothing ACK "}, "intel_efi_dhcp": {"shimx64.efi", "OFFER nothing ACK "}, "ipxe_dhcp": {"boot.ipxe", "OFFER nothing "},
	} {
		proxy, _ := newSegment(t, network("", "10.0.0.0/24"))
		own, _ := newSegment(t, network("10.0.0.100-200", "10.0.0.0/24"))
		kinds := ""
		for _, udp := range captured(t, name) {
			asked, from := parse(udp.Payload), &net.UDPAddr{Port: int(udp.SrcPort)}
			if asked == nil {
				continue
			}
			reply, to := map[layers.UDPPort]responder{67: proxy.respond, proxyPort: proxy.confirm}[udp.DstPort](asked, from)
			if kinds += strings.Fields(gist(reply))[0] + " "; reply == nil {
				continue
			}
			replies := []*dhcpv4.DHCPv4{reply}
			if asked.MessageType() == discover {
				replies = append(replies, own.answer(asked, monday))
			}
			for _, r := range replies {
				id := dhcpv4.OptionClientMachineIdentifier
				if !strings.HasSuffix(r.BootFileName, c.file) || addressOf(r.ServerIPAddr) != head || to.Port != from.Port ||
					r.TransactionID != asked.TransactionID || !bytes.Equal(r.Options.Get(id), asked.Options.Get(id)) {
					t.Errorf("%s gets %s at %v, want %s", name, r.Summary(), to, c.file)
				}
			}
		}
		if kinds != c.kinds {
			t.Errorf("%s gets %q, want %q", name, kinds, c.kinds)
		}
	}
}

func FuzzDHCP(f *testing.F) {
	for _, kind := range []dhcpv4.MessageType{discover, request, dhcpv4.MessageTypeDecline, dhcpv4.MessageTypeInform} {
		f.Add(message(kind, pi, firmware(pxeClass, 0), wanting("10.0.0.100"), dhcpv4.WithGeneric(ipxeOptions, []byte{19, 1, 1})).ToBytes())
	}
	own, _ := newSegment(f, network("10.0.0.100-200", "10.0.0.0/24"), network("10.1.0.100-200", "10.1.0.0/24"))
	proxy, _ := newSegment(f, network("", "10.0.0.0/24"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		asked := parse(packet)
		for i, respond := range []responder{own.respond, proxy.respond, proxy.confirm} {
			if asked == nil {
				return
			}
			if reply, _ := respond(asked, &net.UDPAddr{Port: 68}); reply != nil {
				if _, err := dhcpv4.FromBytes(reply.ToBytes()); err != nil || i > 0 && isSet(reply.YourIPAddr) {
					t.Errorf("responder %d answers %s, %v", i, gist(reply), err)
				}
			}
		}
	})
}
