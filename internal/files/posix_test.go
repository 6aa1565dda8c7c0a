package files_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"

	"nightgrid/internal/lab/labtest"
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

// TestPOSIX runs itself as a job.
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
	r := labtest.New(t, programs)
	alice := r.AddUser("alice")
	r.Serve("")
	r.Agent("n1")
	suite, err := os.ReadFile("/proc/self/exe")
	r.Must(err, os.WriteFile(alice.Home+"/suite", suite, 0o755))
	printed := alice.Run("run", "./suite", "-test.v", "-test.run", "POSIX")
	if strings.Count(printed, "--- PASS: TestPOSIX/") < len(names) || strings.Contains(printed, "--- SKIP") {
		t.Errorf("want %d tests to pass:\n%s", len(names), printed)
	}
}
