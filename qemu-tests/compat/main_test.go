// Package compat holds the tests beside a real Slurm, a real HTCondor and real
// clients. `make compat-test` installs those, and runs them.
package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"nightgrid/internal/lab/labtest"
)

var programs string

func TestMain(m *testing.M) { labtest.Main(m, labtest.Static, &programs, "nightgrid/cmd/nightgrid") }

// withOurNames is the start of a shell's line in which sbatch and the others are Nightgrid's.
func withOurNames() string { return "export PATH=" + programs + "/slurm:" + programs + ":$PATH; " }

func installed(t *testing.T, name string) string {
	dir := filepath.Join(os.Getenv("NIGHTGRID_PEERS"), name)
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf("%v; run `make compat-test`, which installs it", err)
	}
	return dir
}

// timetabled is a room whose lessons lessonIn sets.
const timetabled = "[[room]]\nname = 'lab'\nzone = 'UTC'\ncalendar = 'lessons.csv'\nmargin = '1s'\nshortest_gap = '1s'\n"

// lessonIn gives the room a lesson of ten seconds, and another much later.
func lessonIn(r labtest.Room, wait time.Duration) (start time.Time) {
	start, calendar := time.Now().UTC().Add(wait).Truncate(time.Second), "start,end\n"
	for _, from := range []time.Time{start, start.Add(9 * time.Hour)} {
		calendar += fmt.Sprintf("%s,%s\n", from.Format(time.RFC3339), from.Add(10*time.Second).Format(time.RFC3339))
	}
	r.Must(os.WriteFile(r.Path("lessons.csv"), []byte(calendar), 0o644))
	return start
}
