package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"nightgrid/images"
	"nightgrid/internal/config"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/lab/manual"
)

var withSlow = flag.Bool("slow", false, "also run the manual's commands that need Debian's mirror, a boot kit, MPI or sshd")

const checkout = "../../"

// TestTheManual runs the stories in testdata/manual, which take their commands from the pages:
//
//	type PAGE START [CHANGE...]   run the command that starts so: as alice, or after sudo as root
//	online PAGE START [CHANGE...] the same, where Debian's mirror can be reached
//	leave PAGE START [CHANGE...]  the same, and leave it running
//	example PAGE FILE             save the page's first block of TOML, for the script and for alice
//	host NAME                     add a machine with nothing running, for `at`
//	registry IMAGE                serve a small image on loopback
//
// A CHANGE is OLD=NEW for a placeholder, or else is added to the end of the line.
func TestTheManual(t *testing.T) {
	t.Parallel()
	tell(t, "testdata/manual", (*story).install)
}

func TestTheManualsSlowCommands(t *testing.T) {
	if !*withSlow {
		t.Skip("`make manual-test` runs them")
	}
	if _, err := images.DefaultCache().Ensure(t.Context(), images.Native, os.Stderr); err != nil {
		t.Fatal(err)
	}
	tell(t, "testdata/manual/slow", (*story).install)
}

// runElsewhere are the commands that need more than a story has. Each is run by what is named, which is in that file.
func runElsewhere() []struct{ page, start, by, file string } {
	const installed = "qemu-tests/installed_test.go"
	return []struct{ page, start, by, file string }{
		{"README.md", "make demo", "func (b bench) demo(", "qemu-tests/bench/demo.go"},
		{"README.md", "make test", "make test", ".ci/run"},
		{"README.md", "make && sudo make install", "func TestInstalledFromGit(", installed},
		{"docs/install.md", "", "func TestInstalledFromThePackage(", installed},
		{"docs/rooms.md", "nightgrid-desktop ", "func TestInstalledFromThePackage(", installed},
		{"docs/rooms.md", "*/15 ", "func TestInstalledFromThePackage(", installed},
		{"docs/desktop.md", "sudo apt install pamtester", "$(DEMO_NEEDS) pamtester", "Makefile"},
		{"docs/desktop.md", "sudo nightgrid image ", "func TestAKeyAtNightAndANewImage(", "qemu-tests/diskless/harvest_test.go"},
	}
}

// notTried needs Windows, and its page says so.
const notTried = "schtasks "

func contentOf(t *testing.T, patterns ...string) (content string) {
	t.Helper()
	for _, pattern := range patterns {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			content += string(text)
		}
	}
	return content
}

func TestTheManualsCommandsAreAllRun(t *testing.T) {
	stories := contentOf(t, "testdata/manual/*.txtar", "testdata/manual/slow/*.txtar")
	for name, text := range manualPages(t) {
		name, page := strings.TrimPrefix(name, checkout), manual.Page(text)
		run := map[string]bool{}
		for _, line := range regexp.MustCompile(`(?m)^(?:! type|type|online|leave) `+name+` '([^']*)'`).FindAllStringSubmatch(stories, -1) {
			command, err := page.Command(line[1])
			if run[command] = true; err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, command := range page.Commands() {
			for _, other := range runElsewhere() {
				if other.page == name && strings.HasPrefix(command, other.start) && strings.Contains(contentOf(t, checkout+other.file), other.by) {
					run[command] = true
				}
			}
			if !run[command] && !strings.HasPrefix(command, notTried) {
				t.Errorf("%s: no test runs `%s`; add it to a story in testdata/manual", name, command)
			}
		}
	}
}

func TestTheManualsConfigsAreUnderstood(t *testing.T) {
	for name, text := range manualPages(t) {
		for _, block := range manual.Page(text).Blocks("toml") {
			if !strings.Contains(block, "[[room]]") {
				block += "[[room]]\nname = 'Lab 1'\nalways_free = true\n"
			}
			if _, err := config.Parse(name, block); err != nil && !strings.HasPrefix(block, "[[task]]") {
				t.Error(err)
			}
		}
	}
}

func (s *story) install(commands scriptCommands) {
	installOn(s.Room)
	commands["type"] = func(ts *testscript.TestScript, fails bool, args []string) {
		user, line := s.documented(ts, args)
		expect(ts, user, fails, "/bin/bash", "-ec", terminal+line)
	}
	commands["online"] = s.online
	commands["leave"] = func(ts *testscript.TestScript, _ bool, args []string) {
		user, line := s.documented(ts, args)
		_, err := user.StartLogged(user.Cmd("/bin/bash", "-ec", terminal+"exec "+line), user.Path("left.log"))
		ts.Check(err)
	}
	commands["example"] = func(ts *testscript.TestScript, _ bool, args []string) {
		block := readPage(ts, args[0]).Blocks("toml")[0]
		ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(block), 0o644))
		s.users["alice"].Write(args[1], block)
	}
	commands["host"] = func(ts *testscript.TestScript, _ bool, args []string) {
		host := s.FurtherHead(len(s.heads) + 1)
		installOn(host)
		ts.Check(host.Do(func() error {
			if err := unix.Unshare(unix.CLONE_NEWUTS); err != nil {
				return err
			}
			return unix.Sethostname([]byte(args[0]))
		}))
		s.heads[args[0]] = host
	}
	commands["registry"] = s.registry
}

