// Package account says who is calling. The ids come from the kernel, and the
// names from the head's name service, so that LDAP's users work.
package account

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
)

// Credentials are a process's ids.
type Credentials struct {
	UID, GID uint32
	Groups   []uint32
}

// In reports whether the process is a member of a group.
func (c Credentials) In(gid uint32) bool { return c.GID == gid || slices.Contains(c.Groups, gid) }

// Peer gives the ids that the process at the other end had when it connected.
func Peer(conn *net.UnixConn) (who Credentials, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return who, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var peer *unix.Ucred
		if peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			who.UID, who.GID = peer.Uid, peer.Gid
			who.Groups, err = peerGroups(fd)
		}
	})
	return who, errors.Join(controlErr, err)
}

func peerGroups(fd uintptr) ([]uint32, error) {
	const idSize = 4
	for size := uint32(32 * idSize); ; {
		groups := make([]uint32, size/idSize)
		//nolint:gosec // package unix has no call for this option
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS, uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return groups[:size/idSize], nil
		case unix.ERANGE: // size now says how much is needed
		default:
			return nil, errno
		}
	}
}

const (
	rememberFor    = time.Minute
	lookUpPatience = 10 * time.Second
)

// Directory looks accounts up, and remembers them briefly.
type Directory struct {
	mu     sync.Mutex
	owners map[string]job.Owner
	named  map[string]Credentials
	since  time.Time
}

// lock forgets what is too old.
func (d *Directory) lock() {
	if d.mu.Lock(); time.Since(d.since) > rememberFor {
		d.owners, d.named, d.since = map[string]job.Owner{}, map[string]Credentials{}, time.Now()
	}
}

// Named gives the ids that a user would have after logging in.
func (d *Directory) Named(ctx context.Context, name string) (who Credentials, found bool, err error) {
	d.lock()
	who, found = d.named[name]
	if d.mu.Unlock(); found {
		return who, true, nil
	}
	// Unlike getent, id takes a pupil's number for a name if there is such a name.
	var ids []uint32
	for _, option := range []string{"-u", "-G"} {
		output, err := query(ctx, 1, "id", option, "--", name)
		if err != nil || output == "" {
			return who, false, err
		}
		for field := range strings.FieldsSeq(output) {
			id, err := strconv.ParseUint(field, 10, 32)
			if err != nil {
				return who, false, err
			}
			ids = append(ids, uint32(id))
		}
	}
	who = Credentials{UID: ids[0], GID: ids[1], Groups: ids[1:]}
	d.lock()
	defer d.mu.Unlock()
	d.named[name] = who
	return who, true, nil
}

// Owner describes the account for a job's sandbox.
func (d *Directory) Owner(ctx context.Context, who Credentials) (job.Owner, error) {
	key := fmt.Sprint(who)
	d.lock()
	owner, known := d.owners[key]
	d.mu.Unlock()
	if known {
		return owner, nil
	}
	owner, err := lookUp(ctx, who)
	if err == nil {
		d.mu.Lock()
		d.owners[key] = owner
		d.mu.Unlock()
	}
	return owner, err
}

func lookUp(ctx context.Context, who Credentials) (job.Owner, error) {
	uid := strconv.Itoa(int(who.UID))
	owner := job.Owner{UID: who.UID, GID: who.GID, Groups: who.Groups, Name: uid}
	accounts, err := getent(ctx, "passwd", uid)
	if err != nil {
		return owner, err
	}
	if len(accounts) > 0 && len(accounts[0]) == 7 {
		fields := accounts[0]
		owner.Name, owner.Home = fields[0], filepath.Clean(fields[5])
		// Root may be shut out of a home on NFS, which is then taken as written.
		if resolved, err := filepath.EvalSymlinks(owner.Home); err == nil {
			owner.Home = resolved
		} else if errors.Is(err, os.ErrNotExist) {
			owner.Home = ""
		}
		if !inFile("passwd", uid) {
			owner.Passwd = strings.Join(fields, ":") + "\n"
		}
	}
	var remote []string
	for _, gid := range slices.Compact(slices.Sorted(slices.Values(append([]uint32{who.GID}, who.Groups...)))) {
		if !inFile("group", strconv.Itoa(int(gid))) {
			remote = append(remote, strconv.Itoa(int(gid)))
		}
	}
	groups, err := getent(ctx, "group", remote...)
	for _, fields := range groups {
		owner.Group += strings.Join(fields[:3], ":") + ":\n" // the members may be thousands
	}
	return owner, err
}

// inFile reports whether jobs see the id in the head's own /etc. Package user
// would ask LDAP too, if built with cgo.
func inFile(database, id string) bool {
	content, _ := os.ReadFile("/etc/" + database)
	for line := range strings.Lines(string(content)) {
		if fields := strings.SplitN(line, ":", 4); len(fields) == 4 && fields[2] == id {
			return true
		}
	}
	return false
}

// GroupID finds a group by name.
func GroupID(ctx context.Context, name string) (uint32, error) {
	groups, err := getent(ctx, "group", name)
	if err != nil {
		return 0, err
	}
	if len(groups) == 0 {
		return 0, fmt.Errorf("there is no group %q; create it with `groupadd`", name)
	}
	gid, err := strconv.ParseUint(groups[0][2], 10, 32)
	return uint32(gid), err
}

// query asks the name service, which a static program cannot do by itself. It leaves out unknown keys.
func query(ctx context.Context, notFound int, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpPatience)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != notFound) {
		return "", fmt.Errorf("look up %.70q: %w; check the head's name service", args[len(args)-1], err)
	}
	return string(output), nil
}

// getent leaves out any password's hash.
func getent(ctx context.Context, database string, keys ...string) (entries [][]string, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	output, err := query(ctx, 2, "getent", append([]string{"--", database}, keys...)...)
	for line := range strings.Lines(output) {
		if fields := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(fields) >= 3 {
			fields[1] = "x"
			entries = append(entries, fields)
		}
	}
	return entries, err
}
