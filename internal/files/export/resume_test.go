package export

import (
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

// task is a job's directory, and the stream of its latest attempt.
type task struct {
	rapid.TB
	dir    string
	server *Server
	view   View
	stream net.Conn
	serial uint64
}

func newTask(t rapid.TB, parent string) *task {
	base, err := os.MkdirTemp(parent, "")
	k := &task{TB: t, dir: base + "/work"}
	k.must(err, os.MkdirAll(k.dir+"/dir", 0o700), os.Mkdir(base+"/own", 0o700), os.WriteFile(k.dir+"/a", []byte("old"), 0o600), os.WriteFile(k.dir+"/dir/b", []byte("old"), 0o600))
	scratch, err := os.Open(base + "/own")
	k.must(err)
	k.server, err = NewServer(scratch)
	k.must(err)
	k.view = View{Exports: []string{k.dir}, Attempt: job.Attempt{Job: 1, Number: 1}}
	k.connect()
	return k
}

func (k *task) must(errs ...error) {
	k.Helper()
	for _, err := range errs {
		if err != nil {
			k.Fatal(err)
		}
	}
}

func (k *task) connect() {
	if k.stream != nil {
		k.stream.Close()
	}
	ours, theirs := net.Pipe()
	k.stream = ours
	go k.server.Serve(theirs, k.view)
}

func (k *task) ask(r files.Request, data string) files.Reply {
	if k.serial++; !r.Repeatable() {
		r.Serial = k.serial
	}
	k.must(wire.Send(k.stream, r, []byte(data)))
	reply, _, err := wire.Receive[files.Reply](k.stream)
	k.must(err)
	return reply
}

func (k *task) write(name string, flags uint32, offset int64, data string) {
	r := files.Request{Op: files.Open, Path: k.dir + "/" + name, Handle: files.Handle(100 + k.serial), Flags: unix.O_WRONLY | unix.O_CREAT | flags, Mode: 0o600}
	if k.ask(r, "").Errno() == 0 {
		r.Op, r.Offset = files.Write, offset
		k.ask(r, data)
	}
}

func (k *task) mark(serial int, held ...files.Held) {
	k.Helper()
	for i := range held {
		held[i].Inode = k.ask(files.Request{Op: files.Stat, Path: held[i].Path}, "").Attr.Inode.Number
	}
	if errno := k.ask(files.Request{Op: files.Mark, Mark: &files.Marking{Save: job.SaveID{Attempt: 1, Serial: serial}, Held: held}}, "").Errno(); errno != 0 {
		k.Fatal(errno)
	}
}

// wake gives why the first save is no longer true, or "".
func (k *task) wake() string {
	k.view.Attempt.Number++
	k.view.Woken++
	k.connect()
	if reply := k.ask(files.Request{Op: files.Resume, Mark: &files.Marking{Save: job.SaveID{Attempt: 1, Serial: 1}}}, ""); reply.Errno() != 0 {
		return fmt.Sprint(strings.ReplaceAll(reply.Text, k.dir+"/", ""), ": ", reply.Errno())
	}
	return ""
}

// tree leaves out what was set aside.
func (k *task) tree() map[string]string {
	tree := map[string]string{}
	k.must(fs.WalkDir(os.DirFS(k.dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(filepath.Join(k.dir, name)); !strings.Contains(name, ".lost-") {
			tree[name] = string(content)
		}
		return err
	}))
	return tree
}

// change does anything to the files, and reports whether that was surely only an addition.
func (k *task) change(t *rapid.T, old map[string]string) (adds bool) {
	names := rapid.SampledFrom([]string{"a", "c", "d", "dir", "dir/b", "dir/e", "new", "new/f"})
	name, other := names.Draw(t, "name"), names.Draw(t, "other")
	_, wasThere := old[name]
	_, otherWasThere := old[other]
	request := files.Request{Path: k.dir + "/" + name, Target: k.dir + "/" + other, Mode: 0o700}
	switch rapid.IntRange(0, 9).Draw(t, "action") {
	case 0, 1:
		k.write(name, unix.O_APPEND, 0, "more")
		return true
	case 2:
		k.write(name, 0, int64(len(k.tree()[name])), "further")
		return true
	case 3:
		k.write(name, rapid.SampledFrom([]uint32{0, unix.O_TRUNC}).Draw(t, "flags"), 1, "over")
	case 4:
		request.Op = files.Mkdir
		k.ask(request, "")
		return true
	case 5:
		k.connect() // as when the head restarts
		return true
	case 6:
		request.Op, request.Set = files.SetAttr, &files.Changes{Size: new(rapid.Uint64Range(0, 9).Draw(t, "size"))}
		k.ask(request, "")
	default:
		request.Op = rapid.SampledFrom([]files.Op{files.Rename, files.Link, files.Unlink, files.Rmdir}).Draw(t, "op")
		k.ask(request, "")
		return !wasThere && !otherWasThere
	}
	return !wasThere
}

func TestAWakeFindsTheFilesAsAtItsSaveOrLeavesThemAlone(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		k := newTask(t, parent)
		defer func() { k.stream.Close() }()
		k.write("c", unix.O_APPEND, 0, "before")
		k.mark(1, files.Held{Path: k.dir + "/a"}, files.Held{Path: k.dir + "/c", Use: files.Appending})
		saved := k.tree()
		for night := range 2 {
			onlyAdded, old := true, maps.Clone(saved)
			for step := range rapid.IntRange(0, 8).Draw(t, "changes") {
				if onlyAdded = k.change(t, old) && onlyAdded; rapid.IntRange(0, 9).Draw(t, "a save that fails") == 0 {
					k.mark(2 + step)
					maps.Copy(old, k.tree())
				}
			}
			left, why := k.tree(), k.wake()
			if diff := cmp.Diff(map[bool]map[string]string{true: saved, false: left}[why == ""], k.tree()); diff != "" || why != "" && onlyAdded {
				t.Fatalf("on night %d the answer is %q, and the files differ: %s", night, why, diff)
			}
			if why != "" {
				return
			}
		}
	})
}

