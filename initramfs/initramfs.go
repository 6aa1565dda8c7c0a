// Package initramfs assembles what a node unpacks as its root: the agent as
// /init, drivers from a boot kit, and a ticket for this one boot.
//
// The kernel unpacks any number of archives in a row. Each part is therefore
// built once, and an initramfs is just a list of parts. The same inputs always
// give the same bytes.
package initramfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/klauspost/compress/zstd"
	"github.com/u-root/u-root/pkg/cpio"

	"nightgrid/images"
	"nightgrid/internal/drivers"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

// Agent is the part that holds the agent's program. It is compressed, so it
// must come last: a plain part must start at a multiple of four bytes.
func Agent(program []byte) ([]byte, error) {
	return Compressed(cpio.Directory("/dev", 0o755), cpio.CharDev("/dev/console", 0o600, 5, 1), File("/init", program, 0o755))
}

// Compressed is a part that no plain one may follow.
func Compressed(records ...cpio.Record) ([]byte, error) {
	archive, err := Archive(records...)
	if err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderCRC(false))
	if err != nil {
		return nil, err
	}
	return encoder.EncodeAll(archive, nil), encoder.Close()
}

// Drivers is the part that holds some of a kit's modules, which are compressed
// already.
func Drivers(kit *images.Kit, index drivers.Index) ([]byte, error) {
	encoded, err := wire.Marshal(index)
	if err != nil {
		return nil, err
	}
	records := []cpio.Record{cpio.Directory(path.Dir(drivers.Dir), 0o755), cpio.Directory(drivers.Dir, 0o755), File(drivers.IndexFile, encoded, 0o644)}
	for _, module := range index {
		content, err := os.ReadFile(kit.ModulePath(module))
		if err != nil {
			return nil, fmt.Errorf("read the boot kit: %w; run `nightgrid kit fetch`", err)
		}
		records = append(records, File(path.Join(drivers.Dir, module.File), content, 0o644))
	}
	return Archive(records...)
}

// Ticket is the part that differs for each boot.
func Ticket(ticket link.Ticket) ([]byte, error) {
	encoded, err := wire.Marshal(ticket)
	if err != nil {
		return nil, err
	}
	return Archive(File(link.TicketFile, encoded, 0o600))
}

// File is the record of a regular file.
func File(name string, content []byte, mode uint64) cpio.Record {
	return cpio.StaticRecord(content, cpio.Info{Name: name, Mode: cpio.S_IFREG | mode})
}

// Archive is a plain part. A directory must come before what is in it.
func Archive(records ...cpio.Record) ([]byte, error) {
	cpio.MakeAllReproducible(records)
	var archive bytes.Buffer
	writer := cpio.Newc.Writer(&archive)
	err := errors.Join(cpio.WriteRecords(writer, records), cpio.WriteTrailer(writer))
	return archive.Bytes(), err
}
