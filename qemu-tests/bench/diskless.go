package main

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"nightgrid/images"
	"nightgrid/initramfs"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/link"
	"nightgrid/internal/loginscreen"
	"nightgrid/internal/quantity"
	"nightgrid/nodeagent/system"
)

// laterPCs boot one after another, beside the first. What they cost stands for the rest of the room.
const laterPCs = 2

type desktopFigures struct{ seconds, megabytes, usedMiB []float64 }

// measure switches on one PC after another, and leaves each at its login screen.
func (f *desktopFigures) measure(b bench, room *lab.Classroom, pcs []*lab.PC, available func(*lab.PC) quantity.Bytes) {
	for _, pc := range pcs {
		before, started := get(room.Sent(lab.Switch)), time.Now()
		must(pc.PowerOn(), room.Await(b.ctx, "a login screen", func() bool { <-time.After(time.Second); return pc.ShowsLogin() }))
		f.seconds = append(f.seconds, time.Since(started).Seconds())
		f.megabytes = append(f.megabytes, float64(get(room.Sent(lab.Switch))-before)/1e6)
		<-time.After(25 * time.Second) // so that it is idle when the next starts
	}
	for _, pc := range pcs {
		f.usedMiB = append(f.usedMiB, float64(pcMemory-available(pc))/float64(quantity.MiB))
	}
}

func (f *desktopFigures) forRoom() float64 {
	return f.megabytes[0] + (roomSize-1)*median(f.megabytes[1:])
}

func desktopPCs(room *lab.Classroom) (pcs []*lab.PC) {
	for range 1 + laterPCs {
		pcs = append(pcs, get(room.AddPC(lab.Model{Firmware: lab.UEFI, Memory: pcMemory, Extra: []string{"-device", "VGA"}})))
	}
	return pcs
}

func (b bench) diskless() {
	lab.Accelerated() // its trial boot must not be timed
	ours, offCPU := b.ourDesktops()
	theirs := b.nfsDesktops()
	heading("A diskless desktop", "NFS root")
	ratio("Power-on to login screen, first PC", "s", ours.seconds[0], theirs.seconds[0], "1 x")
	ratio("Power-on to login screen, later PCs", "s", median(ours.seconds[1:]), median(theirs.seconds[1:]), "1 x")
	ratio("The head sends, first PC", "MB", ours.megabytes[0], theirs.megabytes[0], "")
	ratio("The head sends, each later PC", "MB", median(ours.megabytes[1:]), median(theirs.megabytes[1:]), "")
	ratio("The head sends to 40, worked out from those", "MB", ours.forRoom(), theirs.forRoom(), "0.1 x")
	ratio("RAM in use at the login screen", "MiB", median(ours.usedMiB), median(theirs.usedMiB), "")
	heading("A key at the login screen", "Target")
	ratio("Until its job has stopped, median", "ms", median(offCPU), 100, "1 x")
	ratio("Until its job has stopped, worst", "ms", slices.Max(offCPU), 100, "1 x")
}

func (b bench) ourDesktops() (f desktopFigures, offCPU []float64) {
	room, done := b.room()
	defer done()
	must(room.WithDesktop(b.ctx, images.AMD64, os.Stderr))
	must(room.StartHead(b.ctx, lab.Serial+"[desktop]\nquiet_after = '10s'\n[[room]]\nname = 'lab'\nalways_free = true\ndesktop = 'school'\nharvest = true\n"+lab.Alone, lab.OwnNetwork("--enrol", "1h")...))
	pcs := desktopPCs(room)
	for _, pc := range pcs { // a known machine gets only the drivers that it needs
		must(pc.PowerOn())
		get(room.AwaitNode(b.ctx, pc.MAC.String(), api.Ready))
		pc.CutPower()
	}
	<-time.After(link.Heartbeat * 3)
	nightgrid(room, "room", "set", "lab", "desktop")
	f.measure(b, room, pcs, func(pc *lab.PC) quantity.Bytes {
		for _, other := range pcs {
			nightgrid(room, "node", map[bool]string{true: "resume", false: "drain"}[other == pc], other.MAC.String())
		}
		return system.Available(nightgrid(room, "run", "cat", "/proc/meminfo", "/proc/zoneinfo"))
	})
	return f, keyToStop(room, pcs[len(pcs)-1])
}

