// Package disk keeps the last of the head's disk for the journal.
package disk

import (
	"os"

	"golang.org/x/sys/unix"

	"nightgrid/internal/quantity"
)

// Reserve is the space that jobs' logs and private files must leave free.
const Reserve = 256 * quantity.MiB

// HasRoom reports whether the file system of file has more than Reserve free.
func HasRoom(file *os.File) bool {
	var st unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &st) == nil && quantity.Bytes(st.Bavail)*quantity.Bytes(st.Bsize) > Reserve
}

// SyncDir makes the names in a directory survive a power cut.
func SyncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
