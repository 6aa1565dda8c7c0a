// Package mirror keeps copies of a head's logs, saved states and images on other members.
//
// A copy has its original's time of change. Of two versions the later wins, and an empty one never does.
// A deletion that some member has missed leaves a tombstone, so that its copy is not taken back.
package mirror

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/disk"
)

const (
	tombstones = "deleted"
	// tombstoneLife is how long a member may stay away.
	tombstoneLife = 366 * 24 * time.Hour
)

// File is one version of a file.
type File struct {
	Name     string `cbor:"1,keyasint"`
	Size     int64  `cbor:"2,keyasint"`
	Modified int64  `cbor:"3,keyasint"` // in nanoseconds
}

func describe(name string, info fs.FileInfo) File {
	return File{name, info.Size(), info.ModTime().UnixNano()}
}

func (f File) outdates(other File) bool {
	return f.Size > 0 && (other.Size == 0 || f.Modified > other.Modified)
}

// Piece is the end of a file, whose bytes go beside it.
type Piece struct {
	File `cbor:"1,keyasint"`
	From int64 `cbor:"2,keyasint,omitempty"`
	Sync bool  `cbor:"3,keyasint,omitempty"`
}

// Tree is a member's own files.
type Tree struct {
	*os.Root
	// Scratch is a directory within it for files that are not yet whole.
	Scratch string
}

// list gives the files at or beneath a name, the deepest first: an image's chunks must come before its catalogue.
func (t Tree) list(name string) (files []File, err error) {
	err = fs.WalkDir(t.FS(), name, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				files = append(files, describe(name, info))
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	slices.SortStableFunc(files, func(a, b File) int { return strings.Count(b.Name, "/") - strings.Count(a.Name, "/") })
	return files, err
}

// read opens a file's end as it is now.
func (t Tree) read(name string, from int64) (Piece, io.Reader, io.Closer, error) {
	file, err := t.Open(name)
	if err != nil {
		return Piece{}, nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return Piece{}, nil, nil, errors.Join(err, file.Close())
	}
	from = min(from, info.Size())
	return Piece{File: describe(name, info), From: from}, io.NewSectionReader(file, from, info.Size()-from), file, nil
}

var errGap = errors.New("the copy lacks the file's beginning")

// write replaces a file only by a whole one, and adds an end in place.
func (t Tree) write(piece Piece, content io.Reader) error {
	name, flags := piece.Name, os.O_WRONLY
	if piece.From == 0 {
		name, flags = path.Join(t.Scratch, rand.Text()), os.O_WRONLY|os.O_CREATE
		defer t.Remove(name) //nolint:errcheck // it has usually been renamed
	} else if info, err := t.Stat(name); err != nil || info.Size() < piece.From {
		return errGap
	}
	file, err := t.OpenFile(name, flags, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if int64(disk.Free(file)-disk.Reserve) < piece.Size-piece.From {
		return errors.New("its disk is full; free some space there")
	}
	if _, err := io.CopyN(io.NewOffsetWriter(file, piece.From), content, piece.Size-piece.From); err != nil {
		return err
	}
	if err = errors.Join(file.Truncate(piece.Size), t.Chtimes(name, time.Time{}, time.Unix(0, piece.Modified))); err == nil && piece.Sync {
		err = file.Sync()
	}
	if err == nil && piece.From == 0 {
		err = errors.Join(t.MkdirAll(path.Dir(piece.Name), 0o700), t.Rename(name, piece.Name))
	}
	for dir := piece.Name; piece.Sync && err == nil && dir != "."; {
		dir = path.Dir(dir)
		err = disk.Sync(path.Join(t.Name(), dir))
	}
	return err
}

func (t Tree) sync() error {
	dir, err := t.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// remove takes the directories with it that are left empty, but for the top one.
func (t Tree) remove(name string) error {
	err := t.RemoveAll(name)
	for name = path.Dir(name); strings.Count(name, "/") > 1 && t.Remove(name) == nil; {
		name = path.Dir(name)
	}
	return err
}

func (t Tree) leaveTombstone(name string) error {
	return cmp.Or(t.MkdirAll(tombstones, 0o700), t.WriteFile(path.Join(tombstones, url.PathEscape(name)), []byte(name), 0o600))
}

// bury deletes what is older than its tombstone.
func (t Tree) bury() error {
	stones, err := t.list(tombstones)
	for _, stone := range stones {
		name, _ := url.PathUnescape(path.Base(stone.Name))
		files, _ := t.list(name)
		for _, file := range files {
			if file.Modified <= stone.Modified {
				err = errors.Join(err, t.remove(file.Name))
			}
		}
		if time.Since(time.Unix(0, stone.Modified)) > tombstoneLife {
			err = errors.Join(err, t.Remove(stone.Name))
		}
	}
	return err
}
