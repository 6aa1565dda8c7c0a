// Package images keeps what nodes boot from, and the small system that jobs get
// on nodes of another architecture than the head's.
//
// A boot kit is a directory of Debian 13's stock signed files for one
// architecture. It is data: the head serves it and never runs it. What is in the
// cache is always whole, because it is built elsewhere and renamed into place.
package images

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"nightgrid/internal/drivers"
)

// Arch is a processor architecture, as Debian and Go both name it.
type Arch string

// The architectures.
const (
	AMD64  Arch = "amd64"
	ARM64  Arch = "arm64"
	Native      = Arch(runtime.GOARCH)
)

// ParseArch also takes the names that uname gives.
func ParseArch(text string) (Arch, error) {
	switch strings.ToLower(text) {
	case "amd64", "x86_64", "x86-64", "x64":
		return AMD64, nil
	case "arm64", "aarch64":
		return ARM64, nil
	}
	return "", fmt.Errorf("%.20q is no architecture that Nightgrid boots; write amd64 for PCs, or arm64 for Pis", text)
}

// EFI is how the names of UEFI programs end.
func (a Arch) EFI() string { return map[Arch]string{AMD64: "x64", ARM64: "aa64"}[a] }

// File is a file of a kit.
type File string

// The files that firmware and loaders fetch.
const (
	Kernel   File = "vmlinuz"
	PiKernel File = "vmlinuz.gz"
	Shim     File = "shim.efi"
	GRUB     File = "grub.efi"
	IPXE     File = "undionly.kpxe"
)

const (
	kitFormat    = 1
	manifestName = "kit.json"
	// ownKernel is the package of a site's own kernel, which the desktop's drivers come from later.
	ownKernel File = "kernel.deb"
)

// Kit is an opened boot kit.
type Kit struct {
	Format    int           `json:"format"`
	Arch      Arch          `json:"arch"`
	Release   string        `json:"release"`  // of the kernel
	Packages  []string      `json:"packages"` // the files that it was made from
	Drivers   drivers.Index `json:"drivers"`
	PiFiles   []File        `json:"pi_files,omitempty"`
	DrivesPi5 bool          `json:"drives_pi5,omitempty"`

	dir string
}

func openKit(dir string) (*Kit, error) {
	kit := &Kit{dir: dir}
	manifest, err := os.ReadFile(kit.Path(manifestName))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(manifest, kit); err != nil || kit.Format != kitFormat {
		return nil, fmt.Errorf("the boot kit in %s is damaged or from a later release; run `nightgrid kit fetch`", dir)
	}
	return kit, nil
}

// Path is where one of the kit's files is.
func (k *Kit) Path(file File) string { return filepath.Join(k.dir, string(file)) }

func moduleFile(module drivers.Module) File { return File("modules/" + module.File) }
func firmwareFile(name string) File         { return File("firmware/" + name) }
func microcodeFile(name string) File        { return File("microcode/" + name) }

// ModulePath is where a module of the kit's index is.
func (k *Kit) ModulePath(module drivers.Module) string { return k.Path(moduleFile(module)) }

// FirmwarePath is where a file that such a module names is.
func (k *Kit) FirmwarePath(name string) string { return k.Path(firmwareFile(name)) }

// Microcode gives the update for a CPU, written as GenuineIntel-06-9e-0a, and
// the name under which the kernel looks for it. Both are empty if there is none.
func (k *Kit) Microcode(cpu string) (name string, update []byte) {
	parts := regexp.MustCompile(`^(GenuineIntel|AuthenticAMD)-(([0-9a-f]{2})-[0-9a-f]{2}-[0-9a-f]{2})$`).FindStringSubmatch(cpu)
	if parts == nil {
		return "", nil
	}
	file := parts[2]
	if parts[1] == "AuthenticAMD" {
		if file = "microcode_amd_fam" + parts[3] + "h.bin"; parts[3] < "15" {
			file = "microcode_amd.bin"
		}
	}
	update, err := os.ReadFile(k.Path(microcodeFile(file)))
	if err != nil {
		return "", nil
	}
	return "/kernel/x86/microcode/" + parts[1] + ".bin", update
}
