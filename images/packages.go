package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// basics are what any script expects, and an unpacked system has only if asked.
const basics = "bash dash coreutils hostname grep sed mawk findutils diffutils tar gzip libc-bin"

// alternatives stands in for the one thing that most packages' scripts do:
// without it there is no awk, cc or libblas.so.3. Packages come in order of
// priority, so the highest wins.
const alternatives = `set -e
cd "$1"
for deb in var/cache/apt/archives/*.deb; do dpkg-deb --info "$deb" postinst 2>/dev/null || true; done |
	sed -e ':a' -e '/\\$/{N;s/\\\n//;ba}' | tr -d "\"'" |
	awk '/update-alternatives.*--install/ {
		for (i = 1; i < NF; i++) {
			if ($i == "--install") priority = $(i+4)
			if ($i == "--install" || $i == "--slave") print priority + 0, $(i+1), $(i+3)
		}
	}' | grep -v '[$]' | sort -n | while read -r _ link target; do
		case $link in /bin/* | /sbin/* | /lib/*) link=/usr$link ;; esac
		if [ -d ".${link%/*}" ]; then ln -sfn "$target" ".$link"; fi
	done
rm -r var/cache/apt var/lib/apt
for dir in bin sbin lib lib64; do [ -e $dir ] || [ ! -d usr/$dir ] || ln -s usr/$dir $dir; done`

// Packages passes use a tar archive of Debian 13 with the packages. They are
// installed if this user can run their scripts in a chroot, and else unpacked.
func Packages(ctx context.Context, arch Arch, packages []string, progress io.Writer, use func(io.Reader) error) error {
	if mode := installMode(ctx, arch); mode != "" {
		fmt.Fprintf(progress, "Installing Debian 13 for %s.\n", arch)
		return stream(ctx, arch, packages, progress, use, "--mode="+mode, "--variant=apt")
	}
	fmt.Fprintf(progress, "Unpacking Debian 13 for %s. Its packages' scripts cannot run here, which Java, R and a few others need.\n", arch)
	return stream(ctx, arch, append(strings.Fields(basics), packages...), progress, use, "--extract-hook="+alternatives)
}

func stream(ctx context.Context, arch Arch, packages []string, progress io.Writer, use func(io.Reader) error, options ...string) error {
	options = append(options, "--format=tar", "--include="+strings.Join(packages, ","), "--dpkgopt=path-exclude=/usr/share/doc/*")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive, out, err := os.Pipe()
	if err != nil {
		return err
	}
	defer archive.Close()
	cmd, err := bootstrapCommand(ctx, arch, "-", progress, options...)
	if err == nil {
		cmd.Stdout = out
		err = cmd.Start()
	}
	if err = errors.Join(err, out.Close()); err != nil {
		return err
	}
	if err = use(archive); err != nil {
		cancel()
	}
	_, _ = io.Copy(io.Discard, archive)
	if failure := cmd.Wait(); failure != nil {
		return cmp.Or(err, fmt.Errorf("mmdebstrap: %w; check the packages' names with `apt search`, and that this machine reaches Debian's mirrors", failure))
	}
	return err
}

func installMode(ctx context.Context, arch Arch) string {
	emulator := map[Arch]string{AMD64: "qemu-x86_64", ARM64: "qemu-aarch64"}[arch]
	switch {
	case arch != Native && missing(filepath.Join("/proc/sys/fs/binfmt_misc", emulator)):
		return ""
	case os.Geteuid() == 0 || exec.CommandContext(ctx, "mmdebstrap", "--unshare-helper", "/usr/bin/true").Run() == nil:
		return "unshare"
	}
	return ""
}
