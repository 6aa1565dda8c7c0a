package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const (
	debianName = "debian"
	criuName   = "sleep"
)

func (c Cache) systemDir(name string, arch Arch) string {
	return filepath.Join(string(c), name+"-"+string(arch))
}

// Debian gives the directory of the small image, and whether it is there yet.
func (c Cache) Debian(arch Arch) (dir string, present bool) {
	dir = c.systemDir(debianName, arch)
	return dir, !missing(dir)
}

// EnsureDebian fetches the small image, unless it is there.
func (c Cache) EnsureDebian(ctx context.Context, arch Arch, progress io.Writer) (string, error) {
	return c.System(ctx, debianName, arch, strings.Fields(basics+" xz-utils libstdc++6 libgomp1 python3"), progress)
}

// CRIU gives the directory of the system that nodes save jobs with, and whether it is there yet.
func (c Cache) CRIU(arch Arch) (dir string, present bool) {
	dir = c.systemDir(criuName, arch)
	return dir, !missing(dir)
}

// plainTar keeps CRIU from piping /tmp through gzip, at a fraction of the link's speed. It is compressed later anyway.
const plainTar = `#!/bin/sh
for word; do shift; [ "$word" = --gzip ] || set -- "$@" "$word"; done
exec /usr/bin/tar --blocking-factor=256 --format=posix "$@"
`

// EnsureCRIU fetches that system, unless it is there.
func (c Cache) EnsureCRIU(ctx context.Context, arch Arch, progress io.Writer) (string, error) {
	dir, _ := c.CRIU(arch)
	return dir, c.ensure(dir, func(_, root string) error {
		fmt.Fprintf(progress, "Fetching CRIU for %s from Debian 13.\n", arch)
		err := unpackSystem(ctx, arch, root, []string{"criu", "tar", "dash"}, progress)
		for _, name := range []string{"proc", "sys", "dev", "run", "tmp", "usr/local/bin"} {
			err = errors.Join(err, os.MkdirAll(filepath.Join(root, name), 0o755))
		}
		return errors.Join(err, os.RemoveAll(filepath.Join(root, "usr/share")), os.WriteFile(filepath.Join(root, "usr/local/bin/tar"), []byte(plainTar), 0o755))
	})
}

// Installed returns the directory of a Debian 13 that is really installed, with
// systemd and a kernel, as a PC's own system is. It needs root.
func (c Cache) Installed(ctx context.Context, progress io.Writer) (string, error) {
	dir := c.systemDir("installed", Native)
	return dir, c.ensure(dir, func(_, root string) error {
		fmt.Fprintln(progress, "Installing Debian 13 for a virtual PC.")
		return bootstrap(ctx, Native, root, nil, progress, "--mode=root", "--variant=apt",
			"--include=systemd-sysv,udev,dbus,libpam-systemd,login,nbd-client,systemd-boot-efi,zstd,linux-image-"+string(Native))
	})
}

// System returns the directory of a Debian 13 root with the packages and all
// that they need, and fetches it first if the cache has none by that name.
// None of the packages' scripts is run, so it suits any architecture.
func (c Cache) System(ctx context.Context, name string, arch Arch, packages []string, progress io.Writer) (string, error) {
	dir := c.systemDir(name, arch)
	return dir, c.ensure(dir, func(_, root string) error {
		fmt.Fprintf(progress, "Fetching a small %s system from Debian 13.\n", arch)
		return unpackSystem(ctx, arch, root, packages, progress)
	})
}

func unpackSystem(ctx context.Context, arch Arch, root string, packages []string, progress io.Writer) error {
	if err := bootstrap(ctx, arch, root, nil, progress, "--include="+strings.Join(packages, ",")); err != nil {
		return err
	}
	// What the packages' scripts would have made.
	for link, target := range map[string]string{"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib", "lib64": "usr/lib64", "usr/bin/awk": "mawk"} {
		_ = os.Symlink(target, filepath.Join(root, link)) // a package may have brought it
	}
	return errors.Join(
		// mmdebstrap leaves the head's own apt settings, which may hold passwords.
		os.RemoveAll(filepath.Join(root, "etc/apt")), os.RemoveAll(filepath.Join(root, "dev")), os.RemoveAll(filepath.Join(root, "var")),
		os.WriteFile(filepath.Join(root, "etc/passwd"), []byte("nobody:x:65534:65534::/:/bin/false\n"), 0o644),
		os.WriteFile(filepath.Join(root, "etc/group"), []byte("nogroup:x:65534:\n"), 0o644),
	)
}
