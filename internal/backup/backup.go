// Package backup is the file that `nightgrid head backup` writes: tar in zstd,
// with a Label and then plain files.
package backup

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"

	"nightgrid/internal/disk"
	"nightgrid/internal/quantity"
)

const (
	format    = 1
	labelName = "backup.json"
	maxLabel  = 8 << 20 // a config of 1 MiB, escaped
)

// Label is what a backup says of itself.
type Label struct {
	Format int       `json:"format"`
	Made   time.Time `json:"made"`
	Config string    `json:"config"`
}

// Writer makes a backup. One that is not closed cannot be read.
type Writer struct {
	archive    *tar.Writer
	compressed *zstd.Encoder
}

// NewWriter starts with the label.
func NewWriter(to io.Writer, label Label) (*Writer, error) {
	compressed, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	w := &Writer{tar.NewWriter(compressed), compressed}
	label.Format = format
	encoded, err := json.Marshal(label)
	if err == nil {
		err = w.archive.WriteHeader(&tar.Header{Name: labelName, Size: int64(len(encoded)), Mode: 0o600, ModTime: label.Made})
	}
	if err == nil {
		_, err = w.archive.Write(encoded)
	}
	return w, err
}

// AddTree adds the files beneath a name in dir, in the order of their names.
// They may come, grow and go meanwhile.
func (w *Writer) AddTree(dir, name string) error {
	return fs.WalkDir(os.DirFS(dir), name, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = w.addFile(dir, name)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (w *Writer) addFile(dir, name string) error {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = w.archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o600, ModTime: info.ModTime()})
	}
	if err != nil {
		return err
	}
	copied, err := io.CopyN(w.archive, file, info.Size())
	if errors.Is(err, io.EOF) { // a log that was cut back, in which zeros are empty records
		_, err = w.archive.Write(make([]byte, info.Size()-copied))
	}
	return err
}

// Close ends the backup.
func (w *Writer) Close() error { return errors.Join(w.archive.Close(), w.compressed.Close()) }

// Reader reads a backup.
type Reader struct {
	Label
	archive *tar.Reader
	plain   *zstd.Decoder
}

var errNoBackup = errors.New("this is no backup of a head; name a file that `nightgrid head backup` wrote")

// NewReader reads the label. The reader must be closed.
func NewReader(from io.Reader) (*Reader, error) {
	plain, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return nil, err
	}
	r := &Reader{archive: tar.NewReader(plain), plain: plain}
	header, err := r.archive.Next()
	switch {
	case errors.Is(err, zstd.ErrMagicMismatch), errors.Is(err, io.EOF), err == nil && (header.Name != labelName || header.Size > maxLabel):
		err = errNoBackup
	case err != nil || json.NewDecoder(r.archive).Decode(&r.Label) != nil:
		err = errDamaged
	case r.Format != format:
		err = fmt.Errorf("the backup has format %d, and this release reads %d; upgrade Nightgrid", r.Format, format)
	default:
		return r, nil
	}
	r.Close()
	return nil, err
}

// Close frees the reader's memory.
func (r *Reader) Close() { r.plain.Close() }

var errDamaged = errors.New("the backup is damaged or cut short; copy it again, or take an older one")

// Unpack writes the files into dir. They are true only if it succeeds.
func (r *Reader) Unpack(dir *os.Root) error {
	for {
		header, err := r.archive.Next()
		if errors.Is(err, io.EOF) {
			if _, err = io.Copy(io.Discard, r.plain); err == nil { // the checksum comes last
				return nil
			}
		}
		if err != nil || header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) {
			return errDamaged
		}
		if err := r.unpackFile(dir, header); err != nil {
			return err
		}
	}
}

func (r *Reader) unpackFile(dir *os.Root, header *tar.Header) error {
	if err := dir.MkdirAll(path.Dir(header.Name), 0o700); err != nil {
		return err
	}
	file, err := dir.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if disk.Free(file)-disk.Reserve < quantity.Bytes(header.Size) {
		return errors.New("the backup does not fit on the disk of the state directory; free some space there")
	}
	_, err = io.Copy(file, r.archive)
	if _, ofDisk := errors.AsType[*fs.PathError](err); err != nil && !ofDisk {
		return errDamaged
	}
	return err
}
