package lab

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"nightgrid/images"
)

// Firmware is what a PC starts with.
type Firmware string

// The kinds of firmware.
const (
	BIOS       Firmware = "BIOS"
	UEFI       Firmware = "UEFI"
	SecureBoot Firmware = "Secure Boot"
	HTTPBoot   Firmware = "UEFI HTTP"
	ARM64      Firmware = "arm64 UEFI"
	// Pi3 has no boot ROM in QEMU, so it must be given its kernel.
	Pi3 Firmware = "Raspberry Pi 3B"
)

const (
	emulator    = "qemu-system-x86_64"
	installHint = "run `sudo apt install qemu-system-x86 ovmf ipxe-qemu`"
)

// flash names the files of UEFI firmware, with CODE or VARS left as %s.
func (f Firmware) flash() string {
	const ovmf = "/usr/share/OVMF/OVMF_%s_4M"
	return map[Firmware]string{UEFI: ovmf + ".fd", HTTPBoot: ovmf + ".fd", SecureBoot: ovmf + ".ms.fd", ARM64: "/usr/share/AAVMF/AAVMF_%s.fd"}[f]
}

// prepare gives the PC its own copy of the firmware's settings.
func (f Firmware) prepare(nvram string) error {
	if f.flash() == "" {
		return nil
	}
	settings, err := os.ReadFile(fmt.Sprintf(f.flash(), "VARS"))
	if err != nil {
		return fmt.Errorf("read the UEFI firmware: %w; %s", err, installHint)
	}
	return os.WriteFile(nvram, settings, 0o600)
}

func (f Firmware) command(nvram string) (args []string) {
	switch f {
	case Pi3:
		return []string{"qemu-system-aarch64", "-machine", "raspi3b"}
	case BIOS:
		return append(processor(), "-machine", "pc")
	case ARM64:
		args = []string{"qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"}
	case SecureBoot:
		args = append(processor(), "-machine", "q35,smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on")
	case HTTPBoot:
		args = append(processor(), "-machine", "q35", "-fw_cfg", "name=opt/org.tianocore/IPv4PXESupport,string=n")
	default:
		args = append(processor(), "-machine", "q35")
	}
	return append(args, "-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n",
		"-drive", "if=pflash,format=raw,readonly=on,file="+fmt.Sprintf(f.flash(), "CODE"), "-drive", "if=pflash,format=raw,file="+nvram)
}

func (f Firmware) card() string {
	// Without a ROM on the card, UEFI's own PXE is used, as on a real PC.
	return cmp.Or(map[Firmware]string{BIOS: "e1000", Pi3: "usb-net"}[f], "virtio-net-pci,romfile=")
}

func processor() []string {
	if kvmWorks() {
		return []string{emulator, "-accel", "kvm", "-cpu", "host"}
	}
	// x86-64-v2, which much packaged software needs, and no more to emulate.
	// Without AES, TLS picks ChaCha20, which is seven times as fast here.
	return []string{emulator, "-accel", "tcg", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"}
}

// kvmWorks boots the kit's kernel as far as its panic for want of a root,
// since /dev/kvm can exist and yet hang every guest.
var kvmWorks = sync.OnceValue(func() bool {
	kit, err := images.DefaultCache().Open(images.AMD64)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, emulator, "-accel", "kvm", "-cpu", "host", "-nodefaults", "-display", "none", "-m", "256", "-no-reboot",
		"-kernel", kit.Path(images.Kernel), "-append", "panic=-1").Run() == nil
})

// Accelerated reports whether PCs run under KVM and not in software.
func Accelerated() bool { return kvmWorks() }
