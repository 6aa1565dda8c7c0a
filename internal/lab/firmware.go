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
	BIOS Firmware = "BIOS"
	UEFI Firmware = "UEFI"
)

const (
	emulator    = "qemu-system-x86_64"
	installHint = "run `sudo apt install qemu-system-x86 ovmf ipxe-qemu`"
	ovmf        = "/usr/share/OVMF/OVMF_"
)

// prepare gives the PC its own copy of the firmware's settings.
func (f Firmware) prepare(nvram string) error {
	if f == BIOS {
		return nil
	}
	settings, err := os.ReadFile(ovmf + "VARS_4M.fd")
	if err != nil {
		return fmt.Errorf("read the UEFI firmware: %w; %s", err, installHint)
	}
	return os.WriteFile(nvram, settings, 0o600)
}

func (f Firmware) options(nvram string) []string {
	if f == BIOS {
		return append(processor(), "-machine", "pc")
	}
	return append(processor(), "-machine", "q35",
		"-drive", "if=pflash,format=raw,readonly=on,file="+ovmf+"CODE_4M.fd", "-drive", "if=pflash,format=raw,file="+nvram)
}

func (f Firmware) card(name string) string {
	if f == BIOS {
		return cmp.Or(name, "e1000")
	}
	// Without a ROM on the card, the firmware's own PXE is used, as on a real PC.
	return cmp.Or(name, "virtio-net-pci,romfile=")
}

func processor() []string {
	if kvmWorks() {
		return []string{"-accel", "kvm", "-cpu", "host"}
	}
	// x86-64-v2, which much packaged software needs, and no more to emulate.
	return []string{"-accel", "tcg", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand"}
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
