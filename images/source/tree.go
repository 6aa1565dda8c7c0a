// Package source turns a registry's image, an archive, a directory or a list of
// Debian packages into chunks and a manifest.
//
// It runs in the user's own command, with their rights and credentials. An
// archive is never unpacked: its names go only into a tree in memory, so they
// cannot lead anywhere.
package source

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"nightgrid/internal/manifest"
)

const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
	maxHops  = 40 // as in Linux
)

// file is an inode: hard links share one.
type file struct {
	manifest.Entry
	pieces   []*manifest.Piece // filled in by the packer
	children map[string]*link
}

// link is a name, and the last layer that used it.
type link struct {
	*file
	layer int
}

// tree is an image while it is being read.
type tree struct {
	*packer
	root    *file
	layer   int // zero in a plain archive, where whiteouts are ordinary names
	entries int
	bytes   int64
}

func newDir() *file {
	return &file{Entry: manifest.Entry{Mode: syscall.S_IFDIR | 0o755}, children: map[string]*link{}}
}

func (t *tree) addTar(archive io.Reader) error {
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("it is damaged, cut short or no tar archive (%w); make or copy it again", err)
		}
		if err := t.add(header, entries); err != nil {
			return err
		}
	}
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	if err := t.place(header, content); err != nil {
		return fmt.Errorf("%.100q: %w", header.Name, err)
	}
	return nil
}

func split(name string) ([]string, error) {
	parts := slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
	switch {
	case slices.Contains(parts, ".."):
		return nil, errors.New("it leads out of the image; make the archive from inside its root directory")
	case len(parts) >= manifest.MaxDepth || slices.ContainsFunc(parts, func(part string) bool { return !manifest.ValidName(part) }):
		return nil, fmt.Errorf("a path can have %d levels of %d bytes; shorten it", manifest.MaxDepth-1, manifest.MaxName)
	}
	return parts, nil
}

func (t *tree) place(header *tar.Header, content io.Reader) error {
	parts, err := split(header.Name)
	if err != nil || len(parts) == 0 || header.Typeflag == tar.TypeXGlobalHeader {
		return err // everyone must be able to enter the root, whatever it was
	}
	if t.entries++; t.entries > manifest.MaxEntries || header.Size > manifest.MaxBytes-t.bytes {
		return fmt.Errorf("an image can have %d files and 1 TiB; put data outside it", manifest.MaxEntries)
	}
	t.bytes += max(0, header.Size)
	name := parts[len(parts)-1]
	dir, err := t.enter(parts[:len(parts)-1])
	if err != nil {
		return err
	}
	if hidden, marks := strings.CutPrefix(name, whiteout); marks && t.layer > 0 {
		if name == opaque {
			t.dropOlderIn(dir)
		} else if dir.children[hidden] != nil {
			t.dropOlder(dir, hidden)
		}
		return nil
	}
	made, err := t.make(header, content)
	if old := dir.children[name]; made != nil && made.IsDir() && old != nil && old.IsDir() {
		made.children = old.children
	}
	if delete(dir.children, name); made != nil {
		dir.children[name] = &link{made, t.layer}
	}
	return err
}

// dropOlder applies a whiteout, which spares what its own layer has added.
func (t *tree) dropOlder(dir *file, name string) {
	found := dir.children[name]
	if found.layer < t.layer {
		delete(dir.children, name)
		return
	}
	t.dropOlderIn(found.file)
}

func (t *tree) dropOlderIn(dir *file) {
	for name := range dir.children {
		t.dropOlder(dir, name)
	}
}

// enter makes the directories that are missing, and follows links inside the tree.
func (t *tree) enter(parts []string) (*file, error) {
	dir, at := t.root, "/"
	for hops := 0; len(parts) > 0; {
		next := dir.children[parts[0]]
		if next == nil {
			next = &link{file: newDir()}
			dir.children[parts[0]] = next
			t.entries++
		}
		switch {
		case next.IsDir():
			next.layer, dir, at, parts = t.layer, next.file, path.Join(at, parts[0]), parts[1:]
		case next.Target == "" || hops == maxHops:
			return nil, fmt.Errorf("%.100q is no directory; make the archive again", path.Join(at, parts[0]))
		default:
			if path.IsAbs(next.Target) {
				at = "/"
			}
			target, err := split(path.Join(at, next.Target, path.Join(parts[1:]...)))
			if err != nil {
				return nil, err
			}
			dir, at, parts, hops = t.root, "/", target, hops+1
		}
	}
	return dir, nil
}

// make gives nil for a device, since a sandbox has its own.
func (t *tree) make(header *tar.Header, content io.Reader) (made *file, err error) {
	made = &file{Entry: manifest.Entry{Mode: uint32(header.Mode & 0o7777), UID: uint32(header.Uid), GID: uint32(header.Gid), Modified: max(0, header.ModTime.Unix())}}
	switch header.Typeflag {
	case tar.TypeDir:
		made.Mode, made.children = made.Mode|syscall.S_IFDIR, map[string]*link{}
	case tar.TypeSymlink:
		if header.Linkname == "" || len(header.Linkname) > manifest.MaxTarget {
			return nil, errors.New("the link's target is empty or too long; make the archive again")
		}
		made.Mode, made.Target, made.Size = syscall.S_IFLNK|0o777, header.Linkname, int64(len(header.Linkname))
	case tar.TypeFifo:
		made.Mode |= syscall.S_IFIFO
	case tar.TypeLink:
		return t.linked(header.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		made.Mode, made.Size = made.Mode|syscall.S_IFREG, header.Size
		made.pieces, err = t.cut(content, header.Size)
	default:
		return nil, nil
	}
	return made, err
}

func (t *tree) linked(name string) (*file, error) {
	if parts, err := split(name); err == nil && len(parts) > 0 {
		if dir, err := t.enter(parts[:len(parts)-1]); err == nil {
			if found := dir.children[parts[len(parts)-1]]; found != nil && !found.IsDir() {
				return found.file, nil
			}
		}
	}
	return nil, fmt.Errorf("it is a hard link to %.100q, which is no file of the image; make the archive again", name)
}
