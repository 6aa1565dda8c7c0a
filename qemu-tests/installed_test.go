package qemutests

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/lab"
)

var packages = flag.String("packages", "", "the directory that make dist has filled")

// A fresh Debian with no Go and no way out, so it is handed a boot kit. It runs the commands of the manual's first page.
const freshDebian = `
cp -a "$SYSTEM" root
$PROGRAMS/nightgrid kit export root/amd64.kit
mv steps root/steps
cp $PACKAGES/nightgrid_*_amd64.deb root/root/
printf '[Service]\nExecStart=/bin/bash -ex /steps\nExecStopPost=/bin/journalctl -n 30 -u nightgrid\nExecStopPost=/bin/echo the steps have ended\n' > root/etc/systemd/system/steps.service
printf 'StandardOutput=file:/dev/ttyS0\nWorkingDirectory=/root\nUser=root\n' >> root/etc/systemd/system/steps.service
ln -s ../steps.service root/etc/systemd/system/multi-user.target.wants/
ln -s /dev/null root/etc/systemd/system/serial-getty@ttyS0.service
mv root/boot/vmlinuz-* linux
mv root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root root.img 3G
rm -r root
`

const beforeTheManual = `sudo() { "$@"; }
await() { until eval "$1" > /dev/null 2>&1; do sleep 1; done; }
export DEBIAN_FRONTEND=noninteractive
`

const afterTheManual = `
id=$(nightgrid submit sh -c 'echo began >> log; until [ -e go ]; do sleep 1; done; echo ended >> log')
later=$(nightgrid submit echo later)
await 'test -e log'
before=$(systemctl show -p MainPID nightgrid)
apt-get install --reinstall ./nightgrid_*_amd64.deb
test "$before" != "$(systemctl show -p MainPID nightgrid)"
touch go
await "nightgrid wait $id $later"
echo "after the upgrade:" $(cat log; nightgrid logs $later; nightgrid job $id --json | grep -o '"attempts":[0-9]*')
apt-get -y remove nightgrid
echo "after the removal: $(systemctl is-active nightgrid) $(ls /etc/nightgrid)"
`

func TestInstalledByTheManual(t *testing.T) {
	t.Parallel()
	if *packages == "" {
		t.Skip("`make dist-test` runs this")
	}
	r := newRoom(t)
	root := r.Root()
	system, missing := images.DefaultCache().Installed(t.Context(), os.Stderr)
	manual, err := os.ReadFile("../docs/install.md")
	_, unfetched := images.DefaultCache().EnsureDebian(t.Context(), images.Native, os.Stderr)
	r.Must(missing, err, unfetched)
	var steps string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(manual), 3) {
		steps += block[1]
	}
	// Only what a person would answer, or wait for, is added.
	steps = strings.NewReplacer(
		"nightgrid init\n", "nightgrid init --dhcp-range 192.168.50.100-200 --zone UTC --hours none\nnightgrid kit import /amd64.kit\n",
		"nightgrid nodes\n", "await 'nightgrid nodes'; echo switch the PC on; await 'nightgrid nodes | grep seen'\n",
		"nightgrid run hostname\n", "echo restart the PC; echo the job ran on $(nightgrid run hostname)\n",
	).Replace(steps)
	root.Write("steps", beforeTheManual+steps+afterTheManual)
	root.Shell(fmt.Sprintf("export NIGHTGRID_CACHE=%s; SYSTEM=%s PROGRAMS=%s PACKAGES=%s", images.DefaultCache(), system, programs, *packages) + freshDebian)
	pc, err := r.AddPC(lab.Model{Firmware: lab.BIOS})
	r.Must(err)
	head := r.Boot(lab.Model{Firmware: lab.BIOS, Extra: []string{
		"-kernel", root.Home + "/linux", "-initrd", root.Home + "/initrd", "-append", "root=/dev/vda rw fsck.mode=skip quiet console=ttyS0,115200",
		"-drive", "if=virtio,format=raw,file=" + root.Home + "/root.img",
	}})
	until := func(line string) {
		printed := func(line string) bool { return strings.Contains(head.Console(), "\n"+line) }
		if r.Until(line, func() bool { return printed(line) || printed("the steps have ended") }); !printed(line) {
			t.Fatalf("the steps ended before %q:\n%s", line, head.Console())
		}
	}
	until("switch the PC on")
	r.Must(pc.PowerOn())
	until("restart the PC")
	pc.CutPower()
	r.Must(pc.PowerOn())
	until("the job ran on pc-000001")
	until(`after the upgrade: began ended later "attempts":1`)
	until("after the removal: inactive nightgrid.toml")
}