func TestWhatOthersMayDoWhileAJobSleeps(t *testing.T) {
	add := func(k *task, name string) {
		file, err := os.OpenFile(k.dir+"/"+name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		k.must(err)
		_, err = file.WriteString("theirs")
		k.must(err, file.Close())
	}
	for name, c := range map[string]struct {
		day  func(*task)
		want string
	}{
		"change a file that it does not hold": {func(k *task) { add(k, "dir/b") }, ""},
		"append to its log":                   {func(k *task) { add(k, "log") }, ""},
		"append after its lost lines":         {func(k *task) { k.write("log", unix.O_APPEND, 0, "lost"); add(k, "log") }, "log has changed"},
		"append between its lost lines": {func(k *task) {
			k.write("log", unix.O_APPEND, 0, "lost")
			add(k, "log")
			k.write("log", unix.O_APPEND, 0, "lost")
		}, "others have written to log"},
		"append to a log that it has made": {func(k *task) { k.write("made", unix.O_APPEND, 0, "lost"); add(k, "made") }, "made has changed"},
		"empty its log":                    {func(k *task) { k.must(os.Truncate(k.dir+"/log", 0)) }, "log has changed"},
		"add to its input":                 {func(k *task) { add(k, "a") }, "a has changed"},
		"delete its input":                 {func(k *task) { k.must(os.Remove(k.dir + "/a")) }, "a has changed"},
		"replace its input by one of that size": {func(k *task) {
			k.must(os.Rename(k.dir+"/dir/b", k.dir+"/a"))
		}, "a has changed"},
		"cut the head's power before its lines are on disk": {func(k *task) {
			k.write("log", unix.O_APPEND, 0, "lost")
			k.must(os.Truncate(k.dir+"/log", 8))
			k.view.PowerBack = time.Now().Add(time.Second)
		}, ""},
		"append just before the head's power is cut": {func(k *task) {
			k.write("log", unix.O_APPEND, 0, "lost")
			add(k, "log")
			k.view.PowerBack = time.Now().Add(time.Second)
		}, "log has changed"},
	} {
		k := newTask(t, t.TempDir())
		k.write("log", unix.O_APPEND, 0, "before")
		k.mark(1, files.Held{Path: k.dir + "/a"}, files.Held{Path: k.dir + "/log", Use: files.Appending})
		c.day(k)
		if why := k.wake(); !strings.HasPrefix(why, c.want) || c.want == "" && why != "" {
			t.Errorf("when others %s, the answer is %q, want %q", name, why, c.want)
		}
		k.stream.Close()
	}
}

func TestWhatOthersWroteToANewFileStays(t *testing.T) {
	for _, own := range []string{"", "lost"} {
		k := newTask(t, t.TempDir())
		k.mark(1)
		k.ask(files.Request{Op: files.Open, Path: k.dir + "/results", Handle: 2, Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND, Mode: 0o600}, "")
		if k.must(os.WriteFile(k.dir+"/results", []byte("theirs"), 0o600)); own != "" {
			k.write("results", unix.O_APPEND, 0, own)
		}
		if why := k.wake(); why != "" || k.tree()["results"] != "theirs" {
			t.Errorf("after it has added %q the answer is %q, and the file holds %q", own, why, k.tree()["results"])
		}
		k.stream.Close()
	}
}

func TestStartingAfreshTakesBackTheAppendsOfEveryNight(t *testing.T) {
	k := newTask(t, t.TempDir())
	defer func() { k.stream.Close() }()
	k.write("a", unix.O_APPEND, 0, " first")
	k.mark(1)
	k.write("a", unix.O_APPEND, 0, " lost")
	k.wake()
	k.write("a", unix.O_APPEND, 0, " second")
	before := k.tree()["a"]
	k.view.Attempt.Number, k.view.Woken = 3, 0
	k.connect()
	aside, _ := os.ReadFile(k.ask(files.Request{Op: files.RollBack}, "").Text)
	if got := fmt.Sprint(before, "|", k.tree()["a"], "|", string(aside)); got != "old first second|old| first second" {
		t.Errorf("before, after and aside are %q", got)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(newFact(grown, "/a", &files.Attr{Size: 3}).encode())
	f.Fuzz(func(t *testing.T, content []byte) {
		facts, size := parseFacts(content)
		var again []byte
		for _, n := range facts {
			again = append(again, n.encode()...)
		}
		if string(again) != string(content[:size]) {
			t.Errorf("%q is read as %q", content, again)
		}
	})
}
