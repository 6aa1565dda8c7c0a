package head

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"nightgrid/internal/disk"
)

// stateFormat covers every file beneath the state directory.
const stateFormat = "nightgrid state 1"

const (
	formatName = "format"
	privateDir = "private"
	// runningName holds the kernel's boot id while a head runs.
	runningName = "running"
)

// stateDir is a state directory that no other head has.
type stateDir struct {
	path   string
	lock   *os.File
	marked atomic.Bool
}

func claimStateDir(name string) (*stateDir, error) {
	path, err := filepath.Abs(name)
	d := &stateDir{path: path}
	if err == nil {
		err = os.MkdirAll(path, 0o755)
	}
	if err == nil {
		d.lock, err = os.Open(path)
	}
	if err == nil {
		if err = d.prepare(); err != nil {
			d.lock.Close()
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("you may not write the state directory %s; run it with sudo, or name another with --state", path)
	}
	return d, err
}

func (d *stateDir) prepare() error {
	if unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return fmt.Errorf("another head runs in %s; stop it, or name another directory with --state", d.path)
	}
	switch format, err := os.ReadFile(filepath.Join(d.path, formatName)); {
	case errors.Is(err, fs.ErrNotExist):
		if err := d.create(); err != nil {
			return err
		}
	case err != nil:
		return err
	case strings.TrimSpace(string(format)) != stateFormat:
		return fmt.Errorf("%s holds %.40q, and this release reads %q; upgrade Nightgrid", d.path, bytes.TrimSpace(format), stateFormat)
	}
	return errors.Join(os.MkdirAll(d.private(""), 0o700), d.lock.Sync())
}

func (d *stateDir) create() error {
	names, err := d.lock.Readdirnames(-1)
	if err != nil {
		return err
	}
	if slices.Contains(names, privateDir) {
		return fmt.Errorf("%s has a directory %q that is not a head's; name an empty directory with --state", d.path, privateDir)
	}
	if len(names) == 0 {
		// Users must reach the socket, whatever the umask or mktemp said.
		if err := d.lock.Chmod(0o755); err != nil {
			return err
		}
	}
	return renameio.WriteFile(filepath.Join(d.path, formatName), []byte(stateFormat+"\n"), 0o644)
}

func (d *stateDir) private(name string) string { return filepath.Join(d.path, privateDir, name) }

func (d *stateDir) has(name string) bool {
	_, err := os.Stat(d.private(name))
	return err == nil
}

// write returns once a private file is on disk.
func (d *stateDir) write(name string, content []byte) error {
	return errors.Join(renameio.WriteFile(d.private(name), content, 0o600), disk.Sync(d.private("")))
}

func bootID() []byte {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return id
}

// lostPower reports whether the machine went down under the last head. Writes
// that running jobs were told had succeeded may then be missing.
func (d *stateDir) lostPower() bool {
	id, err := os.ReadFile(d.private(runningName))
	return err == nil && !bytes.Equal(id, bootID())
}

func (d *stateDir) markRunning() error {
	d.marked.Store(true)
	if id, _ := os.ReadFile(d.private(runningName)); bytes.Equal(id, bootID()) {
		return nil
	}
	return d.write(runningName, bootID())
}

func (d *stateDir) release() error {
	defer d.lock.Close()
	if !d.marked.Load() {
		return nil
	}
	// A clean shutdown of the machine syncs this and the jobs' files alike.
	return os.Remove(d.private(runningName))
}
