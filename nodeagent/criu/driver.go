package criu

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	gocriu "github.com/checkpoint-restore/go-criu/v8"
	"github.com/checkpoint-restore/go-criu/v8/rpc"
	"golang.org/x/sys/unix"

	"nightgrid/internal/wire"
	"nightgrid/nodeagent/sandbox"
)

// The driver's own directories.
const (
	workDir  = "/tmp"
	stateDir = workDir + "/state"
	logName  = "log"
)

// driver is the process that runs CRIU.
type driver struct {
	gocriu.NoNotify
	order
	control *net.UnixConn
	dumped  Dumped
	locks   []byte
	// probed is the length of the log when CRIU has tried the kernel's features, of which it misses some.
	probed int
	began  time.Time
}

// RunDriver is the main function of a driver.
func RunDriver() error {
	control, err := wire.Conn(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	d := &driver{control: control}
	var given []*os.File
	if d.order, given, err = wire.ReceiveFiles[order](control); err != nil {
		return err
	}
	unix.Umask(0)
	switch err = d.enterTools(given[0]); {
	case err != nil:
	case d.Dump != nil:
		err = d.dump()
	default:
		err = d.restore(given[1:])
	}
	var last word
	if err != nil {
		last.Failure = strings.ToValidUTF8(err.Error(), "?")
	}
	return wire.Send(control, last, nil)
}

func bind(from, to string) error { return unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, "") }

func attach(tree int, dir string) error {
	return errors.Join(os.Mkdir(dir, 0o700), unix.MoveMount(tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func (d *driver) enterTools(state *os.File) error {
	// CRIU keeps what it has found out about the kernel in /run.
	const findings = sandbox.WorkDir + "/criu"
	if err := errors.Join(
		os.MkdirAll(findings, 0o700), bind(findings, d.Tools+"/run"), bind("/proc", d.Tools+"/proc"), bind("/sys", d.Tools+"/sys"), bind("/dev", d.Tools+"/dev"),
		unix.Mount("tmpfs", d.Tools+workDir, "tmpfs", 0, "mode=700"), attach(int(state.Fd()), d.Tools+stateDir),
		unix.Chdir(d.Tools), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"),
	); err != nil {
		return fmt.Errorf("enter CRIU's root: %w", err)
	}
	return state.Close()
}

// ask has the agent act while the job stands still.
func (d *driver) ask(w word) error {
	err := wire.Send(d.control, w, nil)
	if agreed, _, _ := wire.Receive[bool](d.control); !agreed {
		return cmp.Or(err, errors.New("the agent objects"))
	}
	return nil
}

func (d *driver) run(call func(*gocriu.Criu, *rpc.CriuOpts, gocriu.Notify) error, options *rpc.CriuOpts) error {
	const config = workDir + "/config"
	images, imagesErr := unix.Open(stateDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	work, workErr := unix.Open(workDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	// The head checks files far better, and without reading them.
	if err := errors.Join(imagesErr, workErr, os.WriteFile(config, []byte("file-validation filesize\n"), 0o600)); err != nil {
		return err
	}
	options.ImagesDirFd, options.WorkDirFd, options.LogFile, options.LogLevel = new(int32(images)), new(int32(work)), new(logName), new(int32(1))
	options.ConfigFile, options.ManageCgroupsMode, options.NetworkLock = new(config), rpc.CriuCgMode_IGNORE.Enum(), rpc.CriuNetworkLockMethod_SKIP.Enum()
	options.FileLocks, options.SkipFileRwxCheck = new(true), new(true)
	if err := call(gocriu.MakeCriu(), options, d); err != nil {
		return errors.New(explain(readLog()[d.probed:], err))
	}
	return nil
}

func readLog() string {
	log, _ := os.ReadFile(workDir + "/" + logName)
	return string(log)
}

func (d *driver) PreDump() error {
	d.probed, d.began = len(readLog()), time.Now()
	return nil
}

func (d *driver) PreRestore() error { return d.PreDump() }

// explain picks CRIU's first errors, and puts the usual ones in a user's words.
func explain(log string, failure error) string {
	const shown = 3
	var lines []string
	for line := range strings.Lines(log) {
		_, located, isError := strings.Cut(line, "Error (")
		place, text, _ := strings.Cut(located, "): ")
		switch {
		case !isError || strings.HasPrefix(place, "criu/libnetlink.c") || strings.Contains(text, "Diag module missing"): // for kinds of socket that no job can have
		case strings.Contains(text, "External socket is used") || strings.Contains(text, "half of stream unix connection"):
			return "it is connected to a socket outside the job"
		case len(lines) < shown:
			lines = append(lines, strings.TrimSpace(text))
		}
	}
	return fmt.Sprintf("CRIU says: %.500s", cmp.Or(strings.Join(lines, "; "), failure.Error()))
}
