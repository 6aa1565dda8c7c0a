package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nightgrid/internal/drivers"
	"nightgrid/internal/wire"
)

const (
	// desktopBase is what any desktop needs. It has no network manager and no time daemon.
	desktopBase = `systemd-sysv udev dbus libpam-systemd dbus-user-session polkitd udisks2 gvfs xserver-xorg-core xserver-xorg-input-libinput
		xserver-xorg-video-fbdev lightdm lightdm-gtk-greeter pipewire-audio locales-all tzdata ca-certificates xdg-user-dirs
		fonts-dejavu-core adwaita-icon-theme librsvg2-common`
	xfce = "xfce4 xfce4-terminal mousepad"
)

// settleFonts spares each boot a reading of all fonts: their cache notes directories' times more finely than an image does.
const settleFonts = `chroot "$1" sh -c 'find /usr/share/fonts /usr/local/share/fonts -type d -exec touch -d @1 {} +; fc-cache --force --system-only'`

// Desktop is Packages for a system with a login screen. It has Xfce, unless the packages bring another session.
func Desktop(ctx context.Context, arch Arch, packages []string, progress io.Writer, use func(io.Reader) error) error {
	mode := installMode(ctx, arch)
	if mode == "" {
		return fmt.Errorf("a desktop's packages must run their scripts; run it with sudo, and for another architecture than %s install qemu-user-static and arch-test first", Native)
	}
	wanted := strings.Fields(desktopBase)
	if !slices.ContainsFunc(packages, isSession) {
		wanted = append(wanted, strings.Fields(xfce)...)
	}
	fmt.Fprintf(progress, "Installing a Debian 13 desktop for %s.\n", arch)
	return stream(ctx, arch, append(wanted, packages...), progress, use, "--mode="+mode, "--variant=apt", "--customize-hook="+settleFonts) //nolint:misspell // its spelling
}

func isSession(name string) bool {
	return slices.Contains([]string{"lxde", "lxde-core", "lxqt", "lxqt-core", "mate-desktop-environment", "mate-desktop-environment-core", "cinnamon-core"}, name)
}

// forDesktop picks modules as forJobs does. The only disks that they drive are on USB.
func forDesktop(path string) bool {
	return isIn(path, "drivers/gpu/", "drivers/video/", "drivers/acpi/video.", "sound/", "drivers/soundwire/", "drivers/hid/", "drivers/input/",
		"drivers/usb/storage/", "drivers/usb/serial/", "drivers/usb/class/", "drivers/media/usb/uvc/", "drivers/scsi/sd_mod.",
		"drivers/virtio/virtio_input.", "drivers/virtio/virtio_pci.", "fs/overlayfs/", "fs/fat/", "fs/exfat/", "fs/nls/",
		// A Pi's display and sound.
		"drivers/staging/vc04_services/", "drivers/i2c/busses/i2c-bcm2835.", "drivers/i2c/busses/i2c-brcmstb.", "drivers/clk/bcm/", "drivers/reset/") &&
		!isIn(path, "drivers/input/evbug.", "drivers/input/misc/pcspkr.") // one logs every key, and the other beeps
}

const desktopDriversName = "desktop-drivers"

// DesktopDrivers gives the directory of a kernel's drivers for desktops, and whether it is there yet.
func (c Cache) DesktopDrivers(release string) (dir string, present bool) {
	dir = filepath.Join(string(c), desktopDriversName+"-"+strings.ReplaceAll(release, "/", "_"))
	return dir, !missing(dir)
}

// EnsureDesktopDrivers fetches those of the kit's kernel, unless they are there. Most sites have no use for them, so they are not in the kit.
func (c Cache) EnsureDesktopDrivers(ctx context.Context, arch Arch, progress io.Writer) error {
	kit, err := c.Ensure(ctx, arch, progress)
	if err != nil {
		return err
	}
	dir, _ := c.DesktopDrivers(kit.Release)
	return c.ensure(dir, func(work, built string) error {
		fmt.Fprintln(progress, "Fetching the desktop's drivers for Linux", kit.Release)
		c.dropOldDesktopDrivers()
		root := filepath.Join(work, "root")
		if err := kit.unpackForDesktop(ctx, root, progress); err != nil {
			return fmt.Errorf("%w; if Debian has replaced Linux %s, run `nightgrid kit fetch`", err, kit.Release)
		}
		part := &Kit{dir: built}
		for _, tree := range glob(root, "usr/lib/modules/*", "lib/modules/*") {
			err = errors.Join(err, part.takeModules(tree, forDesktop))
		}
		err = errors.Join(err, part.takeFirmware(filepath.Join(root, "usr/lib/firmware")))
		index, failure := wire.Marshal(part.Drivers)
		err = errors.Join(err, os.MkdirAll(part.FirmwarePath("intel"), 0o755))
		// Sound drivers ask for files that their modules do not name.
		for _, name := range []string{"intel/sof", "intel/sof-tplg", "intel/sof-ipc4", "intel/sof-ace-tplg"} {
			_, _ = os.RemoveAll(part.FirmwarePath(name)), os.Rename(filepath.Join(root, "usr/lib/firmware", name), part.FirmwarePath(name))
		}
		return errors.Join(err, failure, os.WriteFile(filepath.Join(built, "modules", drivers.IndexName), index, 0o644))
	})
}

// dropOldDesktopDrivers spares enough for PCs of both architectures that still run the kernel before.
func (c Cache) dropOldDesktopDrivers() {
	const spared = 3
	var kept []os.FileInfo
	for _, dir := range glob(string(c), desktopDriversName+"-*") {
		if info, err := os.Stat(dir); err == nil {
			kept = append(kept, info)
		}
	}
	slices.SortFunc(kept, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range kept[min(spared, len(kept)):] {
		_ = os.RemoveAll(filepath.Join(string(c), old.Name())) // or else the next time
	}
}

func (k *Kit) unpackForDesktop(ctx context.Context, root string, progress io.Writer) error {
	var packages []string
	if k.Arch == AMD64 {
		packages = []string{"firmware-amd-graphics", "firmware-intel-graphics", "firmware-nvidia-graphics", "firmware-intel-sound", "firmware-sof-signed"}
	}
	if missing(k.Path(ownKernel)) {
		packages = append(packages, "linux-image-"+k.Release)
	} else if err := (Source{k.Arch, k.Path(ownKernel)}).unpackKernel(ctx, root); err != nil || len(packages) == 0 {
		return err
	}
	_, err := Unpack(ctx, k.Arch, packages, root, progress)
	return err
}
