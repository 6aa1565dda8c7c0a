package qemutests

import (
	"os"
	"path/filepath"
	"testing"

	"nightgrid/images"
	"nightgrid/initramfs"
	"nightgrid/internal/lab"
)

func TestCRIUMovesAJobOntoFreshMounts(t *testing.T) {
	t.Parallel()
	r, kit := newRoom(t), kitFor(t, images.AMD64)
	tools, err := images.DefaultCache().System(t.Context(), "criu", images.AMD64, []string{"criu", "tar", "gzip", "dash", "busybox"}, os.Stderr)
	r.Must(err)
	drivers, err := initramfs.Drivers(kit, kit.Drivers.Subset("unix_diag", "nf_tables"))
	r.Must(err)
	probe, err := os.ReadFile(filepath.Join(programs, "criuprobe"))
	r.Must(err)
	agent, err := initramfs.Agent(probe)
	r.Must(err)
	r.Root().Shell("cd " + tools + "; find bin sbin lib lib64 etc usr -path usr/share -prune -o -print | cpio -o -H newc > " + r.Path("initramfs"))
	r.Append(r.Path("initramfs"), string(drivers)+string(agent))

	pc := r.Boot(lab.Model{Firmware: lab.BIOS, Extra: []string{
		"-kernel", kit.Path(images.Kernel), "-initrd", r.Path("initramfs"), "-append", "quiet console=ttyS0 panic=-1", "-no-reboot",
	}})
	r.Until("the probe to end", pc.IsOff)
	r.Contains(pc.Console(), `probe: exit 7, result "before\nafter variable ram 1000\n"`)
}
