package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"nightgrid/internal/quantity"
)

// Front is a desktop's group. It lies beside the tree of jobs, and so is never frozen with them.
type Front struct {
	Dir  *os.File
	jobs *Tree
}

// Yield makes the group, and leaves jobs only the CPU time that nothing else wants.
func (t *Tree) Yield(memory quantity.Bytes) (f *Front, err error) {
	dir := filepath.Join(filepath.Dir(t.dir), "desktop")
	f = &Front{jobs: t}
	if err = errors.Join(os.MkdirAll(dir, 0o755), write(dir, "memory.max", strconv.FormatInt(int64(memory), 10)), write(t.dir, "cpu.idle", "1")); err == nil {
		f.Dir, err = os.Open(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("make the desktop's cgroup: %w", err)
	}
	return f, nil
}

// Close removes the empty group, with all that systemd has made in it.
func (f *Front) Close() {
	var groups []string
	_ = filepath.WalkDir(f.Dir.Name(), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, name)
		}
		return nil
	})
	for _, name := range slices.Backward(groups) {
		_ = os.Remove(name) // the next desktop can use one that stays
	}
	_, _ = f.Dir.Close(), write(f.jobs.dir, "cpu.idle", "0")
}
