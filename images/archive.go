package images

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"nightgrid/internal/quantity"
)

// An exported kit is a tar file in zstd, of the directories kit, system and criu.
const (
	archivedKit    = "kit"
	archivedSystem = "system"
	archivedCRIU   = "criu"

	maxArchiveSize  = 2 * quantity.GiB
	maxArchiveFiles = 100_000
)

// Export writes all that a head without Debian's mirrors needs for an architecture.
func (c Cache) Export(ctx context.Context, arch Arch, to, progress io.Writer) error {
	if _, err := c.Ensure(ctx, arch, progress); err != nil {
		return err
	}
	if _, err := c.EnsureDebian(ctx, arch, progress); err != nil {
		return err
	}
	return c.Share(arch, to)
}

// Share is Export of what is in the cache now.
func (c Cache) Share(arch Arch, to io.Writer) error {
	compressed, err := zstd.NewWriter(to)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressed)
	err = errors.Join(pack(archive, c.kitDir(arch), archivedKit), pack(archive, c.systemDir(criuName, arch), archivedCRIU))
	if system, present := c.Debian(arch); present {
		err = errors.Join(err, pack(archive, system, archivedSystem))
	}
	return errors.Join(err, archive.Close(), compressed.Close())
}

func pack(archive *tar.Writer, dir, as string) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		target, _ := os.Readlink(filepath.Join(dir, name))
		header, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		header.Name = path.Join(as, name)
		if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
			return err
		}
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(archive, file)
		return err
	})
}

// Import puts an exported kit in place of the cached one. After any error that is untouched.
func (c Cache) Import(from io.Reader) (kit *Kit, err error) {
	err = c.work(func(work string) error {
		err := unpack(from, work)
		if err == nil {
			kit, err = openKit(filepath.Join(work, archivedKit))
		}
		if err == nil {
			err = kit.check()
		}
		if err != nil {
			return fmt.Errorf("this is not a whole boot kit: %w; write one with `nightgrid kit export`, and copy it again", err)
		}
		// Running jobs may be reading a system that is there already.
		for archived, name := range map[string]string{archivedSystem: debianName, archivedCRIU: criuName} {
			if from, to := filepath.Join(work, archived), c.systemDir(name, kit.Arch); missing(to) && !missing(from) {
				err = errors.Join(err, putInPlace(from, to))
			}
		}
		return errors.Join(err, putInPlace(kit.dir, c.kitDir(kit.Arch)))
	})
	if err != nil {
		return nil, err
	}
	return c.Open(kit.Arch)
}

func unpack(from io.Reader, dir string) error {
	plain, err := zstd.NewReader(from, zstd.WithDecoderMaxWindow(uint64(128*quantity.MiB)))
	if err != nil {
		return err
	}
	defer plain.Close()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive, size := tar.NewReader(plain), int64(0)
	for count := 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.CopyN(io.Discard, plain, int64(quantity.MiB)) // the checksum comes last
			if errors.Is(err, io.EOF) {
				return nil
			}
		}
		if err != nil || header == nil {
			return cmp.Or(err, errors.New("something follows its end"))
		}
		if size += header.Size; header.Size > int64(maxArchiveSize) || size > int64(maxArchiveSize) || count > maxArchiveFiles {
			return fmt.Errorf("it holds more than %v or %d files", maxArchiveSize, maxArchiveFiles)
		}
		if err := unpackOne(root, header, archive); err != nil {
			return err
		}
	}
}

func unpackOne(root *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	switch mode := header.FileInfo().Mode(); {
	case mode.IsDir():
		return root.MkdirAll(name, 0o755)
	case mode.IsRegular():
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Chmod(mode.Perm()&0o755), file.Close())
	case mode&fs.ModeSymlink != 0 && (strings.HasPrefix(name, archivedSystem+"/") || strings.HasPrefix(name, archivedCRIU+"/")):
		return root.Symlink(header.Linkname, name)
	}
	return fmt.Errorf("%.80q is no plain file", name)
}

// check makes sure that the head, which serves a kit's files, serves no others.
func (k *Kit) check() error {
	files := append([]File{Kernel, Shim, GRUB}, k.PiFiles...)
	for _, module := range k.Drivers {
		files = append(files, moduleFile(module))
		for _, name := range module.Firmware {
			files = append(files, firmwareFile(name))
		}
	}
	if k.Arch.EFI() == "" {
		return fmt.Errorf("it is for the architecture %.20q", k.Arch)
	}
	for _, file := range files {
		if _, err := os.Stat(k.Path(file)); err != nil || !filepath.IsLocal(string(file)) {
			return fmt.Errorf("it lacks %.80q", file)
		}
	}
	return fs.WalkDir(os.DirFS(k.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type()&fs.ModeSymlink != 0 {
			return fmt.Errorf("%.80q is no plain file", name)
		}
		return err
	})
}
