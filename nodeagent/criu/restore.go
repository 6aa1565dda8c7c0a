package criu

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	gocriu "github.com/checkpoint-restore/go-criu/v8"
	"github.com/checkpoint-restore/go-criu/v8/rpc"
	"golang.org/x/sys/unix"
)

// The empty sandbox's mounts, and its root without those on top of it.
const (
	modelDir = workDir + "/model"
	rootDir  = workDir + "/root"
)

func (d *driver) restore(descriptors []*os.File) error {
	if err := errors.Join(d.copyModel(), os.Mkdir(rootDir, 0o700), unix.Mount(modelDir, rootDir, "", unix.MS_BIND, "")); err != nil {
		return fmt.Errorf("copy the sandbox's mounts: %w", err)
	}
	options := &rpc.CriuOpts{Root: new(rootDir)}
	for i, dir := range d.Restore.Mounts {
		options.External = append(options.External, fmt.Sprintf("mnt[%d]:%s", i, path.Join(modelDir, dir)))
	}
	// go-criu would renumber the descriptors, and could hit its own socket.
	inherit := func(key string, file *os.File) error {
		fd, err := unix.Dup(int(file.Fd()))
		options.InheritFd = append(options.InheritFd, &rpc.InheritFd{Key: &key, Fd: new(int32(fd))})
		return errors.Join(err, file.Close())
	}
	for i, file := range descriptors {
		if err := inherit(d.Restore.Descriptors[i], file); err != nil {
			return err
		}
	}
	for _, kept := range d.Restore.Kept {
		file, err := d.versionOf(kept)
		if err == nil {
			err = inherit(kept.Key, file)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", kept.Path, err)
		}
	}
	return d.run((*gocriu.Criu).Restore, options)
}

// PostRestore is called before the job goes on.
func (d *driver) PostRestore(init int32) error { return d.ask(word{Restored: int(init)}) }

// copyModel visits the other namespace on a thread that ends with the visit.
func (d *driver) copyModel() error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", d.Init))
	if err != nil {
		return err
	}
	defer namespace.Close()
	var tree int
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
		if err == nil {
			tree, err = unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		}
		done <- err
	}()
	if err := <-done; err != nil {
		return err
	}
	defer unix.Close(tree)
	return attach(tree, modelDir)
}

// versionOf gives the image's file if that is unchanged, since other jobs share
// its pages and programs look at its name. Or else it gives the state's copy.
func (d *driver) versionOf(kept Kept) (*os.File, error) {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", d.Init), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	if fd, err := unix.Openat2(root, kept.Path, &unix.OpenHow{Flags: unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}); err == nil {
		file := os.NewFile(uintptr(fd), kept.Path)
		if name, _ := nameOfCopy(kept.Path, file); name == kept.Name {
			return file, nil
		}
		file.Close()
	}
	file, err := os.Open(path.Join(stateDir, kept.Name))
	if err == nil {
		_, err = io.Copy(io.Discard, file) // a damaged block must show now, and not as a SIGBUS tonight
	}
	return file, err
}
