package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// scriptPath is in the one private directory that never gives way to the head's files.
const scriptPath = "/dev/shm/.batch-script"

// placeScript gives the owner a copy of a batch script to run.
func placeScript(layout *Layout, script string) error {
	file, err := os.OpenFile(scriptPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0)
	if err != nil {
		return fmt.Errorf("write the batch script: %w", err)
	}
	_, err = file.WriteString(script)
	return errors.Join(err, file.Chmod(0o500), file.Chown(int(layout.Owner.UID), int(layout.Owner.GID)), file.Close())
}

// redirect puts the command's files in the place of the standard three, and returns what it has opened.
func redirect(layout *Layout, command Command, standard []uintptr) (opened []int, err error) {
	writing := unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC
	if command.Append {
		writing = unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND
	}
	for i, name := range []string{command.Input, command.Output, cmp.Or(command.Error, command.Output)} {
		flags, role := writing, "output"
		switch {
		case name == "":
			continue
		case i == unix.Stdin:
			flags, role = unix.O_RDONLY, "input"
		case i == unix.Stderr && path.Clean(name) == path.Clean(command.Output):
			standard[i] = standard[unix.Stdout]
			continue
		}
		file, err := asOwner(layout, func() (int, error) { return openShared(layout, name, flags, command.Script != "") })
		if err != nil {
			return opened, fmt.Errorf("open the %s file %s: %w", role, name, err)
		}
		opened, standard[i] = append(opened, file), uintptr(file)
	}
	return opened, nil
}

// openShared opens a file that is on the head, where it is the owner who opens
// it. Anywhere else the init's privileges would count, and the output would
// end with the job.
func openShared(layout *Layout, name string, flags int, makeDirs bool) (int, error) {
	if name == os.DevNull {
		return unix.Open(name, flags&unix.O_ACCMODE|unix.O_CLOEXEC, 0)
	}
	dir, err := sharedDir(layout, path.Dir(name), makeDirs && flags&unix.O_CREAT != 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(dir)
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_XDEV}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o666
	}
	return unix.Openat2(dir, path.Base(name), &how)
}

// sharedDir makes directories for a batch job, since clients make those named after its id only once they know it.
func sharedDir(layout *Layout, name string, create bool) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	dir, err := unix.Open(name, flags, 0)
	if errors.Is(err, unix.ENOENT) && create && name != path.Dir(name) {
		parent, failure := sharedDir(layout, path.Dir(name), true)
		if failure != nil {
			return 0, failure
		}
		defer unix.Close(parent)
		if err = unix.Mkdirat(parent, path.Base(name), 0o777); err == nil || errors.Is(err, unix.EEXIST) {
			dir, err = unix.Open(name, flags, 0)
		}
	}
	if err != nil {
		return 0, err
	}
	var st unix.Statfs_t
	if unix.Fstatfs(dir, &st) != nil || st.Type != unix.FUSE_SUPER_MAGIC && st.Type != unix.NFS_SUPER_MAGIC {
		unix.Close(dir)
		return 0, fmt.Errorf("the job does not share that directory with the head; put the file in %s, or add --mount", layout.Dir)
	}
	return dir, nil
}
