package disk

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"nightgrid/internal/quantity"
)

// Quotas counts the bytes beneath each user's directory, from its first use on.
type Quotas struct {
	mu   sync.Mutex
	dirs map[string]*usage
}

type usage struct {
	counted sync.Once
	mu      sync.Mutex
	bytes   int64
}

// Charge adds to a directory's count, if that stays within limit or falls.
func (q *Quotas) Charge(dir string, size int64, limit quantity.Bytes) bool {
	q.mu.Lock()
	if q.dirs == nil {
		q.dirs = map[string]*usage{}
	}
	u := q.dirs[dir]
	if u == nil {
		u = &usage{}
		q.dirs[dir] = u
	}
	q.mu.Unlock()
	u.counted.Do(func() { u.bytes = sizeOf(dir) })
	u.mu.Lock()
	defer u.mu.Unlock()
	if size > 0 && u.bytes+size > int64(limit) {
		return false
	}
	u.bytes += size
	return true
}

// Recount is for when files have come or gone in some other way.
func (q *Quotas) Recount() {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.dirs)
}

// Remove deletes a file or a tree beneath dir, and gives its bytes back.
func (q *Quotas) Remove(dir, path string) error {
	q.Charge(dir, -sizeOf(path), 0)
	return os.RemoveAll(path)
}

func sizeOf(tree string) (size int64) {
	_ = filepath.WalkDir(tree, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
