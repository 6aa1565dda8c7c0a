package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Cache is the directory that holds the kits.
type Cache string

// DefaultCache is $NIGHTGRID_CACHE, or the usual place for this user.
func DefaultCache() Cache {
	if dir := os.Getenv("NIGHTGRID_CACHE"); dir != "" {
		absolute, _ := filepath.Abs(dir)
		return Cache(absolute)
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
func (c Cache) Open(arch Arch) (*Kit, error) { return openKit(c.kitDir(arch)) }

// Ensure returns the cached kit, and fetches it first if there is none.
func (c Cache) Ensure(ctx context.Context, arch Arch, progress io.Writer) (*Kit, error) {
	err := c.ensure(c.kitDir(arch), func(work, built string) error { return Source{Arch: arch}.build(ctx, work, built, progress) })
	if err != nil {
		return nil, err
	}
	return c.complete(ctx, arch, progress)
}

func (c Cache) complete(ctx context.Context, arch Arch, progress io.Writer) (*Kit, error) {
	if _, err := c.EnsureCRIU(ctx, arch, progress); err != nil {
		return nil, err
	}
	return c.Open(arch)
}

// Fetch replaces the cached kit.
func (c Cache) Fetch(ctx context.Context, source Source, progress io.Writer) (*Kit, error) {
	if err := c.work(func(work string) error {
		return buildInPlace(work, c.kitDir(source.Arch), func(work, built string) error { return source.build(ctx, work, built, progress) })
	}); err != nil {
		return nil, err
	}
	return c.complete(ctx, source.Arch, progress)
}

func missing(name string) bool {
	_, err := os.Stat(name)
	return errors.Is(err, fs.ErrNotExist)
}

func (c Cache) ensure(dir string, build func(work, built string) error) error {
	if !missing(dir) {
		return nil
	}
	return c.work(func(work string) error {
		if !missing(dir) {
			return nil // another process fetched it meanwhile
		}
		return buildInPlace(work, dir, build)
	})
}

func buildInPlace(work, dir string, build func(work, built string) error) error {
	built := filepath.Join(work, "built")
	if err := os.Mkdir(built, 0o755); err != nil {
		return err
	}
	if err := build(work, built); err != nil {
		return err
	}
	return putInPlace(built, dir)
}

// work lends an empty directory in the cache, to one process at a time.
func (c Cache) work(use func(dir string) error) error {
	dir := filepath.Join(string(c), "partial")
	err := os.MkdirAll(string(c), 0o755)
	var lock *os.File
	if err == nil {
		lock, err = os.Open(string(c))
	}
	if err == nil {
		defer lock.Close()
		err = errors.Join(unix.Flock(int(lock.Fd()), unix.LOCK_EX), os.RemoveAll(dir), os.Mkdir(dir, 0o755))
	}
	if err != nil {
		return fmt.Errorf("write the cache of boot kits: %w; run it with sudo, or set NIGHTGRID_CACHE", err)
	}
	defer os.RemoveAll(dir)
	return use(dir)
}

func putInPlace(built, dir string) error {
	how := uint(unix.RENAME_EXCHANGE)
	if missing(dir) {
		how = 0
	}
	opened, err := os.OpenFile(built, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err == nil {
		defer opened.Close()
		err = errors.Join(unix.Syncfs(int(opened.Fd())), unix.Renameat2(unix.AT_FDCWD, built, unix.AT_FDCWD, dir, how))
	}
	if err != nil {
		return fmt.Errorf("put %s in place: %w", dir, err)
	}
	return nil
}
