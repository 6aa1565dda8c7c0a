package qemutests

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/pin/tftp/v3"
	"github.com/vishvananda/netlink"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/mac"
)

// rom follows the exchange that Raspberry Pi documents for its boot ROMs.
type rom struct {
	card, id string
	first    []string // from the root
	stage    []string // beneath the serial number
	tree     string
}

func pi3(card, tree string) rom {
	return rom{card, strings.Repeat("\x44", 16), []string{"bootcode.bin"}, []string{"start.elf", "start_cd.elf", "fixup_cd.dat"}, tree}
}

// fetch returns the files by name, or nil if there is no offer for a Pi.
func (p rom) fetch(r labtest.Room) map[string][]byte {
	host := r.Machine(p.card, "")
	var address net.IP
	var server net.IP
	r.Must(host.Do(func() error {
		client, err := nclient4.New(lab.Switch, nclient4.WithTimeout(500*time.Millisecond), nclient4.WithRetry(3))
		if err != nil {
			return err
		}
		defer client.Close()
		discover, _ := dhcpv4.NewDiscovery(client.InterfaceAddr(), dhcpv4.WithTransactionID(dhcpv4.TransactionID{0x26, 0xf3, 0x03, 0x39}),
			dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00000:UNDI:002001")), dhcpv4.WithOption(dhcpv4.OptClientArch(iana.INTEL_X86PC)),
			dhcpv4.WithGeneric(dhcpv4.OptionClientMachineIdentifier, []byte("\x00"+p.id)))
		// It uses the offers as they are, with no request.
		_, _ = client.SendAndRead(r.Context(), nclient4.DefaultServers, discover, func(offer *dhcpv4.DHCPv4) bool {
			if !offer.YourIPAddr.IsUnspecified() {
				address = offer.YourIPAddr
			}
			if offer.ClassIdentifier() == "PXEClient" && bytes.Contains(offer.Options.Get(dhcpv4.OptionVendorSpecificInformation), []byte("Raspberry Pi Boot   ")) {
				server = offer.ServerIPAddr
			}
			return address != nil && server != nil
		})
		return nil
	}))
	if server == nil {
		return nil
	}
	r.Must(host.AddAddress(lab.Switch, netip.MustParsePrefix(address.String()+"/24")))
	files := map[string][]byte{}
	get := func(dir, name string) error {
		client, _ := tftp.NewClient(server.String() + ":69")
		client.SetBlockSize(1024)
		return host.Do(func() error {
			var content bytes.Buffer
			transfer, err := client.Receive(dir+name, "octet")
			if err == nil {
				_, err = transfer.WriteTo(&content)
				files[name] = content.Bytes()
			}
			return err
		})
	}
	const serial = "1a2b3c4d/"
	for _, name := range p.first {
		r.Must(get("", name))
	}
	for _, absent := range []string{"bootsig.bin", serial + "pieeprom.upd", serial + "pieeprom.sig", serial + "recovery.elf", serial + "armstub8.bin"} {
		labtest.Equal(r, "whether "+absent+" is refused", get("", absent) != nil, true)
	}
	r.Must(get(serial, "config.txt"), get(serial, "cmdline.txt"), get(serial, p.tree))
	r.Contains(string(files["config.txt"]), "arm_64bit=1\n", "kernel=vmlinuz.gz\n", "initramfs initramfs followkernel\n")
	labtest.Equal(r, "the lines of cmdline.txt", bytes.Count(files["cmdline.txt"], []byte("\n")), 1)
	for _, name := range append(p.stage, "vmlinuz.gz", "initramfs") {
		r.Must(get(serial, name))
		labtest.Equal(r, "whether "+name+" fits 65,535 small blocks", len(files[name]) < 65535*512, true)
	}
	r.Must(host.Do(func() error { return netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: lab.Switch}}) }))
	return files
}

func TestPiROMs(t *testing.T) {
	t.Parallel()
	r := withARM(t)
	r.Campus("")
	r.Serve("", "--interface", lab.Switch, "--enrol", "1h")
	pi4 := []string{"start4.elf", "start4cd.elf", "fixup4cd.dat"}
	for _, pi := range []rom{
		pi3("b8:27:eb:00:00:01", "bcm2837-rpi-3-b.dtb"), pi3("b8:27:eb:00:00:02", "bcm2710-rpi-3-b-plus.dtb"),
		{"02:00:00:00:00:04", "RPi4" + strings.Repeat("\x01", 12), nil, pi4, "bcm2711-rpi-4-b.dtb"},
		{"dc:a6:32:00:00:04", strings.Repeat("\x4d\x3c\x2b\x1a", 4), nil, pi4, "bcm2711-rpi-400.dtb"},
	} {
		labtest.Equal(r, "whether "+pi.card+" got its files", pi.fetch(r) != nil, true)
	}

	pi5 := rom{"2c:cf:67:00:00:05", "RPi5" + strings.Repeat("\x01", 12), nil, nil, "bcm2712-rpi-5-b.dtb"}
	labtest.Equal(r, "whether a Pi 5 got a kernel that cannot drive it", pi5.fetch(r) != nil, false)
	r.Contains(r.Root().Run("node", "log", pi5.card), "no driver for a Raspberry Pi 5's Ethernet", "--kernel")

	// The same kit, as if its kernel had the driver, reaches the head without a restart.
	r.Root().Shell(`sed 's/"pi_files"/"drives_pi5":true,&/' ` + images.DefaultCache().Manifest(images.ARM64) + " > " + r.Path("kit.json"))
	r.Must(r.Cover(images.DefaultCache().Manifest(images.ARM64), r.Path("kit.json")))
	pi5.card = "2c:cf:67:00:00:06"
	labtest.Equal(r, "whether a Pi 5 got a kernel that can", pi5.fetch(r) != nil, true)
}

func TestPi3BootsTheFilesThatItsROMFetches(t *testing.T) {
	t.Parallel()
	r := withARM(t)
	alice := r.AddUser("alice")
	// QEMU's model of the watchdog has no timer, and resets the board as soon as it is started.
	r.Serve("[boot]\nkernel_arguments = 'console=ttyAMA0 console=ttyAMA1 initcall_blacklist=bcm2835_wdt_driver_init'\n"+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	const card, tree = "b8:27:eb:00:00:01", "bcm2837-rpi-3-b.dtb"
	files := pi3(card, tree).fetch(r)
	for name, content := range files {
		r.Must(os.WriteFile(r.Path(name), content, 0o600))
	}
	address, _ := mac.Parse(card)
	pi := r.Boot(lab.Model{Firmware: lab.Pi3, MAC: address, Extra: []string{
		"-kernel", r.Path("vmlinuz.gz"), "-initrd", r.Path("initramfs"), "-dtb", r.Path(tree), "-append", strings.TrimSpace(string(files["cmdline.txt"])),
	}})
	node := r.Node(pi, api.Ready)
	r.Contains(node.Model, "Raspberry Pi 3")
	labtest.Equal(r, "where a job ran", alice.Run("run", "hostname"), string(node.Name)+"\n")
	labtest.Equal(r, "a memory hog", alice.Wait(alice.Submit("--mem", "20M", "tail", "/dev/zero")).State, job.OutOfMemory)
}
