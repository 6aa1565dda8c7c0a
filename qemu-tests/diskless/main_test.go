// Package diskless boots PCs that have no disk into a desktop, and uses them through keyboard and screen.
package diskless

import (
	"bufio"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/quantity"
)

var (
	programs  string
	preparing sync.Mutex // the image is made once
	withARM   = flag.Bool("arm", false, "also test a desktop for arm64")
	pictures  = flag.String("pictures", "", "keep screenshots in this directory")
)

func TestMain(m *testing.M) { labtest.Main(m, labtest.Static, &programs, "nightgrid/cmd/...") }

// school is a room with one PC, whose desktop is the image school.
type school struct {
	labtest.Room
	root, alice, bob labtest.User
	pc               *lab.PC
	terminals        net.Listener
}

func config(inRoom string) string {
	return lab.Serial + "[desktop]\nquiet_after = '25s'\nkeyboard = 'us'\nzone = 'Asia/Tokyo'\nlanguage = 'en-gb'\n" +
		"[[room]]\nname = 'lab'\nalways_free = true\nidle_off = 'never'\ndesktop = 'school'\n" + inRoom + lab.Alone
}

func newSchool(t *testing.T, arch images.Arch, inRoom string) *school {
	t.Helper()
	r := labtest.New(t, programs)
	s := &school{Room: r, root: r.Root(), alice: r.AddUser("alice"), bob: r.AddUser("bob")}
	preparing.Lock()
	err := r.WithDesktop(t.Context(), arch, os.Stderr)
	preparing.Unlock()
	r.Must(err)
	r.SetPasswords(map[string]string{"alice": "Secret-alice", "bob": "Secret-bob"})
	r.Must(r.Do(func() (err error) {
		s.terminals, err = new(net.ListenConfig).Listen(t.Context(), "tcp", lab.HeadAddress+":99")
		return err
	}))
	t.Cleanup(func() { s.terminals.Close() })
	s.Serve(config(inRoom), lab.OwnNetwork("--enrol", "1h")...)
	s.root.Run("room", "set", "lab", "desktop")
	return s
}

func (s *school) switchOn(model lab.Model) {
	model.Memory = 2 * quantity.GiB
	s.pc = s.Boot(model)
	s.step("power on")
	s.T.Cleanup(func() { s.photograph("last") })
}

func (s *school) photograph(name string) {
	if _, content, err := s.pc.Screen(); err == nil && *pictures != "" {
		s.Must(os.WriteFile(filepath.Join(*pictures, s.T.Name()+"-"+name+".png"), content, 0o644))
	}
}

func (s *school) press(line string) {
	_, err := s.pc.Monitor(line)
	s.Must(err)
}

func (s *school) step(what string) {
	s.T.Helper()
	s.T.Log(time.Now().Format(time.TimeOnly), what)
}

func (s *school) untilNote(note string) {
	s.T.Helper()
	s.Until("the PC to be "+note, func() bool {
		return strings.Contains(s.Node(s.pc, api.Desktop, api.Ready, api.Busy).Note, note)
	})
	s.step(note)
}

func (s *school) untilLoginScreen() {
	s.T.Helper()
	s.untilNote("at the login screen")
	s.untilShown("the login screen", s.pc.ShowsLogin)
	s.step("it is drawn")
}

// untilShown looks seldom, since the emulator stops for each photograph.
func (s *school) untilShown(what string, shown func() bool) {
	s.T.Helper()
	s.Until(what+" to be drawn", func() bool { <-time.After(time.Second); return shown() })
}

// untilStill waits until the screen has not changed for a while, apart from a cursor's blinking.
func (s *school) untilStill(span time.Duration) {
	seen, since := map[string]bool{}, time.Now()
	s.Until("the screen to settle", func() bool {
		if _, content, _ := s.pc.Screen(); !seen[string(content)] {
			seen[string(content)], since = true, time.Now()
		}
		<-time.After(time.Second)
		return time.Since(since) > span
	})
}

func (s *school) typeLogin(user, password string) {
	s.untilStill(2 * time.Second)
	s.Must(s.pc.Type(user + "\t"))
	s.untilStill(2 * time.Second)
	s.Must(s.pc.Type(password + "\n"))
}

// terminal is a shell that the user has opened, and has connected to the test.
type terminal struct {
	*school
	net.Conn
	lines *bufio.Scanner
}

func (s *school) logIn(user, password string) terminal {
	s.T.Helper()
	s.typeLogin(user, password)
	s.untilNote(strings.ToLower(user) + " is logged in")
	s.untilShown("Xfce's panel", s.pc.ShowsPanel)
	s.untilStill(8 * time.Second)
	s.step("the desktop is drawn")
	s.press("sendkey ctrl-alt-t")
	s.untilShown("a terminal", s.pc.ShowsTerminal)
	s.Must(s.pc.Type("echo typed >saved.txt; bash </dev/tcp/" + lab.HeadAddress + "/99 >&0 2>&0\n"))
	defer time.AfterFunc(time.Minute, func() { s.terminals.Close() }).Stop()
	conn, err := s.terminals.Accept()
	s.Must(err)
	s.T.Cleanup(func() { conn.Close() })
	return terminal{s, conn, bufio.NewScanner(conn)}
}

func (t terminal) run(script string) (output string) {
	t.T.Helper()
	_, err := fmt.Fprintf(t, "(%s) </dev/null; echo THE-END\n", script)
	t.Must(err, t.SetReadDeadline(time.Now().Add(2*time.Minute)))
	for t.lines.Scan() && t.lines.Text() != "THE-END" {
		output += t.lines.Text() + "\n"
	}
	t.Must(t.lines.Err())
	return output
}

func (t terminal) logOut() {
	t.T.Helper()
	_, err := fmt.Fprintln(t, "xfce4-session-logout --logout --fast")
	t.Must(err)
	t.untilLoginScreen()
}
