package qemutests

import (
	"os"
	"strings"
	"testing"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

// inTurn boots one PC after another, since more at once would only be slower.
func inTurn(t *testing.T, r labtest.Room, ours bool, models ...lab.Model) {
	t.Helper()
	for _, model := range models {
		t.Run(string(model.Firmware)+" "+model.Card, func(t *testing.T) {
			r := r.In(t)
			pc := r.Boot(model)
			defer pc.CutPower()
			node := runsAJob(r, pc)
			labtest.Equal(r, "lockdown", node.Lockdown, model.Firmware == lab.SecureBoot)
			labtest.Equal(r, "whether it booted by HTTP", node.Firmware == "UEFI HTTP", model.Firmware == lab.HTTPBoot)
			labtest.Equal(r, "whether its address is from our range", len(node.Address) == len("10.77.0.100"), ours)
		})
	}
}

// TestClassroom has BIOS with e1000 and UEFI with virtio.
func TestOwnNetwork(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	r.Serve(lab.Serial, lab.OwnNetwork("--enrol", "1h")...)
	inTurn(t, r, true, lab.Model{Firmware: lab.SecureBoot}, lab.Model{Firmware: lab.HTTPBoot}, lab.Model{Firmware: lab.BIOS, Card: "rtl8139"})
}

func TestProxyBesideDnsmasq(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	r.Campus("")
	r.Serve(lab.Serial, "--interface", lab.Switch, "--enrol", "1h")
	inTurn(t, r, false, lab.Model{Firmware: lab.BIOS, Card: "e1000e"}, lab.Model{Firmware: lab.UEFI}, lab.Model{Firmware: lab.SecureBoot})
	labtest.Equal(r, "the leases that the campus gave", strings.Count(r.Log("campus"), "DHCPACK") >= 6, true)
}

func TestRelay(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	r.Router()
	r.Serve(lab.Serial+lab.Alone+"subnet = '10.88.0.0/24'\ndhcp_range = '10.88.0.100-200'\n", "--enrol", "1h")
	pc := r.Boot(lab.Model{Firmware: lab.UEFI, Switch: labtest.FarSwitch})
	r.Contains(runsAJob(r, pc).Address, "10.88.0.1")

	// At once again, while GRUB's last connections could still be remembered.
	pc.CutPower()
	r.Must(pc.PowerOn())
	r.Node(pc, api.Booting)
	runsAJob(r, pc)
	labtest.Equal(r, "the boots that it took", strings.Count(r.NodeLog(pc), "asks to boot"), 2)
}

func TestMixedRoom(t *testing.T) {
	t.Parallel()
	r := withARM(t)
	alice := r.AddUser("alice")
	r.Serve("[boot]\nkernel_arguments = 'console=ttyAMA0'\n"+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	r.Node(r.Boot(lab.Model{Firmware: lab.ARM64}), api.Ready)
	labtest.Equal(r, "a job with only arm64 nodes", alice.Run("run", "sh", "-c", "uname -m; whoami > mine"), "aarch64\n")
	labtest.Equal(r, "its file", alice.Read("mine"), "alice\n")
	r.Contains(alice.Try("run", "--image", "host", "true").Stderr, "no node can run the image host")

	r.Agent("x86", "--cpus", "1")
	labtest.Equal(r, "jobs that name no image", alice.Shell(r.Program+" run --array 1-4 uname -m | uniq"), "x86_64\n")
	labtest.Equal(r, "a job that names debian", alice.Run("run", "--image", "debian", "python3", "-c", "import platform; print(platform.machine())"), "aarch64\n")
}

func TestPromise3AnUnknownPCBootsAsBefore(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	r.Must(os.Mkdir(r.Path("tftp"), 0o755))
	r.Append(r.Path("tftp/campus.ipxe"), "#!ipxe\nchain campus-system\n")
	r.Append(r.Path("tftp/campus-system"), "#!ipxe\nshell\n")
	r.Campus("--enable-tftp --tftp-root=" + r.Path("tftp") + " --dhcp-boot=campus.ipxe")
	r.Serve("", "--interface", lab.Switch)
	pc := r.Boot(lab.Model{Firmware: lab.BIOS})
	r.Until("the PC to boot from the campus", func() bool { return strings.Contains(r.Log("campus"), "campus-system to") })
	r.Node(pc, api.Seen)
	labtest.Equal(r, "whether we made an offer", strings.Contains(r.NodeLog(pc), "offer"), false)
	r.Contains(r.Root().Run("doctor"), `10.77.0.2 offers a boot file of its own ("campus.ipxe")`, "options 66 and 67", "DHCP helper")
}
