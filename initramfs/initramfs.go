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
	return Compressed(cpio.CharDev("/dev/console", 0o600, 5, 1), File("/init", program, 0o755))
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

// Drivers is the part that holds some of a kit's modules and their firmware. It
// ends compressed, and so may be followed only by the agent.
func Drivers(kit *images.Kit, index drivers.Index) ([]byte, error) {
	encoded, err := wire.Marshal(index)
	read := func(name, from string) cpio.Record {
		content, readErr := os.ReadFile(from)
		err = errors.Join(err, readErr)
		return File(name, content, 0o644)
	}
	// The modules are compressed already.
	var modules []cpio.Record
	for _, module := range index {
		modules = append(modules, read(path.Join(drivers.Dir, module.File), kit.ModulePath(module)))
	}
	rest := []cpio.Record{File(drivers.IndexFile, encoded, 0o644)}
	for _, name := range index.Firmware() {
		rest = append(rest, read(path.Join(drivers.FirmwareDir, name), kit.FirmwarePath(name)))
	}
	if err != nil {
		return nil, fmt.Errorf("read the boot kit: %w; run `nightgrid kit fetch`", err)
	}
	plain, plainErr := Archive(modules...)
	compressed, err := Compressed(rest...)
	return append(plain, compressed...), errors.Join(plainErr, err)
}

// Microcode is the part for one kind of CPU, and may be empty. The kernel looks
// for it only at the very start.
func Microcode(kit *images.Kit, cpu string) ([]byte, error) {
	name, update := kit.Microcode(cpu)
	if name == "" {
		return nil, nil
	}
	return Archive(File(name, update, 0o644))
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

// Archive is a plain part, with the directories that its records are in.
func Archive(contents ...cpio.Record) ([]byte, error) {
	var records []cpio.Record
	made := map[string]bool{"/": true}
	var makeDir func(dir string)
	makeDir = func(dir string) {
		if !made[dir] {
			makeDir(path.Dir(dir))
			made[dir], records = true, append(records, cpio.Directory(dir, 0o755))
		}
	}
	for _, record := range contents {
		makeDir(path.Dir(record.Name))
		records = append(records, record)
	}
	cpio.MakeAllReproducible(records)
	var archive bytes.Buffer
	writer := cpio.Newc.Writer(&archive)
	err := errors.Join(cpio.WriteRecords(writer, records), cpio.WriteTrailer(writer))
	return archive.Bytes(), err
}
