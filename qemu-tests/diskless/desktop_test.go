package diskless

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
)

func devices() []string {
	return []string{"-device", "VGA", "-device", "qemu-xhci", "-audiodev", "none,id=mute", "-device", "intel-hda", "-device", "hda-duplex,audiodev=mute"}
}

func TestDesktop(t *testing.T) {
	t.Parallel()
	s := newSchool(t, images.AMD64, "guests = true\n")
	s.alice.Write(".ssh/key", "her key\n")
	s.switchOn(lab.Model{Firmware: lab.UEFI, Extra: devices()})
	s.untilLoginScreen()
	s.photograph("login")

	s.typeLogin("alice", "Secret-bob")
	s.Until("the refusal", func() bool { return strings.Contains(s.Log("head"), "wrong name or password") })
	s.untilStill(time.Second)
	s.photograph("refused")
	labtest.Equal(s.Room, "whether the login screen stays", s.pc.ShowsLogin(), true)

	s.press("sendkey shift-tab") // the name is kept
	alice := s.logIn("alice", "Secret-alice")
	s.photograph("session")
	labtest.Equal(s.Room, "the file that she typed", s.alice.Shell("cat saved.txt; stat -c %U saved.txt"), "typed\nalice\n")
	labtest.Equal(s.Room, "her whole home", alice.run("cat ~/.ssh/key"), "her key\n")
	s.Contains(alice.run("date +%Z; echo $LANG; cat /proc/asound/cards; cat /proc/1/comm"), "JST", "en_GB.UTF-8", "HDA Intel", "systemd")
	labtest.Equal(s.Room, "what has failed", alice.run("systemctl --failed --no-legend"), "")
	s.Contains(alice.run("getent passwd alice"), "alice:*:")
	alice.run("echo hers | tee /tmp/left /var/tmp/left /dev/shm/left; setsid -f sleep 4321 >&- 2>&-")
	s.Contains(alice.run(link.HookPath+" "+string(link.Opened)+"; echo"), "Only the login screen")
	usbStick(alice)
	outlastsTheHead(alice)
	alice.logOut()

	guest := s.logIn("Guest", "") // as a directory service would, the head takes another spelling
	seesNothingOf(guest, s.alice.Home)
	guest.run("echo theirs > /tmp/left")
	guest.logOut()

	bob := s.logIn("bob", "Secret-bob")
	seesNothingOf(bob, "/home/guest")
	_, err := fmt.Fprintln(bob, "echo last >> saved.txt; xfce4-session-logout --halt --fast")
	s.Must(err)
	s.Until("the PC to be off", s.pc.IsOff)
	labtest.Equal(s.Room, "the PC's state", s.Node(s.pc, api.Off, api.Lost).State, api.Off)
	labtest.Equal(s.Room, "bob's file", s.bob.Read("saved.txt"), "typed\nlast\n")
	labtest.Equal(s.Room, "its boots", strings.Count(s.pc.Console(), "Start PXE"), 1)
}

func seesNothingOf(next terminal, home string) {
	labtest.Equal(next.Room, "what the last user left", next.run("ls -d "+home+" /tmp/left /var/tmp/left /dev/shm/left 2>/dev/null; ps ax | grep 'slee[p] 4321'; getent passwd alice"), "")
}

func usbStick(user terminal) {
	user.root.Shell("mkfs.vfat -C -n STICK stick 16384; echo carried | mcopy -i stick - ::note.txt")
	user.press("drive_add 0 if=none,id=stick,format=raw,file=" + user.root.Home + "/stick")
	user.press("device_add usb-storage,drive=stick")
	user.Contains(user.run("until [ -e /dev/disk/by-label/STICK ]; do sleep 1; done; sleep 5; udisksctl mount -b /dev/sda; cat /media/$USER/STICK/note.txt"), "carried")
}

// outlastsTheHead also has the room go to the grid and then off, with her still there.
func outlastsTheHead(alice terminal) {
	s := alice.school
	alice.run("head -c 3M /dev/urandom > /tmp/essay")
	s.KillHead()
	_, err := fmt.Fprintln(alice, "cp /tmp/essay essay")
	s.Must(err)
	<-time.After(20 * time.Second) // longer than a lease
	s.Serve(config("guests = true\n"), lab.OwnNetwork()...)
	saved := alice.run("sha256sum < /tmp/essay")
	content, err := os.ReadFile(s.alice.Home + "/essay")
	s.Must(err)
	labtest.Equal(s.Room, "what she saved while the head was down", fmt.Sprintf("%x  -\n", sha256.Sum256(content)), saved)
	id := s.bob.Submit("true")
	for _, mode := range []string{"grid", "off", "desktop"} {
		s.root.Run("room", "set", "lab", mode)
		labtest.Equal(s.Room, "her session in "+mode+" mode", alice.run("sleep 10; cat saved.txt"), "typed\n")
	}
	labtest.Equal(s.Room, "the attempts of a job beside her", s.bob.Job(id).Attempts, 0)
	s.bob.Run("cancel", id)
}

func TestTheSitesKeyboard(t *testing.T) {
	t.Parallel()
	s := newSchool(t, images.AMD64, "")
	s.Must(s.Configure(strings.Replace(config(""), "'us'", "'de'", 1)))
	s.Until("the config", func() bool { return strings.Contains(s.Log("head"), "reloaded") })
	s.switchOn(lab.Model{Firmware: lab.UEFI, Extra: devices()})
	s.untilLoginScreen()
	s.typeLogin("alice", "Secret/alice") // a German keyboard has its dash where a US one has the slash
	s.untilNote("alice is logged in")
}

func TestARM64(t *testing.T) {
	t.Parallel()
	if !*withARM {
		t.Skip("ARGS=-arm runs it; its image needs qemu-user-static, and twenty minutes")
	}
	s := newSchool(t, images.ARM64, "")
	s.switchOn(lab.Model{Firmware: lab.ARM64, Extra: []string{"-device", "virtio-gpu-pci", "-device", "qemu-xhci", "-device", "usb-kbd"}})
	s.untilLoginScreen()
	labtest.Equal(s.Room, "the machine", s.logIn("alice", "Secret-alice").run("uname -m"), "aarch64\n")
	labtest.Equal(s.Room, "the file that she typed", s.alice.Read("saved.txt"), "typed\n")
}
