// Package saves keeps the saved states of sleeping jobs on the head, within each
// user's quota. It stores bytes and never looks into them: nodes write the
// packs, and check them when they read.
//
// A task's directory is UID/JOB/TASK, and holds ATTEMPT.SERIAL and ATTEMPT.SERIAL.kept.
package saves

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

const keptSuffix = ".kept"

// Store is the directory of all saved states.
type Store struct {
	// Changed hears of each task's directory that has been pruned, as it is after each save.
	Changed func(dir string)

	dir    string
	quota  func() quantity.Bytes
	quotas disk.Quotas

	growing, pruning sync.Mutex
	owners           sync.Map // job.ID to uid, for the jobs that have a directory
}

// Open keeps the states beneath dir, which users must not be able to enter.
func Open(dir string, quota func() quantity.Bytes) *Store {
	s := &Store{dir: dir, quota: quota, Changed: func(string) {}}
	s.Reload()
	return s
}

// Reload takes notice of packs that were copied in.
func (s *Store) Reload() {
	s.quotas.Recount()
	for _, user := range numbered(s.dir) {
		for _, id := range numbered(s.userDir(uint32(user))) {
			s.owners.Store(job.ID(id), uint32(user))
		}
	}
}

func numbered(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir) // it is made by the first save
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func (s *Store) userDir(uid uint32) string { return filepath.Join(s.dir, fmt.Sprint(uid)) }

// Task is one task's part of the store, which need not exist.
type Task struct {
	store *Store
	uid   uint32
	id    job.ID
	dir   string
}

// Task names a task's part.
func (s *Store) Task(uid uint32, id job.ID, number int) Task {
	return Task{s, uid, id, filepath.Join(s.userDir(uid), fmt.Sprint(id), fmt.Sprint(number))}
}

func (t Task) path(pack job.Pack) string {
	if pack.Kept {
		return filepath.Join(t.dir, pack.Save.String()+keptSuffix)
	}
	return filepath.Join(t.dir, pack.Save.String())
}

// Put stores a block. Blocks may come in any order, and more than once.
func (t Task) Put(pack job.Pack, offset int64, data []byte) error {
	file, err := t.grow(pack, offset+int64(len(data)))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	// Or else the job would stand still while Sync writes all of it.
	return unix.SyncFileRange(int(file.Fd()), offset, int64(len(data)), unix.SYNC_FILE_RANGE_WRITE)
}

var errFull = errors.New("the head's disk is full; free some space there")

func (t Task) grow(pack job.Pack, size int64) (_ *os.File, err error) {
	s := t.store
	s.growing.Lock()
	defer s.growing.Unlock()
	s.owners.Store(t.id, t.uid)
	var file *os.File
	if err = os.MkdirAll(t.dir, 0o700); err == nil {
		file, err = os.OpenFile(t.path(pack), os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if errors.Is(err, unix.ENOSPC) {
		return nil, errFull
	} else if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil || size <= info.Size():
	case disk.Free(file) < 2*disk.Reserve: // logs come first, since a job fails without them
		err = errFull
	case !s.quotas.Charge(s.userDir(t.uid), size-info.Size(), s.quota()):
		err = fmt.Errorf("your saved jobs have reached your quota of %v; run fewer at once, or have jobs.save_quota raised", s.quota())
	default:
		if err = file.Truncate(size); err != nil {
			s.quotas.Charge(s.userDir(t.uid), info.Size()-size, 0)
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Get reads a block into buffer. What is missing is left out, for the node's checksum to find.
func (t Task) Get(pack job.Pack, offset int64, buffer []byte) ([]byte, error) {
	file, err := os.Open(t.path(pack))
	n := 0
	if err == nil {
		defer file.Close()
		n, err = file.ReadAt(buffer, offset)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer[:n], err
}

// Has reports whether a pack is here.
func (t Task) Has(pack job.Pack) bool {
	_, err := os.Stat(t.path(pack))
	return err == nil
}

// Sync puts packs, and the way to them, on disk.
func (t Task) Sync(packs []job.Pack) (err error) {
	for _, pack := range packs {
		err = errors.Join(err, disk.Sync(t.path(pack)))
	}
	for dir := t.dir; strings.HasPrefix(dir, filepath.Dir(t.store.dir)); dir = filepath.Dir(dir) {
		err = errors.Join(err, disk.Sync(dir))
	}
	return err
}

// Jobs lists those that have anything in the store.
func (s *Store) Jobs() (ids []job.ID) {
	for id := range s.owners.Range {
		ids = append(ids, id.(job.ID)) //nolint:forcetypeassert // the map holds nothing else
	}
	return ids
}

// Has reports whether Prune would find anything of a job.
func (s *Store) Has(id job.ID) bool {
	_, found := s.owners.Load(id)
	return found
}

// Prune deletes the packs of a job, or of the one task that ref names, that are not needed.
func (s *Store) Prune(ref job.Ref, needed func(task int, pack job.Pack) bool) (err error) {
	s.pruning.Lock()
	defer s.pruning.Unlock()
	owner, _ := s.owners.Load(ref.Job)
	uid, found := owner.(uint32)
	if !found {
		return nil
	}
	jobDir := filepath.Dir(s.Task(uid, ref.Job, 0).dir)
	var numbers []int
	if ref.Task != nil {
		numbers = []int{*ref.Task}
	} else {
		numbers = numbered(jobDir)
	}
	for _, number := range numbers {
		dir := s.Task(uid, ref.Job, number).dir
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			save, _ := job.ParseSaveID(entry.Name())
			if !needed(number, job.Pack{Save: save, Kept: strings.HasSuffix(entry.Name(), keptSuffix)}) {
				err = errors.Join(err, s.quotas.Remove(s.userDir(uid), filepath.Join(dir, entry.Name())))
			}
		}
		s.growing.Lock()
		if os.Remove(dir) == nil && os.Remove(jobDir) == nil { // if they are empty
			s.owners.Delete(ref.Job)
		}
		s.growing.Unlock()
		s.Changed(dir)
	}
	return err
}
