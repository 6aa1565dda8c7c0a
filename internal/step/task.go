package step

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/wire"
)

const (
	pmiDescriptor = 3
	// inputAhead is how many chunks a task may leave unread before it holds back the others' input.
	inputAhead = 64
	// AllRanks is a Reader.
	AllRanks = -1
	noRank   = -2
)

// task is one rank's process.
type task struct {
	*host
	rank, pid     int
	input         chan []byte // nil if it gets none
	terminal, pmi *os.File
	outputs       []*os.File
	ended         atomic.Bool
}

// start has draining wait for the task's output.
func (t *task) start(env []string, draining *sync.WaitGroup) error {
	ours, theirs, err := t.connect()
	defer wire.CloseAll(theirs...)
	attributes := &syscall.ProcAttr{Env: env, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: t.terminal != nil, Pdeathsig: unix.SIGKILL}}
	for _, file := range theirs {
		attributes.Files = append(attributes.Files, file.Fd())
	}
	if err == nil {
		t.pid, err = t.spawn(attributes)
	}
	if err != nil {
		wire.CloseAll(ours...)
		return err
	}
	if t.Reader == AllRanks || t.Reader == t.rank {
		t.input = make(chan []byte, inputAhead)
		go t.feed(ours[0])
	} else if t.terminal == nil {
		ours[0].Close()
	}
	for i, kind := range []kind{stdout, stderr, pmiBytes}[:len(ours)-1] {
		if file := ours[1+i]; file != nil {
			t.outputs = append(t.outputs, file)
			draining.Go(func() { t.pump(file, kind) })
		}
	}
	return nil
}

// connect makes both ends of the task's descriptors.
func (t *task) connect() (ours, theirs []*os.File, err error) {
	if t.Terminal != nil && t.rank == 0 {
		var inner *os.File
		t.terminal, inner, err = openTerminal(*t.Terminal)
		ours, theirs = []*os.File{t.terminal, t.terminal, nil}, []*os.File{inner, inner, inner}
	}
	for len(ours) <= unix.Stderr && err == nil {
		var reading, writing *os.File
		if reading, writing, err = os.Pipe(); len(ours) == unix.Stdin {
			reading, writing = writing, reading
		}
		ours, theirs = append(ours, reading), append(theirs, writing)
	}
	if !t.PMI || err != nil {
		return ours, theirs, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return ours, theirs, os.NewSyscallError("socketpair", err)
	}
	t.pmi, err = os.NewFile(uintptr(ends[0]), "pmi"), unix.SetNonblock(ends[1], false)
	return append(ours, t.pmi), append(theirs, os.NewFile(uintptr(ends[1]), "pmi")), err
}

func openTerminal(size Size) (outer, inner *os.File, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	outer = os.NewFile(uintptr(fd), "terminal")
	setSize(outer, size)
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		inner, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), flags, 0)
	}
	return outer, inner, err
}

func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) }) // it may have been closed
	}
}

func setSize(terminal *os.File, size Size) {
	withDescriptor(terminal, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

func (t *task) obey(m message, data []byte) {
	switch {
	case t.ended.Load():
	case m.Kind == signalAll:
		_ = unix.Kill(-t.pid, m.Signal) // it may have ended
	case m.Kind == resize && t.terminal != nil:
		setSize(t.terminal, m.Size)
	case m.Kind == pmiBytes && m.Rank == t.rank && t.pmi != nil:
		_, _ = t.pmi.Write(data)
	}
}

// feed goes on after the task has stopped reading, for the sake of the others.
func (t *task) feed(file *os.File) {
	const endOfFile = "\x04"
	for data := range t.input {
		switch {
		case len(data) > 0:
			_, _ = file.Write(data)
		case t.terminal != nil:
			_, _ = file.WriteString(endOfFile)
		default:
			file.Close()
		}
	}
	file.Close()
}

func (t *task) pump(file *os.File, as kind) {
	defer file.Close()
	// Most tasks print little, and a node may have hundreds.
	for buffer := make([]byte, 1<<10); ; {
		n, err := file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.drain(file, as)
		}
		if err != nil {
			return
		}
		if t.send(message{Kind: as, Rank: t.rank}, buffer[:n]); n == len(buffer) && n < maxChunk {
			buffer = make([]byte, maxChunk)
		}
	}
}

// drain takes what a pipe can hold, and no more from a daemon that has kept the other end.
func (t *task) drain(file *os.File, as kind) {
	const largestPipe = 1 << 20
	buffer := make([]byte, maxChunk)
	for total, n := 0, 1; total < largestPipe && n > 0; total += n {
		n = 0
		if withDescriptor(file, func(fd int) { n, _ = unix.Read(fd, buffer) }); n > 0 {
			t.send(message{Kind: as, Rank: t.rank}, buffer[:n])
		}
	}
}

func (t *task) wait() {
	var status unix.WaitStatus
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(t.pid, &status, 0, nil)
	}
	// At once, before its number can go to another process.
	killSession(t.pid)
	t.ended.Store(true)
	end := message{Kind: exited, Rank: t.rank, Code: status.ExitStatus()}
	if status.Signaled() {
		end.Code, end.Signal = 0, status.Signal()
	}
	t.send(end, nil)
}

func (t *task) finish() {
	for _, file := range t.outputs {
		_ = file.SetReadDeadline(time.Unix(1, 0)) // unless its pump has ended
	}
}
