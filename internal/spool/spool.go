// Package spool keeps what jobs print, and the input that `run` has for them,
// within each user's quota.
//
// A job's directory is UID/JOB. In it, TASK.ATTEMPT is the output of that attempt, and of
// those that woke from its saves, as records of one byte for the descriptor, four for the length, and the data.
package spool

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Limits bounds what is kept.
type Limits struct {
	Task quantity.Bytes // one attempt's output
	User quantity.Bytes
}

// Store is the spool's directory.
type Store struct {
	Copies Copies // may be nil
	dir    string
	limits func() Limits
	quotas disk.Quotas
}

// Copies keeps the spool elsewhere too.
type Copies interface {
	// Grown returns once the copies have a file from an offset on.
	Grown(path string, from int64, sync bool)
	// Removed does not wait.
	Removed(path string)
}

// ErrGap is a write beyond what this head has of a file.
var ErrGap = errors.New("the head lost part of it in a crash")

// Reload takes notice of files that were copied in.
func (s *Store) Reload() { s.quotas.Recount() }

func (j Job) grown(path string, from int64, sync bool) {
	if j.store.Copies != nil {
		j.store.Copies.Grown(path, from, sync)
	}
}

// New keeps the spool beneath dir, which users must not be able to enter.
func New(dir string, limits func() Limits) *Store {
	return &Store{dir: dir, limits: limits}
}

// Job is one job's part of the spool.
type Job struct {
	store *Store
	dir   string
}

// Job names a job's part, which need not exist.
func (s *Store) Job(uid uint32, id job.ID) Job {
	return Job{s, filepath.Join(s.dir, strconv.Itoa(int(uid)), strconv.FormatUint(uint64(id), 10))}
}

// charge adds to what the job's owner has in the spool, if that stays in quota.
func (j Job) charge(size int64) bool {
	return j.store.quotas.Charge(filepath.Dir(j.dir), size, j.store.limits().User)
}

func (j Job) create(name string) (*os.File, error) {
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(j.dir, name), os.O_RDWR|os.O_CREATE, 0o600)
}

// writeAt may repeat a write that was cut off, and charges only for growth.
func (j Job) writeAt(file *os.File, data []byte, offset int64) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	growth := max(0, offset+int64(len(data))-info.Size())
	switch {
	case offset < 0 || offset > info.Size():
		return ErrGap
	case !disk.HasRoom(file):
		return errors.New("the head's disk is full; free some space there")
	case !j.charge(growth):
		return fmt.Errorf("your jobs' logs have reached your quota of %v; free it with `nightgrid logs --delete ID`", j.store.limits().User)
	}
	if _, err := file.WriteAt(data, offset); err != nil {
		j.charge(-growth)
		return errors.Join(err, file.Truncate(info.Size()))
	}
	j.grown(file.Name(), offset, false)
	return nil
}

func (j Job) remove(path string) error {
	if _, err := os.Stat(path); err == nil && j.store.Copies != nil {
		defer j.store.Copies.Removed(path)
	}
	return j.store.quotas.Remove(filepath.Dir(j.dir), path)
}

// Delete removes all that is kept of the job.
func (j Job) Delete() error { return j.remove(j.dir) }
