package export

import (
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
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

const (
	nobody     = 65534
	helperIdle = 5 * time.Minute
	// A user can stop their own helper, which must not stop the head.
	helperTimeout = 5 * time.Second
)

// Pool starts helpers as they are needed and hands them streams.
type Pool struct {
	dir     string
	watcher *os.File

	mu      sync.Mutex
	helpers map[string]*helper
	edition uint64
}

type helper struct {
	mu      sync.Mutex
	control *net.UnixConn
	idle    *time.Timer
}

// NewPool keeps ledgers and private files beneath dir, which users must not be
// able to enter.
func NewPool(dir string) (*Pool, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch the software trees: %w; raise fs.inotify.max_user_instances", err)
	}
	return &Pool{dir: dir, watcher: os.NewFile(uintptr(fd), "inotify"), helpers: map[string]*helper{}, edition: uint64(time.Now().UnixNano())}, nil
}

// Edition names the present content of the host image. It differs after any
// change to a file that a node may have cached.
func (p *Pool) Edition() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if waiting, err := unix.IoctlGetInt(descriptor(p.watcher), unix.TIOCINQ); err != nil || waiting > 0 {
		_, _ = p.watcher.Read(make([]byte, waiting)) // what changed does not matter
		p.edition++
	}
	return p.edition
}

// OpenImage returns a stream that serves the image whose root is a directory.
func (p *Pool) OpenImage(root string, view View) (net.Conn, error) {
	dir, err := os.Open(root) // the helper may not be able to walk there
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	view.Unchanging = root != "/"
	return p.open(account{UID: nobody, GID: nobody, Image: true}, view, dir)
}

// Open returns a stream that serves view as owner.
func (p *Pool) Open(owner job.Owner, view View) (net.Conn, error) {
	return p.open(account{UID: owner.UID, GID: owner.GID, Groups: owner.Groups}, view)
}

func (p *Pool) open(who account, view View, root ...*os.File) (net.Conn, error) {
	ours, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()

	key := fmt.Sprint(who)
	p.mu.Lock()
	h := p.helpers[key]
	if h == nil {
		h = &helper{}
		h.idle = time.AfterFunc(helperIdle, h.dismiss)
		p.helpers[key] = h
	}
	p.mu.Unlock()

	h.mu.Lock()
	defer h.mu.Unlock()
	h.idle.Reset(helperIdle)
	if h.hand(view, append(root, theirs)) != nil {
		if h.control, err = p.start(who); err == nil {
			err = h.hand(view, append(root, theirs))
		}
	}
	if err != nil {
		ours.Close()
		return nil, fmt.Errorf("start the file helper for user %d: %w", who.UID, err)
	}
	return ours, nil
}

func (h *helper) hand(view View, given []*os.File) error {
	if h.control == nil {
		return net.ErrClosed
	}
	err := errors.Join(h.control.SetWriteDeadline(time.Now().Add(helperTimeout)), wire.SendFiles(h.control, view, given...))
	if err != nil {
		h.control.Close()
	}
	return err
}

// dismiss lets the helper exit once its streams have ended.
func (h *helper) dismiss() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.control != nil {
		h.control.Close()
	}
}

func (p *Pool) start(who account) (*net.UnixConn, error) {
	given := p.watcher
	if !who.Image {
		dir := p.userDir(who.UID)
		err := errors.Join(os.MkdirAll(dir, 0o700), os.Chown(dir, int(who.UID), -1))
		if err == nil {
			given, err = os.Open(dir)
		}
		if err != nil {
			return nil, err
		}
		defer given.Close()
	}
	control, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{HelperName}, Env: []string{}, Dir: "/", Stderr: os.Stderr,
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err = cmd.Start(); err == nil {
		go cmd.Wait() //nolint:errcheck // the helper prints its own errors
		err = wire.SendFiles(control, who, given)
	}
	if err != nil {
		control.Close()
		return nil, err
	}
	return control, nil
}

func (p *Pool) userDir(uid uint32) string { return filepath.Join(p.dir, strconv.Itoa(int(uid))) }

// Changed reports whether a task has changed any file.
func (p *Pool) Changed(uid uint32, attempt job.Attempt) bool {
	entries, _ := os.ReadDir(filepath.Join(p.userDir(uid), taskDir(attempt)))
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), ledgerName) })
}

// Forget deletes the ledger and private files of a task that has its result.
func (p *Pool) Forget(uid uint32, attempt job.Attempt) error {
	return os.RemoveAll(filepath.Join(p.userDir(uid), taskDir(attempt)))
}

// Sweep deletes the files of every task that is not live, which a crash can
// leave behind.
func (p *Pool) Sweep(live func(job.Attempt) bool) error {
	dirs, err := filepath.Glob(filepath.Join(p.dir, "*", "*"))
	for _, dir := range dirs {
		var task job.Attempt
		if _, scanErr := fmt.Sscanf(filepath.Base(dir), "%d.%d", &task.Job, &task.Task); scanErr == nil && !live(task) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

// Close dismisses the helpers.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range p.helpers {
		h.idle.Stop()
		h.dismiss()
	}
	p.watcher.Close()
}
