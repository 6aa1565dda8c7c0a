package qemutests

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

func untilLogged(r labtest.Room, pc *lab.PC, text string, times int) {
	r.T.Helper()
	r.Until(pc.Name+"'s log to say "+text, func() bool { return strings.Count(r.NodeLog(pc), text) >= times })
}

func untilShown(r labtest.Room, pc *lab.PC, text string, times int) {
	r.T.Helper()
	r.Until(pc.Name+"'s console to say "+text, func() bool { return strings.Count(pc.Console(), text) >= times })
}

func TestEarlyPCWithAWrongClockAndABlockedPort(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	pc := r.Boot(lab.Model{Firmware: lab.UEFI, Extra: []string{"-rtc", "base=2009-01-01T00:00:00"}})
	untilShown(r, pc, "Start PXE over IPv4", 1)
	r.Serve("[boot]\nkernel_arguments = 'console=ttyS0,115200 loglevel=6'\n", lab.OwnNetwork("--enrol", "1h")...)
	// The link flaps when Linux takes the card over from the firmware.
	untilShown(r, pc, "Linux version", 1)
	r.Must(pc.Unplug())
	<-time.After(30 * time.Second)
	r.Must(pc.Plug())
	runsAJob(r, pc)
	labtest.Equal(r, "the node's year", r.Root().Run("run", "date", "-u", "+%Y"), time.Now().UTC().Format("2006\n"))
	r.Contains(r.Root().Run("doctor"), "spanning tree", "PortFast")
}

func TestATenthOfThePacketsLost(t *testing.T) {
	long(t)
	t.Parallel()
	r := newRoom(t)
	r.Serve(lab.Serial+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	pcs := []*lab.PC{r.Boot(lab.Model{Firmware: lab.UEFI, Loss: 0.1}), r.Boot(lab.Model{Firmware: lab.BIOS, Loss: 0.1})}
	for _, pc := range pcs {
		runsAJob(r, pc)
		t.Log(r.NodeLog(pc))
	}
}

func TestAChangedCardGetsAllDriversAgain(t *testing.T) {
	long(t)
	t.Parallel()
	r := newRoom(t)
	r.Serve(lab.Serial+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	pc := r.Boot(lab.Model{Firmware: lab.BIOS, Card: "virtio-net-pci"})
	r.Node(pc, api.Ready)
	pc.CutPower()
	pc.Card = "e1000"
	r.Must(pc.PowerOn())
	untilShown(r, pc, "no driver found the network card", 1)
	r.Contains(strings.Join(runsAJob(r, pc).Drivers, " "), "e1000")
}

func TestNothingWaitsForEverAndThreeFailuresAreEnough(t *testing.T) {
	long(t)
	t.Parallel()
	r := newRoom(t)
	root := r.Root()
	r.Serve(lab.Serial+"give_up_after = '5s'\n"+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	root.Shell(`nft 'table ip wall { chain in { type filter hook input priority 0; iif classroom tcp dport 7170 reject with tcp reset; }; }'`)
	pc := r.Boot(lab.Model{Firmware: lab.UEFI})
	untilLogged(r, pc, "3 boots in a row have failed", 1)
	labtest.Equal(r, "how often it got GRUB", strings.Count(r.NodeLog(pc), "grubx64.efi"), 3)
	doctor := root.Try("doctor")
	labtest.Equal(r, "doctor's status", doctor.Status, 1)
	r.Contains(doctor.Stdout, "a firewall blocks TCP 7170", "nightgrid node resume pc-000001")

	root.Shell("nft delete table ip wall")
	root.Run("node", "resume", "pc-000001")
	pc.CutPower()
	r.Must(pc.PowerOn())
	r.Node(pc, api.Ready)
	starts := strings.Count(pc.Console(), "Start PXE")
	r.KillHead()
	untilShown(r, pc, "no head answers", 1)
	untilShown(r, pc, "Start PXE", starts+1)
}

func TestAPCThatIsResetOrStallsInItsDownload(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	r.Serve(lab.Serial+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	pc := r.Boot(lab.Model{Firmware: lab.UEFI})
	// Just after the kernel, a connection with under 10 MB done is the initramfs's.
	begun := regexp.MustCompile(`bytes_acked:\d{1,7} `)
	downloading := func(boots int) {
		untilLogged(r, pc, "kernel vmlinuz", boots)
		r.Until("the initramfs to be under way", func() bool {
			return begun.MatchString(r.Root().Shell("ss -Htin state established sport = 7170")) || strings.Count(r.NodeLog(pc), "initramfs initramfs") >= boots
		})
	}
	downloading(1)
	pc.CutPower()
	r.Must(pc.PowerOn())
	downloading(2)
	_, stopped := pc.Monitor("stop")
	<-time.After(30 * time.Second)
	_, continued := pc.Monitor("cont")
	r.Must(stopped, continued)
	runsAJob(r, pc)
	labtest.Equal(r, "the loads that failed", strings.Count(pc.Console(), "could not load"), 0)
	t.Log(r.NodeLog(pc))
}
