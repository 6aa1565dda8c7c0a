package qemutests

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"

	"nightgrid/images"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

func leaseFor(r labtest.Room, host *lab.Host, device string) (ack *dhcpv4.DHCPv4) {
	r.T.Helper()
	r.Must(host.Do(func() error {
		client, err := nclient4.New(device, nclient4.WithTimeout(500*time.Millisecond), nclient4.WithRetry(5))
		if err != nil {
			return err
		}
		defer client.Close()
		lease, err := client.Request(r.Context())
		if err == nil {
			ack = lease.ACK
		}
		return err
	}))
	return ack
}

func TestPromise3NoSecondDHCPServerByMistake(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	r.Campus("")
	r.Contains(r.Root().Try(append([]string{"serve"}, lab.OwnNetwork()...)...).Stderr, "the DHCP server at 10.77.0.2 already hands out addresses", "beside_other_dhcp")
}

func TestInventoryAndAddresses(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	root := r.Root()
	r.Serve(lab.Alone, lab.OwnNetwork()...)
	root.Write("machines.csv", "\ufeffOur PCs;;\r\nName;MAC address;Room;Fixed IP\r\nPC 1;52-54-00-00-00-01;Lab 1;10.77.0.11\r\nPC 2;525400000002;Lab 2;\r\n")
	root.Write("clash.csv", "name,mac\npc-3,52:54:00:00:00:03\npc-1,52:54:00:00:00:04\n")
	root.Run("node", "import", "machines.csv")
	root.Run("node", "import", "machines.csv")
	r.Contains(root.Try("node", "import", "clash.csv").Stderr, "line 3: another node has the name pc-1")
	r.Contains(root.Try("node", "approve", "pc-2", "--address", "10.77.0.11").Stderr, "is the address of 52:54:00:00:00:01")
	r.Contains(root.Try("node", "approve", "pc-2", "--address", "10.99.0.11").Stderr, "not the head's to give")
	r.Machine("", "10.77.0.100/24")
	fixed, other := r.Machine("52:54:00:00:00:01", ""), r.Machine("52:54:00:00:00:02", "")
	for range 2 {
		labtest.Equal(r, "the fixed address", leaseFor(r, fixed, lab.Switch).YourIPAddr.String(), "10.77.0.11")
		labtest.Equal(r, "the address after one in use", leaseFor(r, other, lab.Switch).YourIPAddr.String(), "10.77.0.101")
		r.KillHead()
		r.Serve(lab.Alone, lab.OwnNetwork()...)
	}
	labtest.Equal(r, "the machines", root.Shell(r.Program+" nodes | awk 'NR > 1 {print $1, $3}'"), "pc-1 lab-1\npc-2 lab-2\n")
}

func TestASecondBareInterfaceWithNAT(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	inside, err := r.AddHost()
	r.Must(err, r.AddSwitch("bare"), r.Connect(inside, "bare", nil, netip.Prefix{}))
	outside := r.Machine("", "10.77.0.2/24")
	const state = "ip -4 -br address show bare; cat /proc/sys/net/ipv4/ip_forward; nft list ruleset"
	before := r.Root().Shell(state)
	r.Serve("[[network]]\ninterface = 'bare'\ndhcp_range = '10.99.0.100-200'\nnat = true\n", "--interface", lab.Switch)

	ack := leaseFor(r, inside, "bare")
	labtest.Equal(r, "its router", ack.Router()[0].String(), "10.99.0.1")
	var server *net.UDPConn
	r.Must(inside.AddAddress("bare", netip.MustParsePrefix(ack.YourIPAddr.String()+"/24")),
		outside.Do(func() (err error) { server, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 7}); return err }),
		inside.Do(func() error {
			err := netlink.RouteAdd(&netlink.Route{Gw: ack.Router()[0]})
			conn, dialErr := net.DialUDP("udp4", nil, &net.UDPAddr{IP: net.IPv4(10, 77, 0, 2), Port: 7})
			if dialErr == nil {
				defer conn.Close()
				_, dialErr = conn.Write([]byte("hello"))
			}
			return errors.Join(err, dialErr)
		}))
	defer server.Close()
	r.Must(server.SetDeadline(time.Now().Add(time.Minute)))
	_, from, err := server.ReadFromUDP(make([]byte, 10))
	r.Must(err, r.Head.Stop())
	labtest.Equal(r, "whom the outside sees", from.IP.String(), lab.HeadAddress)
	labtest.Equal(r, "the head's machine afterwards", r.Root().Shell(state), before)
}

func TestAHeadWithoutInternetBootsAnImportedKit(t *testing.T) {
	t.Parallel()
	r := withARM(t)
	root := r.Root()
	// A site's own kernel, here Debian's under another name and with few modules.
	source := kitFor(t, images.AMD64)
	root.Shell(fmt.Sprintf(`mkdir -p deb/DEBIAN deb/boot deb/lib/modules/own/kernel/drivers/net/ethernet
		printf 'Package: own\nVersion: 1\nArchitecture: amd64\nMaintainer: site\nDescription: own\n' > deb/DEBIAN/control
		cp %s deb/boot/vmlinuz-own; cp %s deb/lib/modules/own/kernel/drivers/net/ethernet
		dpkg-deb -Znone -b deb lacking.deb
		printf 'CONFIG_%%s=y\n' FUSE_FS RD_ZSTD DEVTMPFS TMPFS MEMCG CGROUP_PIDS CFS_BANDWIDTH PID_NS PACKET > deb/boot/config-own
		dpkg-deb -Znone -b deb own.deb`, source.Path(images.Kernel), source.ModulePath(source.Drivers.Subset("e1000")[0])))
	online := images.Cache(t.TempDir())
	_, err := online.Fetch(t.Context(), images.Source{Arch: images.AMD64, Kernel: filepath.Join(root.Home, "lacking.deb")}, io.Discard)
	r.Contains(fmt.Sprint(err), "lacks CONFIG_FUSE_FS")
	_, err = online.Fetch(t.Context(), images.Source{Arch: images.AMD64, Kernel: filepath.Join(root.Home, "own.deb")}, io.Discard)
	r.Must(err)
	_, err = online.EnsureDebian(t.Context(), images.AMD64, io.Discard)
	r.Must(err)
	root.Shell(fmt.Sprintf("NIGHTGRID_CACHE=%s %s kit export own.kit --arch amd64; NIGHTGRID_CACHE=%s %[2]s kit sd card.img", online, r.Program, images.DefaultCache()))
	root.Shell("mcopy -i card.img@@1M ::bootcode.bin - | cmp - " + kitFor(t, images.ARM64).Path("bootcode.bin"))
	r.Contains(root.Shell("minfo -i card.img@@1M"), "FAT16")

	r.Must(os.Mkdir(r.Path("cache"), 0o700), r.Cover(string(images.DefaultCache()), r.Path("cache")))
	r.Contains(root.Shell(fmt.Sprintf("NIGHTGRID_CACHE=%s %s kit import own.kit 2>&1", images.DefaultCache(), r.Program)), "get Linux own")
	r.Serve(lab.Serial+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	labtest.Equal(r, "its drivers", strings.Join(runsAJob(r, r.Boot(lab.Model{Firmware: lab.BIOS}), "--image", "debian").Drivers, " "), "e1000")
}
