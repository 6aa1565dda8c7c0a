package qemutests

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/room"
)

// The PC's own Debian has a pupil logged in at the screen, who installs the
// service. At a key, the pupil starts an update and logs out.
const desktopSetUp = `
cp -a "$SYSTEM" root
cp "$PROGRAMS/nightgrid-desktop" root/root/
cd root
printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\n' > etc/systemd/network/all.network
mkdir -p etc/systemd/system/getty@tty1.service.d
printf '[Service]\nRestart=no\nExecStart=\nExecStart=-/sbin/agetty --autologin root tty1\n' > etc/systemd/system/getty@tty1.service.d/pupil.conf
cat > root/.profile <<'END'
exec > /dev/ttyS0 2>&1
systemctl start systemd-networkd
/root/nightgrid-desktop install --head 10.77.0.1 --idle 1s
read key
systemd-run apt-get -o 'DPkg::Pre-Invoke::=sleep 20' -o Dir::Bin::dpkg=/bin/true -y purge zstd
sleep 3
exit
END
cd ..
mkdir -p esp/EFI/BOOT esp/loader/entries
cp root/usr/lib/systemd/boot/efi/systemd-bootx64.efi esp/EFI/BOOT/BOOTX64.EFI
cp root/boot/vmlinuz-* esp/linux
cp root/boot/initrd.img-* esp/initrd
printf 'linux /linux\ninitrd /initrd\noptions root=LABEL=own rw quiet console=ttyS0,115200\n' > esp/loader/entries/own.conf
truncate -s 128M esp.img
mformat -i esp.img -F
mcopy -i esp.img -s esp/* ::
rm -r root/boot
mke2fs -q -t ext4 -L own -d root root.img 1G
rm -r root
`

func TestTheLinuxServiceLeavesAPupilAlone(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "")
	system, err := images.DefaultCache().Installed(t.Context(), os.Stderr)
	s.Must(err)
	s.root.Shell(fmt.Sprintf("SYSTEM=%s PROGRAMS=%s", system, programs) + desktopSetUp)
	s.open()
	// Its disk comes first, so only BootNext can bring it to the network.
	pc := s.Boot(lab.Model{Firmware: lab.UEFI, Extra: []string{
		"-device", "VGA", "-drive", "if=none,id=esp,format=raw,file=" + s.root.Home + "/esp.img", "-device", "virtio-blk-pci,drive=esp,bootindex=0",
		"-drive", "if=virtio,format=raw,file=" + s.root.Home + "/root.img",
	}})
	s.root.Run("node", "approve", pc.MAC.String())
	says := func(note string) {
		s.Until("the PC to say that "+note, func() bool { return s.Node(pc, api.Desktop, api.Off).Note == note })
		labtest.Equal(s.Room, "the room's mode", s.room().Mode, room.Grid)
		labtest.Equal(s.Room, "whether it has restarted", strings.Contains(pc.Console(), "Start PXE"), false)
	}
	says("someone is logged in")
	s.monitor(pc, "sendkey ret")
	says("an update is running")
	s.Node(pc, api.Ready)
	labtest.Equal(s.Room, "where a job ran", s.alice.Run("run", "hostname"), "pc-000001\n")
	lesson := s.morning()
	s.Until("its own system", func() bool { return s.Node(pc, api.Ready, api.Desktop, api.Lost).Note != "" })
	t.Logf("its own system reported %.0f s after the deadline", time.Since(lesson.Start.Add(-margin)).Seconds())
}
