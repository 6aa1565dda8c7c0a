package images

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Source says what a kit is made from.
type Source struct {
	Arch Arch
	// Kernel is the site's own package of one. Debian's current one is the default.
	Kernel string
}

func (s Source) packages() []string {
	packages := []string{"shim-signed", "grub-efi-" + string(s.Arch) + "-signed",
		"firmware-realtek", "firmware-bnx2", "firmware-bnx2x", "firmware-misc-nonfree", "firmware-linux-free"}
	if s.Kernel == "" {
		packages = append(packages, "linux-image-"+string(s.Arch)+"+")
	}
	if s.Arch == ARM64 {
		return append(packages, "raspi-firmware")
	}
	return append(packages, "ipxe", "intel-microcode", "amd64-microcode")
}

func (s Source) build(ctx context.Context, work, kitDir string, progress io.Writer) (err error) {
	fmt.Fprintf(progress, "Fetching the %s boot kit from Debian 13.\n", s.Arch)
	root := filepath.Join(work, "root")
	kit := &Kit{Format: kitFormat, Arch: s.Arch, dir: kitDir}
	if s.Kernel != "" {
		if err := s.unpackKernel(ctx, root); err != nil {
			return err
		}
		if _, err := run(ctx, "install", "--mode=644", "--", s.Kernel, kit.Path(ownKernel)); err != nil {
			return err
		}
	}
	if kit.Packages, err = Unpack(ctx, s.Arch, s.packages(), root, progress); err != nil {
		return err
	}
	tree, err := kit.takeKernel(root)
	if err != nil {
		return err
	}
	fmt.Fprintln(progress, "Indexing the drivers of Linux", kit.Release)
	if err := errors.Join(kit.takeLoaders(root, tree), kit.takeModules(tree, forJobs)); err != nil {
		return err
	}
	if err := kit.takeFirmware(filepath.Join(root, "usr/lib/firmware")); err != nil {
		return err
	}
	manifest, err := json.Marshal(kit)
	return errors.Join(err, os.WriteFile(kit.Path(manifestName), manifest, 0o644))
}

func (s Source) unpackKernel(ctx context.Context, root string) error {
	arch, err := run(ctx, "dpkg-deb", "--field", s.Kernel, "Architecture")
	if err != nil {
		return fmt.Errorf("%w; name a kernel's package, as `make bindeb-pkg` writes it", err)
	}
	if Arch(arch) != s.Arch {
		return fmt.Errorf("%s is for %s; add --arch %[2]s", s.Kernel, arch)
	}
	_, err = run(ctx, "dpkg-deb", "--extract", s.Kernel, root)
	return err
}

func glob(root string, patterns ...string) (found []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		found = append(found, matches...)
	}
	return found
}

// take moves a file, or what it links to, into the kit.
func (k *Kit) take(source string, file File) error {
	resolved, err := filepath.EvalSymlinks(source)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(k.Path(file)), 0o755), os.Link(resolved, k.Path(file)))
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return fmt.Errorf("take %s from the packages: %w", file, err)
	}
	return nil
}

// takeKernel returns the tree of the kernel's modules.
func (k *Kit) takeKernel(root string) (tree string, err error) {
	trees := glob(root, "usr/lib/modules/*", "lib/modules/*")
	if len(trees) != 1 {
		return "", fmt.Errorf("the packages hold %d kernels; name a package with one kernel and its modules", len(trees))
	}
	k.Release = filepath.Base(trees[0])
	config, _ := os.ReadFile(filepath.Join(root, "boot/config-"+k.Release))
	needs := []string{"FUSE_FS", "RD_ZSTD", "DEVTMPFS", "TMPFS", "MEMCG", "CGROUP_PIDS", "CFS_BANDWIDTH", "PID_NS", "PACKET"}
	if bytes.Contains(config, []byte("CONFIG_MODULE_COMPRESS_XZ=y")) {
		needs = append(needs, "MODULE_DECOMPRESS")
	}
	for _, option := range needs {
		if !regexp.MustCompile(`(?m)^CONFIG_` + option + `=[ym]`).Match(config) {
			return "", fmt.Errorf("the kernel %s lacks CONFIG_%s, which nodes need; build it with that", k.Release, option)
		}
	}
	builtIn, _ := os.ReadFile(filepath.Join(trees[0], "modules.builtin"))
	k.DrivesPi5 = regexp.MustCompile(`/rp1[-_\w]*\.ko`).Match(builtIn) || len(glob(trees[0], "kernel/drivers/misc/rp1/*")) > 0
	return trees[0], k.take(filepath.Join(root, "boot/vmlinuz-"+k.Release), Kernel)
}

func (k *Kit) takeLoaders(root, tree string) error {
	err := k.take(filepath.Join(root, "usr/lib/shim/shim"+k.Arch.EFI()+".efi.signed"), Shim)
	for _, grub := range glob(root, "usr/lib/grub/*/grubnet"+k.Arch.EFI()+".efi.signed") {
		err = errors.Join(err, k.take(grub, GRUB))
	}
	if k.Arch == AMD64 {
		return errors.Join(err, k.take(filepath.Join(root, "usr/lib/ipxe/undionly.kpxe"), IPXE))
	}
	for _, source := range slices.Concat(glob(tree, "dtb/broadcom/bcm*-rpi-*.dtb"),
		glob(root, "usr/lib/raspi-firmware/*.*", "usr/lib/linux-image-*/broadcom/bcm*-rpi-*.dtb")) {
		k.PiFiles = append(k.PiFiles, File(filepath.Base(source)))
		err = errors.Join(err, k.take(source, File(filepath.Base(source))))
	}
	return errors.Join(err, k.compressKernel())
}

func (k *Kit) compressKernel() error {
	kernel, err := os.ReadFile(k.Path(Kernel))
	if err != nil || bytes.HasPrefix(kernel, []byte("\x1f\x8b")) {
		return errors.Join(err, k.take(k.Path(Kernel), PiKernel))
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err = writer.Write(kernel)
	return errors.Join(err, writer.Close(), os.WriteFile(k.Path(PiKernel), compressed.Bytes(), 0o644))
}

// takeFirmware keeps the files that the kit's drivers ask for, and CPUs' microcode.
func (k *Kit) takeFirmware(tree string) (err error) {
	for i := range k.Drivers {
		module := &k.Drivers[i]
		module.Firmware = slices.DeleteFunc(module.Firmware, func(name string) bool {
			return !filepath.IsLocal(name) || k.take(filepath.Join(tree, name), firmwareFile(name)) != nil
		})
	}
	for _, source := range glob(tree, "intel-ucode/*", "amd-ucode/*.bin") {
		err = errors.Join(err, k.take(source, microcodeFile(strings.TrimSuffix(filepath.Base(source), ".initramfs"))))
	}
	return err
}
