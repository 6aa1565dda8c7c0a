package source

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// addDir reads through an os.Root, so that whoever owns the directory cannot
// swap in a link to a file that only the reader may read.
func (t *tree) addDir(name string) error {
	root, err := os.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	firstNames := map[[2]uint64]string{}
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{"proc", "sys", "dev", "run"}, name) && entry.IsDir() {
			return fs.SkipDir // a sandbox has its own, and a live system's are not files
		}
		if err == nil {
			err = t.addFile(root, name, firstNames)
		}
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; make it readable, or leave it out with tar and add the archive", err)
		}
		return err
	})
}

func (t *tree) addFile(root *os.Root, name string, firstNames map[[2]uint64]string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	st, _ := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{Name: name, Mode: int64(st.Mode), Uid: int(st.Uid), Gid: int(st.Gid), ModTime: info.ModTime()}
	if inode := [2]uint64{st.Dev, st.Ino}; info.Mode().IsRegular() && st.Nlink > 1 {
		if header.Linkname = firstNames[inode]; header.Linkname != "" {
			header.Typeflag = tar.TypeLink
			return t.add(header, nil)
		}
		firstNames[inode] = name
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
	case 0:
		content, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer content.Close()
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return t.add(header, content)
	}
	return t.add(header, nil)
}
