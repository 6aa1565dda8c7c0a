package mirror

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"nightgrid/internal/members"
)

const saves = "saves"

// side is one head's files, and its way to the other's.
type side struct {
	Mirror
	server *httptest.Server
}

func newPair(t *rapid.T, within string) (sides [2]*side) {
	for i := range sides {
		dir, err := os.MkdirTemp(within, "")
		if err != nil {
			t.Fatal(err)
		}
		root, err := os.OpenRoot(dir)
		if err != nil || root.Mkdir("scratch", 0o700) != nil {
			t.Fatal(err)
		}
		s, routes := &side{}, http.NewServeMux()
		s.Tree, s.Network, s.Merging = Tree{root, "scratch"}, &members.Network{}, func() func() { return func() {} }
		s.Network.Transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", sides[1-i].server.Listener.Addr().String())
		}
		s.Tree.Handle(routes)
		s.server, sides[i] = httptest.NewServer(routes), s
		t.Cleanup(func() {
			s.server.Close()
			root.Close()
			_ = os.RemoveAll(dir)
		})
	}
	return sides
}

func (s *side) content() map[string]string {
	files := map[string]string{}
	for _, top := range []string{Appended, saves} {
		_ = fs.WalkDir(s.Tree.FS(), top, func(name string, _ fs.DirEntry, _ error) error {
			if text, err := s.Tree.ReadFile(name); err == nil {
				files[name] = string(text)
			}
			return nil
		})
	}
	return files
}

// lead returns once the other side has been merged, if it is there.
func (s *side) lead(t *rapid.T, otherPresent bool) {
	keepers := []Keeper{{ID: "other", Names: []string{Appended, saves}, Present: otherPresent}}
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		if s.Keep(t.Context(), keepers); s.Trouble("other") == nil || !otherPresent && isClosed(s.copies["other"].ended) {
			return
		}
	}
	t.Fatalf("the copy stays troubled: %v", s.Trouble("other"))
}

// Each new leader merges before it writes. One that cannot is the double fault that may lose a copy.
func TestCopiesAgreeWhateverWasMissed(t *testing.T) {
	within := t.TempDir() // in RAM, since a sync of a real disk waits for other tests
	if err := unix.Mount("tmpfs", within, "tmpfs", 0, "size=1g"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(within, unix.MNT_DETACH) }) // or else removing it fails the test
	rapid.Check(t, func(t *rapid.T) {
		sides, want := newPair(t, within), map[string]string{}
		leader := sides[0]
		leader.lead(t, true)
		name := rapid.Custom(func(t *rapid.T) string {
			return fmt.Sprint(rapid.SampledFrom([]string{Appended, saves}).Draw(t, "top"), "/1000/", rapid.IntRange(1, 2).Draw(t, "job"), "/file")
		})
		for step := range 12 {
			switch name := name.Draw(t, "name"); rapid.SampledFrom([]string{"write", "write", "delete", "away", "swap"}).Draw(t, "step") {
			case "write":
				from := len(want[name])
				want[name] += fmt.Sprint(step, ";")
				if leader.Tree.MkdirAll(path.Dir(name), 0o700) != nil || leader.Tree.WriteFile(name, []byte(want[name]), 0o600) != nil {
					t.Fatal("cannot write", filepath.Join(leader.Tree.Name(), name))
				}
				if path.Dir(path.Dir(path.Dir(name))) == Appended {
					leader.Follow(name, int64(from), false)
				} else {
					leader.Push(path.Dir(name))()
				}
			case "delete":
				delete(want, name)
				_ = leader.Tree.RemoveAll(path.Dir(name))
				leader.Push(path.Dir(name))()
			case "away":
				leader.lead(t, false)
			case "swap": // the one that was away may lead before it has merged
				leader.Keep(t.Context(), nil)
				leader = map[*side]*side{sides[0]: sides[1], sides[1]: sides[0]}[leader]
				leader.lead(t, true)
			}
			time.Sleep(4 * time.Millisecond) // files' times move with the kernel's tick
		}
		leader.lead(t, true)
		for i, s := range sides {
			if diff := cmp.Diff(want, s.content()); diff != "" {
				t.Errorf("side %d (-want +got):\n%s", i, diff)
			}
		}
	})
}
