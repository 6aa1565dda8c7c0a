package step

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

// host is one node's part of a step.
type host struct {
	sender
	*launch
	tasks []*task
	input chan []byte
}

// Host returns when its tasks have ended. It kills them if the launcher goes away.
func Host(from io.Reader, to io.Writer) {
	h, messages := &host{sender: sender{to: to}, input: make(chan []byte, chunksUnderWay)}, bufio.NewReader(from)
	first, _, err := wire.Receive[message](messages)
	if h.launch = first.Launch; err != nil || h.launch == nil || len(h.Args) == 0 {
		return
	}
	h.send(message{Kind: prepared}, nil)
	if next, _, err := wire.Receive[message](messages); err != nil || next.Kind != start {
		return
	}
	var running, draining sync.WaitGroup
	env := h.environment()
	for local := range h.Tasks {
		t := &task{host: h, rank: h.First + local}
		if err := t.start(slices.Concat(env, h.variablesOf(local)), &draining); err != nil {
			h.send(message{Kind: exited, Rank: t.rank, Code: ExitOf(err)}, []byte(err.Error()))
			continue
		}
		h.tasks = append(h.tasks, t)
		running.Go(t.wait)
	}
	go h.obey(messages)
	go h.feed()
	running.Wait()
	for _, t := range h.tasks {
		t.finish()
	}
	draining.Wait()
}

// environment keeps what the agent has said about this node.
func (h *host) environment() []string {
	own := os.Environ()
	if len(h.Env) == 0 {
		return slices.Concat(own, h.More)
	}
	tmpdir, err := os.Stat(lookUp(h.Env, "TMPDIR"))
	own = slices.DeleteFunc(own, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !slices.Contains([]string{"HOSTNAME", "TMPDIR"}, name) && !strings.HasPrefix(name, "NIGHTGRID_") || name == "TMPDIR" && err == nil && tmpdir.IsDir()
	})
	return slices.Concat(h.Env, own, h.More)
}

func lookUp(env []string, name string) (value string) {
	for _, pair := range env {
		if rest, found := strings.CutPrefix(pair, name+"="); found {
			value = rest
		}
	}
	return value
}

func (h *host) variablesOf(local int) (v job.Variables) {
	if h.Numbered {
		job.Set(&v, h.First+local, "SLURM_PROCID")
		job.Set(&v, local, "SLURM_LOCALID")
	}
	if h.PMI {
		job.Set(&v, pmiDescriptor, "PMI_FD")
		job.Set(&v, h.First+local, "PMI_RANK")
		job.Set(&v, h.Size, "PMI_SIZE")
	}
	return v
}

func (h *host) obey(messages io.Reader) {
	defer close(h.input)
	for {
		m, data, err := wire.Receive[message](messages)
		switch {
		case err != nil:
			h.killAll()
			return
		case m.Kind == input:
			h.input <- data
		default:
			for _, t := range h.tasks {
				t.obey(m, data)
			}
		}
	}
}

// feed asks for more input once every task has room for the last.
func (h *host) feed() {
	for data := range h.input {
		for _, t := range h.tasks {
			if t.input != nil {
				t.input <- data
			}
		}
		h.send(message{Kind: wantsInput}, nil)
	}
	for _, t := range h.tasks {
		if t.input != nil {
			close(t.input)
		}
	}
}

func (h *host) killAll() {
	for _, t := range h.tasks {
		if !t.ended.Load() {
			_ = unix.Kill(-t.pid, unix.SIGKILL)
		}
	}
}

// execError is a program that could not be started, in Slurm's words.
type execError struct {
	action, path string
	errno        syscall.Errno
}

func (e *execError) Error() string {
	text := e.errno.Error()
	return fmt.Sprintf("%s(): %s: %s", e.action, e.path, strings.ToUpper(text[:1])+text[1:])
}

// ExecError is how a task fails whose program, as named in a directory, gives that error.
func ExecError(dir, name string, errno syscall.Errno) error {
	if strings.Contains(name, "/") && !filepath.IsAbs(name) {
		name = dir + "/" + name
	}
	return &execError{"execve", name, errno}
}

// ExitOf is the status of a task that could not start.
func ExitOf(err error) int {
	if failure, ok := err.(*execError); ok { //nolint:errorlint // it is never wrapped
		return int(failure.errno)
	}
	return 1
}

// spawn looks in the task's own PATH and then in its directory, as Slurm does.
func (h *host) spawn(attributes *syscall.ProcAttr) (pid int, err error) {
	own, _ := os.Getwd()
	dir, name := cmp.Or(h.Dir, own), h.Args[0]
	if err := unix.Access(dir, unix.X_OK); err != nil {
		return 0, fmt.Errorf("enter %s: %w; a step sees only its job's files", dir, err)
	}
	attributes.Dir, attributes.Env = dir, (&exec.Cmd{Env: attributes.Env}).Environ() // keeps the last of each name
	program := name
	for _, place := range filepath.SplitList(cmp.Or(lookUp(attributes.Env, "PATH"), "/usr/local/bin:/usr/bin:/bin")) {
		if !filepath.IsAbs(place) {
			place = filepath.Join(dir, place)
		}
		if strings.Contains(name, "/") {
			break
		} else if _, err := exec.LookPath(filepath.Join(place, name)); err == nil {
			program = filepath.Join(place, name)
			break
		}
	}
	if pid, err = syscall.ForkExec(program, h.Args, attributes); err == unix.ENOEXEC { //nolint:errorlint // a bare Errno
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program}, h.Args[1:]...), attributes)
	}
	if errno, failed := err.(syscall.Errno); failed { //nolint:errorlint // likewise
		return 0, ExecError(dir, name, errno)
	}
	return pid, err
}
