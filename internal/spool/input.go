package spool

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// A job's input is kept until the job ends, since a rerun reads it again.
const (
	inputName = "input"
	endName   = "input.end"
)

// PutInput stores a piece of the job's standard input. The same piece again
// changes nothing.
func (j Job) PutInput(offset int64, data []byte, end bool) error {
	file, err := j.create(inputName)
	if err != nil {
		return err
	}
	if err := errors.Join(j.writeAt(file, data, offset), file.Close()); err != nil || !end {
		return err
	}
	defer j.grown(filepath.Join(j.dir, endName), 0, false)
	return os.WriteFile(filepath.Join(j.dir, endName), []byte("\n"), 0o600) // an empty file is not copied
}

// ReadInput reads what has arrived from offset on, and whether that is all.
func (j Job) ReadInput(offset int64, buffer []byte) (n int, end bool, err error) {
	_, unfinished := os.Stat(filepath.Join(j.dir, endName))
	file, err := os.Open(filepath.Join(j.dir, inputName))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	defer file.Close()
	if n, err = file.ReadAt(buffer, offset); errors.Is(err, io.EOF) {
		return n, unfinished == nil, nil
	}
	return n, false, err
}

// DeleteInput frees the input of a job that has ended.
func (j Job) DeleteInput() error {
	return errors.Join(j.remove(filepath.Join(j.dir, endName)), j.remove(filepath.Join(j.dir, inputName)))
}
