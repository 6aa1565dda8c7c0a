package qemutests

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/lab/manual"
)

var (
	packages = flag.String("packages", "", "the directory that make dist has filled")
	goDirs   = flag.String("go", "", "GOROOT, GOMODCACHE and GOCACHE, one on each line")
)

// The virtual head has no way out, so it is handed a boot kit.
const makeDisk = `
$PROGRAMS/nightgrid kit export root/amd64.kit
mv steps root/steps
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

const upgrade = `
id=$(nightgrid submit sh -c 'echo began >> log; until [ -e go ]; do sleep 1; done; echo ended >> log')
later=$(nightgrid submit echo later)
await 'test -e log'
before=$(systemctl show -p MainPID nightgrid)
apt-get install --reinstall ./nightgrid_*_amd64.deb
test "$before" != "$(systemctl show -p MainPID nightgrid)"
touch go
await "nightgrid wait $id $later"
echo "after the upgrade:" $(cat log; nightgrid logs $later; nightgrid job $id --json | grep -o '"attempts":[0-9]*')
`

// asADesktop takes the three commands that are for a PC's own system.
const asADesktop = `
PATH=$PATH:/usr/lib/nightgrid
%s
echo "the desktop's service is $(systemctl is-active nightgrid-desktop)"
%s
echo "then it is $(systemctl is-active nightgrid-desktop)"
apt-get -y remove nightgrid
echo "after the removal: $(systemctl is-active nightgrid) $(ls /etc/nightgrid)"
%s
`

// cloneAndBuild enters the fresh Debian from this machine, since compiling under emulation
// takes hours. It lends that system Go, and the caches of Go in a way that cannot change them.
const cloneAndBuild = `
{ read -r goroot; read -r modules; read -r compiled; } <<< "$GO_DIRS"
mkdir -p changes root/{usr/local/go,root/go/pkg/mod,root/.cache/go-build,srv/nightgrid.git}
git -c safe.directory='*' clone -q --bare "$CHECKOUT" root/srv/nightgrid.git
mount -t tmpfs none changes
mkdir changes/{upper,work}
mount -t overlay -o "lowerdir=$compiled,upperdir=changes/upper,workdir=changes/work" none root/root/.cache/go-build
mount -o bind,ro "$goroot" root/usr/local/go
mount -o bind,ro "$modules" root/root/go/pkg/mod
mount -t proc none root/proc
mount --rbind /dev root/dev
env -i HOME=/root PATH=/usr/local/go/bin:/usr/bin:/usr/sbin GOPROXY=off chroot root bash -ec "$STEPS"
`

const newcomer = `echo 'APT::Get::Assume-Yes "true"; APT::Install-Recommends "false";' > /etc/apt/apt.conf.d/answers
apt-get update
apt-get install git make
cd
git clone file:///srv/nightgrid.git
cd nightgrid
`

// technician follows the manual on a fresh Debian 13.
type technician struct {
	labtest.User
	head *lab.PC
}

func newTechnician(t *testing.T) *technician {
	t.Parallel()
	if *packages == "" {
		t.Skip("`make dist-test` runs this")
	}
	root := newRoom(t).Root()
	system, missing := images.DefaultCache().Installed(t.Context(), os.Stderr)
	_, unfetched := images.DefaultCache().EnsureDebian(t.Context(), images.Native, os.Stderr)
	root.Must(missing, unfetched)
	root.Shell(fmt.Sprintf("cp -a %q root", system))
	return &technician{User: root}
}

func (c *technician) page(name string) manual.Page {
	page, err := manual.Read("../" + name)
	c.Must(err)
	return page
}

func (c *technician) command(page, start string) string {
	command, err := c.page(page).Command(start)
	c.Must(err)
	return command
}

// follow starts the head's machine, which types the commands, and sees to the PC until it has run a job.
func (c *technician) follow(commands []string, afterwards string) {
	// Only what a person would answer, or wait for, is added.
	steps := strings.NewReplacer(
		"nightgrid init\n", "nightgrid init --dhcp-range 192.168.50.100-200 --zone UTC --hours none\nnightgrid kit import /amd64.kit\n",
		"nightgrid nodes\n", "await 'nightgrid nodes'; echo switch the PC on; await 'nightgrid nodes | grep seen'\n",
		"nightgrid run hostname\n", "echo restart the PC; echo the job ran on $(nightgrid run hostname)\n",
	).Replace(strings.Join(commands, "\n") + "\n")
	c.Write("steps", beforeTheManual+steps+afterwards)
	c.Shell(fmt.Sprintf("export NIGHTGRID_CACHE=%s; PROGRAMS=%s", images.DefaultCache(), programs) + makeDisk)
	pc, err := c.AddPC(lab.Model{Firmware: lab.BIOS})
	c.Must(err)
	c.head = c.Boot(lab.Model{Firmware: lab.BIOS, Extra: []string{
		"-kernel", c.Home + "/linux", "-initrd", c.Home + "/initrd", "-append", "root=/dev/vda rw fsck.mode=skip quiet console=ttyS0,115200",
		"-drive", "if=virtio,format=raw,file=" + c.Home + "/root.img",
	}})
	c.reads("switch the PC on")
	c.Must(pc.PowerOn())
	c.reads("restart the PC")
	pc.CutPower()
	c.Must(pc.PowerOn())
	c.reads("the job ran on pc-000001")
}

func (c *technician) reads(line string) {
	printed := func(line string) bool { return strings.Contains(c.head.Console(), "\n"+line) }
	if c.Until(line, func() bool { return printed(line) || printed("the steps have ended") }); !printed(line) {
		c.T.Fatalf("the steps ended before %q:\n%s", line, c.head.Console())
	}
}

func TestInstalledFromThePackage(t *testing.T) {
	c := newTechnician(t)
	c.Shell(fmt.Sprintf("cp %q/nightgrid_*_amd64.deb root/root/", *packages))
	const rooms = "docs/rooms.md"
	_, evening, _ := strings.Cut(c.command(rooms, "*/15 "), " root ")
	c.follow(c.page("docs/install.md").Commands(),
		upgrade+fmt.Sprintf(asADesktop, c.command(rooms, "nightgrid-desktop install"), c.command(rooms, "nightgrid-desktop uninstall"), evening))
	c.reads(`after the upgrade: began ended later "attempts":1`)
	c.reads("the desktop's service is active")
	c.reads("then it is inactive")
	c.reads("after the removal: inactive nightgrid.toml")
	c.Until("the line for cron to switch the machine off", c.head.IsOff)
}

func TestInstalledFromGit(t *testing.T) {
	c := newTechnician(t)
	checkout, err := filepath.Abs("..")
	c.Must(err)
	build := exec.CommandContext(t.Context(), "unshare", "--mount", "bash", "-ec", cloneAndBuild)
	build.Dir = c.Home
	build.Env = append(os.Environ(), "GO_DIRS="+*goDirs, "CHECKOUT="+checkout, "STEPS="+beforeTheManual+newcomer+c.command("README.md", "make && "))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("install from a clone: %v\n%s", err, output)
	}
	c.follow(slices.DeleteFunc(c.page("docs/install.md").Commands(), func(command string) bool { return strings.HasSuffix(command, ".deb") }), "")
}
