package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const suite = "trixie"

// download runs inside the apt set-up that mmdebstrap makes, which knows
// Debian's mirrors and checks their signatures. A name ending in + stands for
// what that package depends on, as linux-image-amd64 does for the newest kernel.
const download = `set -e
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
cd "$DEBS"
names=
for name in $PACKAGES; do
	case $name in
	*+) name=$(apt-cache depends --important "${name%+}" | sed -n 's/^ *Depends: //p') ;;
	esac
	names="$names $name"
done
apt-get -o APT::Sandbox::User=root download $names`

func bootstrap(ctx context.Context, arch Arch, root string, env []string, progress io.Writer, options ...string) error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New("fetching Debian's packages needs mmdebstrap; run `sudo apt install mmdebstrap debian-archive-keyring`")
	}
	options = append(options, "--quiet", "--mode=chrootless", "--variant=extract", "--skip=check/chrootless", "--architectures="+string(arch),
		"--components=main,non-free-firmware", `--aptopt=Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false"`, suite, root)
	cmd := exec.CommandContext(ctx, "mmdebstrap", options...)
	cmd.Env = append(append(os.Environ(), "LC_ALL=C"), env...)
	cmd.Stdout, cmd.Stderr = progress, progress
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("download Debian's packages: %w; check that this machine reaches Debian's mirrors, and has debian-archive-keyring", err)
	}
	return nil
}

// Unpack downloads Debian 13 packages, without their dependencies, and unpacks
// them into root. It runs none of their scripts, and returns their file names.
func Unpack(ctx context.Context, arch Arch, packages []string, root string, progress io.Writer) ([]string, error) {
	debs := root + ".debs"
	defer os.RemoveAll(debs)
	if err := os.MkdirAll(debs, 0o755); err != nil {
		return nil, err
	}
	env := []string{"DEBS=" + debs, "PACKAGES=" + strings.Join(packages, " ")}
	if err := bootstrap(ctx, arch, filepath.Join(debs, "apt"), env, progress, "--skip=download/empty", "--extract-hook="+download); err != nil {
		return nil, err
	}
	files, err := filepath.Glob(filepath.Join(debs, "*.deb"))
	for i, file := range files {
		files[i] = filepath.Base(file)
		fmt.Fprintln(progress, "Unpacking", files[i])
		if output, err := exec.CommandContext(ctx, "dpkg-deb", "--extract", file, root).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("unpack %s: %w: %s", files[i], err, output)
		}
	}
	return files, err
}

func fetch(ctx context.Context, arch Arch, work, kitDir string, progress io.Writer) (err error) {
	fmt.Fprintf(progress, "Fetching the %s boot kit from Debian 13.\n", arch)
	root := filepath.Join(work, "root")
	if err := os.Mkdir(filepath.Join(kitDir, modulesDir), 0o755); err != nil {
		return err
	}
	kit := &Kit{Format: kitFormat, Arch: arch, dir: kitDir}
	packages := []string{"linux-image-amd64+", "shim-signed", "grub-efi-amd64-signed", "ipxe"}
	if kit.Packages, err = Unpack(ctx, arch, packages, root, progress); err != nil {
		return err
	}
	trees, _ := filepath.Glob(filepath.Join(root, "usr/lib/modules/*"))
	if len(trees) != 1 {
		return fmt.Errorf("the packages hold %d kernels, not one", len(trees))
	}
	kit.Release = filepath.Base(trees[0])
	for file, source := range map[File]string{
		Kernel: "boot/vmlinuz-" + kit.Release,
		Shim:   "usr/lib/shim/shimx64.efi.signed",
		GRUB:   "usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed",
		IPXE:   "usr/lib/ipxe/undionly.kpxe",
	} {
		if err := os.Rename(filepath.Join(root, source), kit.Path(file)); err != nil {
			return fmt.Errorf("take %s from Debian's packages: %w", file, err)
		}
	}
	fmt.Fprintln(progress, "Indexing the drivers of Linux", kit.Release)
	if err := kit.takeModules(trees[0]); err != nil {
		return err
	}
	manifest, err := json.Marshal(kit)
	return errors.Join(err, os.WriteFile(kit.Path(manifestName), manifest, 0o644))
}
