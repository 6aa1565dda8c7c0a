package criu

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nightgrid/nodeagent/sandbox"
)

// deleted is what /proc puts after the name of a file that has lost it.
const deleted = " (deleted)"

// mounts is what a sandbox's root is made of.
type mounts struct {
	external     []string // those that come from outside
	own          map[uint64]bool
	files, image uint64 // devices
}

func mountsOf(init int) (m mounts, err error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", init))
	if err != nil {
		return m, err
	}
	defer table.Close()
	all, err := mountinfo.GetMountsFromReader(table, nil)
	root := slices.IndexFunc(all, func(info *mountinfo.Info) bool { return info.Mountpoint == "/" })
	if root < 0 {
		return m, errors.Join(errors.New("the sandbox has no root"), err)
	}
	m.own = map[uint64]bool{}
	for _, info := range all {
		m.own[uint64(info.ID)] = true
		device, onRoot := unix.Mkdev(uint32(info.Major), uint32(info.Minor)), info.Major == all[root].Major && info.Minor == all[root].Minor
		if info.FSType == "fuse" && strings.HasPrefix(info.VFSOptions, "ro") {
			m.image = device
		} else if info.FSType == "fuse" {
			m.files = device
		}
		if info.FSType == "fuse" || info.Mountpoint == sandbox.InitPath || onRoot && info != all[root] {
			m.external = append(m.external, info.Mountpoint)
		}
	}
	return m, nil
}

// use is one way in which a process has hold of a file.
type use struct {
	unix.Statx_t
	pid, fd    int // fd is below zero for a mapping, the program and the working directory
	flags      int
	link, path string // in /proc, and what that says
}

func (u use) isOnFUSE() bool {
	var st unix.Statfs_t
	return unix.Statfs(u.link, &st) == nil && st.Type == unix.FUSE_SUPER_MAGIC
}

// usesOf goes through the processes of a frozen cgroup, the oldest first.
func usesOf(group string) (uses []use, err error) {
	list, err := os.ReadFile(group + "/cgroup.procs")
	var pids []int
	for field := range strings.FieldsSeq(string(list)) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		dir := fmt.Sprintf("/proc/%d/", pid)
		open, _ := filepath.Glob(dir + "fd/*")
		mapped, _ := filepath.Glob(dir + "map_files/*")
		for _, link := range slices.Concat(open, mapped, []string{dir + "exe", dir + "cwd"}) {
			if u, found := useAt(pid, link); found {
				uses = append(uses, u)
			}
		}
	}
	return uses, err
}

// useAt passes over what it cannot look at, for CRIU to judge.
func useAt(pid int, link string) (u use, found bool) {
	u = use{pid: pid, fd: -1, link: link}
	var own unix.Stat_t
	var err error
	if u.path, err = os.Readlink(link); err != nil || unix.Lstat(link, &own) != nil ||
		unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &u.Statx_t) != nil {
		return u, false
	}
	switch path.Base(path.Dir(link)) {
	case "fd":
		u.fd, _ = strconv.Atoi(path.Base(link))
		flags, _ := strconv.ParseInt(valueIn(fmt.Sprintf("/proc/%d/fdinfo/%d", pid, u.fd), "flags:"), 8, 64)
		u.flags = int(flags)
	case "map_files":
		if own.Mode&unix.S_IWUSR != 0 {
			u.flags = unix.O_RDWR
		}
	}
	return u, true
}

// isConnected reports whether one of the files is a TCP connection, whose other end would not wait.
func isConnected(uses []use) bool {
	const state, inode, closed, listening = 3, 9, "07", "0A"
	connected := map[string]bool{}
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(name)
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) > inode && fields[state] != closed && fields[state] != listening {
				connected["socket:["+fields[inode]+"]"] = true
			}
		}
	}
	return slices.ContainsFunc(uses, func(u use) bool { return connected[u.path] })
}

// valueIn gives the last word of the line that starts with key.
func valueIn(name, key string) string {
	content, _ := os.ReadFile(name)
	for line := range strings.Lines(string(content)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == key {
			return words[len(words)-1]
		}
	}
	return ""
}
