// Package cgroup limits and measures jobs with cgroup v2. An agent works only
// inside one subtree of its own, which it removes again.
package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/quantity"
)

const (
	treePrefix  = "nightgrid-"
	controllers = "+cpu +memory +pids"
)

// Tree is the parent of a node's jobs.
type Tree struct {
	dir     string
	lock    *os.File // marks the tree as in use
	limits  bool
	cpusets bool
}

// Open makes the tree, and holds all jobs together to memory. Without limits
// it enables no controller: groups then only gather, count, freeze and kill.
func Open(limits bool, memory quantity.Bytes) (*Tree, error) {
	root, err := findRoot()
	if err != nil {
		return nil, err
	}
	available := strings.Fields(read(root, "cgroup.controllers"))
	for name := range strings.FieldsSeq(strings.ReplaceAll(controllers, "+", "")) {
		if limits && !slices.Contains(available, name) {
			return nil, fmt.Errorf("this machine's cgroup v2 has no %s controller, so jobs cannot be held to their limits; "+
				"boot it with systemd.unified_cgroup_hierarchy=1, or pass --no-limits", name)
		}
	}
	t := &Tree{dir: filepath.Join(root, treePrefix+rand.Text()[:8]), limits: limits, cpusets: limits && slices.Contains(available, "cpuset")}
	if err := t.claim(root); err != nil {
		return nil, fmt.Errorf("make a cgroup for jobs: %w", err)
	}
	if !limits {
		return t, nil
	}
	enable := controllers
	if t.cpusets {
		enable += " +cpuset"
	}
	if err := errors.Join(write(root, "cgroup.subtree_control", enable), write(t.dir, "cgroup.subtree_control", enable),
		write(t.dir, "memory.max", strconv.FormatInt(int64(memory), 10))); err != nil {
		t.Close()
		return nil, fmt.Errorf("enable the cgroup controllers: %w; in a container, pass --no-limits", err)
	}
	return t, nil
}

func findRoot() (string, error) {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var st unix.Statfs_t
		if unix.Statfs(dir, &st) == nil && st.Type == unix.CGROUP2_SUPER_MAGIC {
			return dir, nil
		}
	}
	return "", errors.New("cgroup v2 is not mounted; run `mount -t cgroup2 none /sys/fs/cgroup`")
}

// claim makes and locks the tree, and clears away those of killed agents.
func (t *Tree) claim(root string) error {
	all, err := lock(root, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer all.Close()
	others, _ := filepath.Glob(filepath.Join(root, treePrefix+"*"))
	for _, dir := range others {
		if unused, err := lock(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			(&Tree{dir: dir, lock: unused}).Close()
		}
	}
	if err := os.Mkdir(t.dir, 0o755); err != nil {
		return err
	}
	t.lock, err = lock(t.dir, unix.LOCK_EX)
	return err
}

func lock(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Freeze stops or resumes every job, those started later too.
func (t *Tree) Freeze(frozen bool) error {
	return write(t.dir, "cgroup.freeze", map[bool]string{false: "0", true: "1"}[frozen])
}

// Close removes the tree, as far as it is empty.
func (t *Tree) Close() {
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = unix.Rmdir(filepath.Join(t.dir, entry.Name()))
		}
	}
	_ = unix.Rmdir(t.dir)
	t.lock.Close()
}

// read gives "" for a file of a controller that is not enabled. It bypasses
// package os, which would register each file with the poller.
func read(dir, name string) string {
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var content []byte
	for buffer := make([]byte, 4096); ; {
		n, _ := unix.Read(fd, buffer)
		if n <= 0 {
			return string(content)
		}
		content = append(content, buffer[:n]...)
	}
}

func write(dir, name, value string) error {
	fd, err := unix.Open(dir+"/"+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("set %s: %w", name, err)
	}
	return nil
}
