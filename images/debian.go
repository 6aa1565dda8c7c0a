package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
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

func bootstrapCommand(ctx context.Context, arch Arch, root string, progress io.Writer, options ...string) (*exec.Cmd, error) {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return nil, errors.New("fetching Debian's packages needs mmdebstrap; run `sudo apt install mmdebstrap debian-archive-keyring`, or bring a kit with `nightgrid kit import`")
	}
	options = append(append([]string{"--quiet", "--mode=chrootless", "--variant=extract", "--skip=check/chrootless"}, options...), "--architectures="+string(arch),
		"--components=main,non-free-firmware", `--aptopt=Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false"`, suite, root)
	cmd := exec.CommandContext(ctx, "mmdebstrap", options...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.Stdout, cmd.Stderr = progress, progress
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// After SIGTERM it clears its mounts and files away.
	cmd.Cancel, cmd.WaitDelay = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }, 5*time.Second
	return cmd, nil
}

func bootstrap(ctx context.Context, arch Arch, root string, env []string, progress io.Writer, options ...string) error {
	cmd, err := bootstrapCommand(ctx, arch, root, progress, options...)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, env...)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("download Debian's packages: %w; check that this machine reaches Debian's mirrors, or bring a kit with `nightgrid kit import`", err)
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
		if _, err := run(ctx, "dpkg-deb", "--extract", file, root); err != nil {
			return nil, err
		}
	}
	return files, err
}

// run gives a program's output, or an error that holds it.
func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if output = bytes.TrimSpace(output); err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return string(output), nil
}
