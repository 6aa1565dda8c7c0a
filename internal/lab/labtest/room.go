package labtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
)

// patience bounds every wait. Emulated PCs that share two cores are slow.
const patience = 8 * time.Minute

// Room is a classroom whose failures end the test.
type Room struct {
	*lab.Classroom
	T     testing.TB
	users *int
}

// New builds a classroom with no head running yet.
func New(t testing.TB, programs string) Room {
	t.Helper()
	classroom, err := lab.New(filepath.Join(programs, "nightgrid"))
	if err != nil {
		t.Fatal(err)
	}
	return furnish(t, classroom)
}

func furnish(t testing.TB, classroom *lab.Classroom) Room {
	t.Helper()
	r := Room{classroom, t, new(0)}
	t.Cleanup(r.close)
	// Accounts are added to copies, so that the machine's own stay as they are.
	for _, name := range []string{"passwd", "group"} {
		content, err := os.ReadFile("/etc/" + name)
		r.Must(err, os.WriteFile(r.Path(name), content, 0o644), r.Cover("/etc/"+name, r.Path(name)))
	}
	return r
}

// In is the same room for a subtest.
func (r Room) In(t testing.TB) Room {
	r.T = t
	return r
}

func (r Room) close() {
	logs, _ := filepath.Glob(r.Path("*.log"))
	var report strings.Builder
	for _, name := range logs {
		content, _ := os.ReadFile(name)
		if text := string(content); strings.Contains(text, "DATA RACE") || strings.Contains(text, "\npanic: ") {
			r.T.Errorf("%s:\n%s", name, text)
		}
		fmt.Fprintf(&report, "--- %s\n%s\n", filepath.Base(name), strings.Map(readable, string(content[max(0, len(content)-3000):])))
	}
	if r.T.Failed() {
		nodes, _ := r.Client.Nodes(context.Background())
		for _, node := range nodes {
			fmt.Fprintf(&report, "--- %s is %s\n%s", node.Name, node.State, r.nodeLog(string(node.Name)))
		}
		r.T.Log(report.String())
	}
	if err := r.Close(); err != nil {
		r.T.Error(err)
	}
}

func readable(r rune) rune {
	if r < ' ' && r != '\n' {
		return -1
	}
	return r
}

// NodeLog gives a machine's stages, one on each line.
func (r Room) NodeLog(pc *lab.PC) string { return r.nodeLog(pc.MAC.String()) }

func (r Room) nodeLog(machine string) string {
	lines, _ := r.Client.NodeLog(context.Background(), machine)
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintln(&text, line.Time.Format("15:04:05.0"), line.Stage, line.Text)
	}
	return text.String()
}

// Must ends the test at the first error.
func (r Room) Must(errs ...error) {
	r.T.Helper()
	for _, err := range errs {
		if again := os.Getenv("NIGHTGRID_AGAIN"); again != "" && errors.Is(err, lab.ErrFirmwareHung) {
			test, _, _ := strings.Cut(r.T.Name(), "/")
			r.Append(again, test+"\n")
			r.T.Skipf("%v, so `make vm-test` runs the test once more", err)
		}
		if err != nil {
			r.T.Fatal(err)
		}
	}
}

// Context bounds one wait. While a test is being written, $NIGHTGRID_PATIENCE makes that shorter.
func (r Room) Context() context.Context {
	given, _ := time.ParseDuration(os.Getenv("NIGHTGRID_PATIENCE"))
	ctx, cancel := context.WithTimeout(r.T.Context(), cmp.Or(given, patience))
	r.T.Cleanup(cancel)
	return ctx
}

// Serve starts the head.
func (r Room) Serve(config string, options ...string) {
	r.T.Helper()
	r.Must(r.StartHead(r.Context(), config, options...))
}

// Agent joins a node that is a process.
func (r Room) Agent(name string, options ...string) *lab.Process {
	r.T.Helper()
	agent, err := r.Join(r.Context(), name, options...)
	r.Must(err)
	return agent
}

// Boot plugs in a PC and switches it on.
func (r Room) Boot(model lab.Model) *lab.PC {
	r.T.Helper()
	pc, err := r.AddPC(model)
	r.Must(err)
	r.Must(pc.PowerOn())
	return pc
}

// Node waits until a PC is in one of the states.
func (r Room) Node(pc *lab.PC, states ...api.NodeState) api.Node {
	r.T.Helper()
	node, err := r.AwaitNode(r.Context(), pc.MAC.String(), states...)
	r.Must(err)
	return node
}

// Until waits for a milestone.
func (r Room) Until(what string, done func() bool) {
	r.T.Helper()
	r.Must(r.Await(r.Context(), what, done))
}

// Append adds to a file, and makes it if need be.
func (r Room) Append(name, text string) {
	r.T.Helper()
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	r.Must(err)
	_, err = file.WriteString(text)
	r.Must(err, file.Close())
}
