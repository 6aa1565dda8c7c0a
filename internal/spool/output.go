package spool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

const headerSize = 5

func outputName(attempt job.Attempt) string {
	return fmt.Sprintf("%d.%d", attempt.Task, attempt.Number)
}

// Writer stores one attempt's output.
type Writer struct {
	job  Job
	file *os.File
}

// Writer opens an attempt's output, keeping what it holds.
func (j Job) Writer(attempt job.Attempt) (*Writer, error) {
	file, err := j.create(outputName(attempt))
	return &Writer{j, file}, err
}

// Put stores a chunk and returns the offset of the next. The same chunk again
// changes nothing.
func (w *Writer) Put(chunk link.Chunk, data []byte) (int64, error) {
	if chunk.Sync {
		if info, err := w.file.Stat(); err == nil && info.Size() < chunk.Offset {
			return 0, ErrGap
		}
		defer w.job.grown(w.file.Name(), chunk.Offset, true)
		user := filepath.Dir(w.job.dir)
		return chunk.Offset, errors.Join(w.file.Sync(), disk.Sync(w.job.dir), disk.Sync(user), disk.Sync(filepath.Dir(user)))
	}
	record := binary.BigEndian.AppendUint32(append(make([]byte, 0, headerSize+len(data)), byte(chunk.Descriptor)), uint32(len(data)))
	record = append(record, data...)
	next := chunk.Offset + int64(len(record))
	if limit := w.job.store.limits().Task; next > int64(limit) {
		return 0, fmt.Errorf("it passed the limit of %v; send it to a file with --output", limit)
	}
	return next, w.job.writeAt(w.file, record, chunk.Offset)
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }

// Cut drops what was printed after a save, since it is printed again.
func (j Job) Cut(attempt job.Attempt, size int64) error {
	name := filepath.Join(j.dir, outputName(attempt))
	if info, err := os.Stat(name); err == nil && info.Size() > size {
		j.charge(size - info.Size())
		return os.Truncate(name, size)
	}
	return nil
}

// Reader follows one attempt's output.
type Reader struct {
	path   string
	offset int64
}

// Reader starts at the beginning of an attempt's output, which need not exist yet.
func (j Job) Reader(attempt job.Attempt) *Reader {
	return &Reader{path: filepath.Join(j.dir, outputName(attempt))}
}

// Drain passes on every whole record that has arrived since the last call.
// The data is valid only during the call of use.
func (r *Reader) Drain(use func(link.Descriptor, []byte) error) error {
	file, err := os.Open(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	for buffer := make([]byte, 2*link.MaxChunk); ; {
		n, err := file.ReadAt(buffer, r.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		rest := buffer[:n]
		for len(rest) >= headerSize {
			end := headerSize + int(binary.BigEndian.Uint32(rest[1:]))
			if end > len(rest) {
				break
			}
			if err := use(link.Descriptor(rest[0]), rest[headerSize:end]); err != nil {
				return err
			}
			r.offset, rest = r.offset+int64(end), rest[end:]
		}
		if len(rest) == n {
			return nil
		}
	}
}
