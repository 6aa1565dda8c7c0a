package files_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/wire"
)

var programs string

func inJob() bool { return os.Getenv("NIGHTGRID_JOB_ID") != "" }

func TestMain(m *testing.M) {
	if inJob() {
		m.Run()
		return
	}
	labtest.Main(m, labtest.Race, &programs, "nightgrid/cmd/nightgrid")
}

// exceptions are explained in docs/files.md.
func exceptions() []string { return []string{"FcntlFlockLocksFile", "Tmpfile", "XAttr", "XAttrLarge"} }

// asAJob has the calling test run again, in a job.
func asAJob(t *testing.T) (printed string) {
	t.Helper()
	t.Parallel()
	r := labtest.New(t, programs)
	alice := r.AddUser("alice")
	r.Serve("")
	r.Agent("n1")
	r.Root().Shell(fmt.Sprintf("install /proc/%d/exe %s/suite", os.Getpid(), alice.Home))
	return alice.Run("run", "env", "RAPID_SEED="+cmp.Or(os.Getenv("RAPID_SEED"), "0"), "./suite", "-test.v", "-test.run", t.Name())
}

// ranAsAJob is false inside that job, where the test goes on.
func ranAsAJob(t *testing.T) bool {
	t.Helper()
	if inJob() {
		return false
	} else if printed := asAJob(t); !strings.Contains(printed, "--- PASS") {
		t.Errorf("it did not run:\n%s", printed)
	}
	return true
}

func TestPOSIX(t *testing.T) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(posixtest.All)), func(name string) bool { return slices.Contains(exceptions(), name) })
	if inJob() {
		for _, name := range names {
			t.Run(name, func(t *testing.T) {
				dir, err := os.MkdirTemp(os.Getenv("HOME"), name) //nolint:usetesting // it must be on the mount
				if err != nil {
					t.Fatal(err)
				}
				posixtest.All[name](t, dir)
			})
		}
		return
	}
	if printed := asAJob(t); strings.Count(printed, "--- PASS: TestPOSIX/") < len(names) || strings.Contains(printed, "--- SKIP") {
		t.Errorf("want %d tests to pass:\n%s", len(names), printed)
	}
}

// A path's walk holds a link like this between its lookup and its reading.
func TestALinkThatHasBeenReplacedCanStillBeRead(t *testing.T) {
	if ranAsAJob(t) {
		return
	}
	linked := errors.Join(os.Symlink("old", "current"), os.Symlink("new", "next"))
	held, err := unix.Open("current", unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err := errors.Join(linked, err, os.Rename("next", "current")); err != nil {
		t.Fatal(err)
	}
	target := make([]byte, 3)
	if _, err := unix.Readlinkat(held, "", target); err != nil || string(target) != "old" {
		t.Errorf("it leads to %q, want old: %v", target, err)
	}
}

func TestAnyMixOfReadsAndWritesActsAsOnALocalDisk(t *testing.T) {
	if ranAsAJob(t) {
		return
	}
	offsets, flags := rapid.Int64Range(0, 400_000), rapid.SampledFrom([]int{0, os.O_APPEND, os.O_TRUNC})
	rapid.Check(t, func(t *rapid.T) {
		// Two descriptors, each with its twin on the node's /tmp.
		var open [2][2]*os.File
		reopen := func(twins *[2]*os.File, flags int) {
			for place, name := range []string{"file", "/tmp/file"} {
				twins[place].Close()
				twins[place], _ = os.OpenFile(name, os.O_RDWR|os.O_CREATE|flags, 0o600)
			}
		}
		reopen(&open[0], os.O_TRUNC)
		reopen(&open[1], os.O_APPEND)
		defer func() { wire.CloseAll(slices.Concat(open[0][:], open[1][:])...) }()
		for step := range 12 {
			twins, offset, size := &open[rapid.IntRange(0, 1).Draw(t, "descriptor")], offsets.Draw(t, "offset"), offsets.Draw(t, "size")
			action := rapid.SampledFrom([]string{"write", "write", "read", "read", "truncate", "size", "reopen"}).Draw(t, "action")
			if action == "reopen" {
				reopen(twins, flags.Draw(t, "flags"))
				continue
			}
			var results [2]string
			for place, file := range twins {
				data := bytes.Repeat([]byte{byte(step + 1)}, int(size))
				switch action {
				case "write":
					results[place] = fmt.Sprint(unix.Pwrite(int(file.Fd()), data, offset))
				case "read":
					n, _ := file.ReadAt(data, offset)
					results[place] = fmt.Sprint(n, crc32.ChecksumIEEE(data))
				case "truncate":
					results[place] = fmt.Sprint(unix.Ftruncate(int(file.Fd()), size))
				case "size":
					results[place] = fmt.Sprint(file.Seek(0, io.SeekEnd))
				}
			}
			if results[0] != results[1] {
				t.Fatalf("%s gave %s, and locally %s", action, results[0], results[1])
			}
		}
	})
}

func TestARoomReadsAnInputFromTheHeadOnce(t *testing.T) {
	t.Parallel()
	const nodes, size = 3, 8_000_000
	r := labtest.New(t, programs)
	alice := r.AddUser("alice")
	want := alice.Shell(fmt.Sprintf("head -c %d /dev/urandom > input; cksum input", size))
	r.Serve("", "--listen", lab.HeadAddress+":7170")
	for number := range nodes {
		_, _, err := r.JoinFromSwitch(r.Context(), number, "--cpus", "1")
		r.Must(err)
	}
	together := fmt.Sprintf("touch on-$NIGHTGRID_NODE; until [ $(ls on-* | wc -l) = %d ]; do sleep 0.05; done; cksum input", nodes)
	labtest.Equal(r, "what the nodes read", alice.Run("run", "--array", fmt.Sprint("1-", nodes), "sh", "-c", together), strings.Repeat(want, nodes))
	if sent, err := r.Sent(lab.Switch); err != nil || sent < size || sent > 2*size {
		t.Errorf("the head sent %d bytes, %v; want %d and the programs", sent, err, size)
	}
}
