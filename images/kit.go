// Package images keeps what nodes boot from.
//
// A boot kit is a directory of Debian 13's stock signed files for one
// architecture. It is data: the head serves it and never runs it. A kit in the
// cache is always whole, because it is built elsewhere and renamed into place.
package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"nightgrid/internal/drivers"
)

// Arch is a processor architecture, as Debian and Go both name it.
type Arch string

// AMD64 is PCs.
const AMD64 Arch = "amd64"

// File is a file of a kit.
type File string

// The files that firmware and loaders fetch.
const (
	Kernel File = "vmlinuz"
	Shim   File = "shim.efi"
	GRUB   File = "grub.efi"
	IPXE   File = "undionly.kpxe"
)

const (
	kitFormat    = 1
	manifestName = "kit.json"
	modulesDir   = "modules"
)

// Kit is an opened boot kit.
type Kit struct {
	Format   int           `json:"format"`
	Arch     Arch          `json:"arch"`
	Release  string        `json:"release"`  // of the kernel
	Packages []string      `json:"packages"` // the files that it was made from
	Drivers  drivers.Index `json:"drivers"`

	dir string
}

// Path is where one of the kit's files is.
func (k *Kit) Path(file File) string { return filepath.Join(k.dir, string(file)) }

// ModulePath is where a module of the kit's index is.
func (k *Kit) ModulePath(module drivers.Module) string {
	return filepath.Join(k.dir, modulesDir, module.File)
}

// Cache is the directory that holds the kits.
type Cache string

// DefaultCache is $NIGHTGRID_CACHE, or the usual place for this user.
func DefaultCache() Cache {
	if dir := os.Getenv("NIGHTGRID_CACHE"); dir != "" {
		return Cache(dir)
	}
	if dir, err := os.UserCacheDir(); err == nil && os.Geteuid() != 0 {
		return Cache(filepath.Join(dir, "nightgrid"))
	}
	return "/var/cache/nightgrid"
}

func (c Cache) kitDir(arch Arch) string { return filepath.Join(string(c), "kit-"+string(arch)) }

// Manifest is a file that changes whenever the cached kit does.
func (c Cache) Manifest(arch Arch) string { return filepath.Join(c.kitDir(arch), manifestName) }

// Open returns the cached kit. The error is fs.ErrNotExist if there is none.
func (c Cache) Open(arch Arch) (*Kit, error) {
	kit := &Kit{dir: c.kitDir(arch)}
	manifest, err := os.ReadFile(kit.Path(manifestName))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(manifest, kit); err != nil || kit.Format != kitFormat {
		return nil, fmt.Errorf("the boot kit in %s is damaged or from a later release; run `nightgrid kit fetch`", kit.dir)
	}
	return kit, nil
}

// Ensure returns the cached kit, and fetches it first if there is none.
func (c Cache) Ensure(ctx context.Context, arch Arch, progress io.Writer) (*Kit, error) {
	if kit, err := c.Open(arch); !errors.Is(err, fs.ErrNotExist) {
		return kit, err
	}
	return c.install(arch, func(work, kitDir string) error {
		if _, err := c.Open(arch); err == nil {
			return errUnchanged // another process fetched it meanwhile
		}
		return fetch(ctx, arch, work, kitDir, progress)
	})
}

// Fetch replaces the cached kit with one of Debian's current packages.
func (c Cache) Fetch(ctx context.Context, arch Arch, progress io.Writer) (*Kit, error) {
	return c.install(arch, func(work, kitDir string) error { return fetch(ctx, arch, work, kitDir, progress) })
}

var errUnchanged = errors.New("the cached one stays")

func (c Cache) install(arch Arch, build func(work, kitDir string) error) (*Kit, error) {
	if err := c.replace(c.kitDir(arch), build); err != nil {
		return nil, err
	}
	return c.Open(arch)
}

// replace has build fill a directory beside dir, and swaps the two.
func (c Cache) replace(dir string, build func(work, built string) error) error {
	err := os.MkdirAll(string(c), 0o755)
	var lock *os.File
	if err == nil {
		lock, err = os.Open(string(c))
	}
	if err != nil {
		return fmt.Errorf("open the cache of boot kits: %w; set NIGHTGRID_CACHE to a directory that you can write", err)
	}
	defer lock.Close()
	work := filepath.Join(string(c), "partial")
	built := filepath.Join(work, "built")
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(built, 0o755)); err != nil {
		return fmt.Errorf("write the cache of boot kits: %w; run it with sudo, or set NIGHTGRID_CACHE", err)
	}
	if err := build(work, built); errors.Is(err, errUnchanged) {
		return nil
	} else if err != nil {
		return err
	}
	how := uint(unix.RENAME_EXCHANGE)
	if _, err := os.Stat(dir); err != nil {
		how = 0
	}
	if err := errors.Join(unix.Syncfs(int(lock.Fd())), unix.Renameat2(unix.AT_FDCWD, built, unix.AT_FDCWD, dir, how)); err != nil {
		return fmt.Errorf("put %s in place: %w", dir, err)
	}
	return nil
}
