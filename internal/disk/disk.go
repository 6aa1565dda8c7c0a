// Package disk keeps the last of the head's disk for the journal, and each user within a quota.
package disk

import (
	"os"

	"golang.org/x/sys/unix"

	"nightgrid/internal/quantity"
)

// Reserve is the space that jobs' logs and private files must leave free.
const Reserve = 256 * quantity.MiB

// Free is the space left on the file system of file.
func Free(file *os.File) quantity.Bytes {
	var st unix.Statfs_t
	_ = unix.Fstatfs(int(file.Fd()), &st) // if that fails, there is none
	return quantity.Bytes(st.Bavail) * quantity.Bytes(st.Bsize)
}

// HasRoom reports whether that is more than Reserve.
func HasRoom(file *os.File) bool { return Free(file) > Reserve }

// Sync makes a file's content, or the names in a directory, survive a power cut.
func Sync(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
