package main

import (
	"os"
	"os/exec"
	"path/filepath"

	"nightgrid/images"
	"nightgrid/internal/lab"
)

// The peer is ready when it would show its login prompt. A scheduler's daemon would come on top.
const nbdSetUp = `
cp -a "$SYSTEM" root
printf '[Unit]\nAfter=systemd-user-sessions.service\n[Service]\nExecStart=sh -c "` + reportReady + `; sleep 1000"\n' > root/usr/lib/systemd/system/serial-getty@.service
mke2fs -q -t ext4 -d root root.img 1G
rm -r root
printf '[generic]\n[node]\nexportname = %s/root.img\n' "$PWD" > nbd.conf
`

// bootNBD boots Debian with its root on the head, as diskless clusters usually do.
func (b bench) bootNBD(figures *bootFigures) {
	system := get(images.DefaultCache().Installed(b.ctx, os.Stderr))
	image := get(os.ReadFile(get(filepath.Glob(filepath.Join(system, "boot/initrd.img-*")))[0]))
	b.bootPlain(figures, image, "root=/dev/nbd0 rw ip=dhcp nbdroot="+lab.HeadAddress+",node,nbd0", func(room *lab.Classroom) *lab.Process {
		output(room, &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-ec", nbdSetUp}, Dir: room.Dir, Env: []string{"PATH=/usr/bin:/usr/sbin", "SYSTEM=" + system}})
		return get(room.StartLogged(exec.CommandContext(b.ctx, "nbd-server", "-d", "-C", room.Path("nbd.conf"), "-p", room.Path("nbd.pid")), room.Path("nbd.log")))
	})
}