// keyToStop has a job that keeps the CPU busy send a stream of packets, and times the last one after each key.
func keyToStop(room *lab.Classroom, pc *lab.PC) (milliseconds []float64) {
	var signs net.PacketConn
	must(room.Do(func() (err error) {
		signs, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(lab.HeadAddress), Port: 99})
		return err
	}))
	defer signs.Close()
	nightgrid(room, "submit", "--no-sleep", "bash", "-c", "while :; do echo; done > /dev/udp/"+lab.HeadAddress+"/99")
	hear := func(within time.Duration) error {
		must(signs.SetReadDeadline(time.Now().Add(within)))
		_, _, err := signs.ReadFrom(make([]byte, 1))
		return err
	}
	for range 5 {
		must(hear(time.Minute))
		for started := time.Now(); time.Since(started) < 2*time.Second; {
			must(hear(time.Minute))
		}
		pressed, last := time.Now(), time.Now()
		for get(pc.Monitor("sendkey shift")); hear(3*time.Second) == nil; {
			last = time.Now()
		}
		milliseconds = append(milliseconds, 1000*last.Sub(pressed).Seconds())
	}
	return milliseconds
}

// nfsRoot has Debian's own initramfs mount the root by NFS 4 and lay RAM over it, as LTSP does.
const nfsRoot = `mountroot() {
	configure_networking
	modprobe nfs nfs4_unique_id="$(cat /proc/sys/kernel/random/uuid)" # or the server takes all PCs for one
	modprobe nfsv4
	mkdir /image /ram
	mount -t nfs4 -o ro,vers=4.1,nocto,actimeo=3600,addr=` + lab.HeadAddress + ` ` + lab.NFSSource + ` /image
	mount -t tmpfs tmpfs /ram
	mkdir /ram/changes /ram/work
	modprobe -d /image overlay
	mount -t overlay -o lowerdir=/image,upperdir=/ram/changes,workdir=/ram/work overlay "$rootmnt"
}
`

// reportLater prints the free memory once the login screen has settled.
const reportLater = "[Service]\nExecStart=sh -c 'sleep 45; " + reportReady + "'\n"

// installedDesktop is the same packages and a kernel, with the same needless services turned off.
func (b bench) installedDesktop() string {
	root := filepath.Join(string(images.DefaultCache()), "school-on-nfs")
	if _, err := os.Stat(root); err == nil {
		return root
	}
	partial := root + ".partial"
	must(os.RemoveAll(partial), os.Mkdir(partial, 0o755))
	must(images.Desktop(b.ctx, images.AMD64, []string{"linux-image-amd64", "zstd"}, os.Stderr, func(archive io.Reader) error {
		return (&exec.Cmd{Path: get(exec.LookPath("tar")), Args: []string{"tar", "-x", "--numeric-owner", "-C", partial}, Stdin: archive}).Run()
	}))
	ours := loginscreen.Furnish(link.Desktop{})
	for name, target := range ours.Links {
		if strings.HasPrefix(name, "/etc/systemd/") {
			must(os.RemoveAll(partial+name), os.Symlink(target, partial+name))
		}
	}
	for name, content := range ours.Files {
		if strings.HasPrefix(name, "/etc/systemd/") {
			must(os.MkdirAll(filepath.Dir(partial+name), 0o755), os.WriteFile(partial+name, []byte(content), 0o644))
		}
	}
	must(os.WriteFile(partial+"/etc/systemd/system/report.service", []byte(reportLater), 0o644),
		os.Symlink("../report.service", partial+"/etc/systemd/system/multi-user.target.wants/report.service"),
		os.Rename(partial, root))
	return root
}

func (b bench) nfsDesktops() (f desktopFigures) {
	root := b.installedDesktop()
	room, done := b.room()
	defer done()
	image := get(os.ReadFile(get(filepath.Glob(filepath.Join(root, "boot/initrd.img-*")))[0]))
	script := get(initramfs.Archive(initramfs.File("/scripts/overlaid", []byte(nfsRoot), 0o644)))
	must(os.WriteFile(room.Path("initramfs"), append(script, image...), 0o600))
	defer get(room.ServeRootByNFS(b.ctx, root)).Kill()
	room.Head = get(room.StartLogged(part("plain-boot", room.Path("initramfs"), "console=ttyS0,115200 boot=overlaid root=/dev/nfs rw ip=dhcp"), room.Path("head.log")))
	f.measure(b, room, desktopPCs(room), func(pc *lab.PC) quantity.Bytes {
		must(room.Await(b.ctx, "its report", func() bool { return regexp.MustCompile(`MemAvailable: +\d+ kB`).MatchString(pc.Console()) }))
		return system.Available(pc.Console())
	})
	return f
}
