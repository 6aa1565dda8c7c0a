package labtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

const firstUID = 61000

// User is someone at the head's command line.
type User struct {
	Room
	UID       uint32
	Home, Dir string
	Stdin     io.Reader
}

// Root works in a directory of its own.
func (r Room) Root() User {
	r.Must(os.MkdirAll(r.Path("root"), 0o700))
	return User{Room: r, Home: r.Path("root"), Dir: r.Path("root")}
}

// AddUser makes an account whose home only it can enter.
func (r Room) AddUser(name string) User {
	r.T.Helper()
	*r.users++
	u := User{Room: r, UID: uint32(firstUID + *r.users), Home: r.Path("home/" + name), Dir: r.Path("home/" + name)}
	r.Append(r.Path("passwd"), fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", name, u.UID, u.Home))
	r.Append(r.Path("group"), fmt.Sprintf("%s:x:%d:\n", name, u.UID))
	r.Must(os.MkdirAll(u.Home, 0o755), os.Chmod(u.Home, 0o700), os.Chown(u.Home, int(u.UID), int(u.UID)))
	return u
}

// In is the same user for a subtest's room.
func (u User) In(r Room) User {
	u.Room = r
	return u
}

// Cmd is any program, run as the user.
func (u User) Cmd(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:noctx // the Host ends its processes
	cmd.Dir, cmd.Stdin = u.Dir, u.Stdin
	cmd.Env = []string{"PATH=/usr/bin:/bin:/usr/sbin", "HOME=" + u.Home, "NIGHTGRID_STATE=" + u.State(), "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: u.UID, Gid: u.UID}}
	return cmd
}

// Result is what a command left.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Exec runs a program to its end.
func (u User) Exec(program string, args ...string) Result {
	u.T.Helper()
	result, ended := u.Attempt(program, args...)
	if !ended {
		u.T.Fatalf("%q did not end; it printed:\n%s%s", args, result.Stdout, result.Stderr)
	}
	return result
}

// Attempt is Exec for a caller that reports a program that hangs.
func (u User) Attempt(program string, args ...string) (_ Result, ended bool) {
	u.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.Cmd(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process, err := u.Start(cmd)
	u.Must(err)
	for ctx := u.Context(); !ended && ctx.Err() == nil; {
		select {
		case <-process.Ended():
			ended = true
		case <-time.After(time.Second):
			u.Must(u.CheckFirmware())
		case <-ctx.Done():
			_ = syscall.Kill(-process.PID(), syscall.SIGKILL) // its children would keep the pipes open
		}
	}
	status := process.Wait()
	return Result{stdout.String(), stderr.String(), status}, ended
}

// Try runs a nightgrid command.
func (u User) Try(args ...string) Result {
	u.T.Helper()
	return u.Exec(u.Program, args...)
}

func (u User) succeeded(args []string, result Result) string {
	u.T.Helper()
	if result.Status != 0 {
		u.T.Fatalf("%q ended with status %d, want 0:\n%s%s", args, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Run gives the output of a nightgrid command that must succeed.
func (u User) Run(args ...string) string {
	u.T.Helper()
	return u.succeeded(args, u.Try(args...))
}

// Shell runs a script on the head itself.
func (u User) Shell(script string) string {
	u.T.Helper()
	return u.succeeded([]string{script}, u.Exec("/bin/sh", "-ec", script))
}

// Write makes a file of the user's.
func (u User) Write(name, content string) {
	u.T.Helper()
	u.Stdin = strings.NewReader(content)
	u.Shell(fmt.Sprintf("mkdir -p %q; cat > %q", filepath.Dir(name), name))
}

// Read gives a file's content, or "" if there is none.
func (u User) Read(name string) string {
	content, _ := os.ReadFile(filepath.Join(u.Dir, name))
	return string(content)
}

// Submit gives the id of a new job.
func (u User) Submit(args ...string) string {
	u.T.Helper()
	return strings.TrimSpace(u.Run(append([]string{"submit"}, args...)...))
}

// JSON decodes what a listing prints with --json.
func JSON[T any](u User, args ...string) (value T) {
	u.T.Helper()
	u.Must(json.Unmarshal([]byte(u.Run(append(args, "--json")...)), &value))
	return value
}

// Job describes a job now.
func (u User) Job(id string) api.Detail {
	u.T.Helper()
	ref, err := job.ParseRef(id)
	u.Must(err)
	detail, err := u.Client.Job(u.T.Context(), ref)
	u.Must(err)
	return detail
}

// Wait describes a job after its end.
func (u User) Wait(id string) api.Detail {
	u.T.Helper()
	u.Try("wait", id)
	return JSON[api.Detail](u, "job", id)
}

// UntilPrinted waits for a job's output to hold some text.
func (u User) UntilPrinted(id, text string) {
	u.T.Helper()
	ref, err := job.ParseRef(id)
	u.Must(err)
	u.Until("job "+id+" to print "+text, func() bool {
		var output []byte
		_, _ = u.Client.Output(u.T.Context(), ref, false, func(event api.Event) error {
			output = append(output, event.Stdout...)
			return nil
		})
		return bytes.Contains(output, []byte(text))
	})
}

// Equal fails the test if got is not want.
func Equal[T comparable](r Room, what string, got, want T) {
	r.T.Helper()
	if got != want {
		r.T.Errorf("%s = %#v, want %#v", what, got, want)
	}
}

// Contains fails the test if text lacks one of the parts.
func (r Room) Contains(text string, parts ...string) {
	r.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.T.Errorf("want %q in:\n%s", part, text)
		}
	}
}