// installOn puts the programs where `make install` does, and hides what the commands would change of this machine.
func installOn(r labtest.Room) {
	for _, dir := range []string{"/usr/local", "/mnt", "/srv", filepath.Dir(config.DefaultFile)} {
		if _, err := os.Stat(dir); err == nil {
			r.Must(os.MkdirAll(r.Path("covers"+dir), 0o755), r.Cover(dir, r.Path("covers"+dir)))
		}
	}
	local := r.Path("covers/usr/local")
	r.Must(os.MkdirAll(local+"/lib", 0o755), os.Symlink(programs, local+"/bin"), os.Symlink(programs, local+"/lib/nightgrid"))
}

func readPage(ts *testscript.TestScript, name string) manual.Page {
	page, err := manual.Read(checkout + name)
	ts.Check(err)
	return page
}

// terminal has the file .exported last from one command to the next, and keeps PATH in it.
const terminal = `set -o pipefail; PATH=/usr/local/bin:$PATH; touch .exported; . ./.exported; trap 'echo PATH=$PATH >> .exported' EXIT; `

func (s *story) documented(ts *testscript.TestScript, args []string) (labtest.User, string) {
	line, err := readPage(ts, args[0]).Command(args[1])
	ts.Check(err)
	for _, change := range args[2:] {
		if old, replacement, found := strings.Cut(change, "="); found && strings.Contains(line, old) {
			line = strings.ReplaceAll(line, old, replacement)
		} else {
			line += " " + change
		}
	}
	ts.Logf("$ %s", line)
	user := s.users["alice"]
	line, asRoot := strings.CutPrefix(line, "sudo ")
	if asRoot {
		user = s.users["root"]
	}
	return user, line
}

func (s *story) online(ts *testscript.TestScript, fails bool, args []string) {
	user, line := s.documented(ts, args)
	// The threads of this process are in many networks, and its parent's in only one.
	outside := []string{fmt.Sprintf("--net=/proc/%d/ns/net", os.Getppid()), fmt.Sprint("--setuid=", user.UID), fmt.Sprint("--setgid=", user.UID)}
	user.UID = 0
	expect(ts, user, fails, "/usr/bin/nsenter", slices.Concat(outside, []string{"/bin/bash", "-ec", terminal + line})...)
}

func (s *story) registry(ts *testscript.TestScript, _ bool, args []string) {
	reference, err := name.ParseReference(args[0])
	ts.Check(err)
	layer, err := random.Layer(1000, types.DockerLayer)
	ts.Check(err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH})
	ts.Check(err)
	image, err = mutate.AppendLayers(image, layer)
	ts.Check(err)
	server := &httptest.Server{Config: &http.Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}} //nolint:gosec // only this story calls it
	ts.Check(s.Do(func() (err error) {
		server.Listener, err = new(net.ListenConfig).Listen(s.Context(), "tcp", reference.Context().RegistryStr())
		return err
	}))
	server.Start()
	ts.Defer(server.Close)
	ts.Check(remote.Write(reference, image, remote.WithTransport(&http.Transport{DialContext: s.Dial})))
}
