// Package qemutests boots virtual classrooms through real firmware, and uses
// them as people do. It needs root; `make test` installs the rest.
package qemutests

import (
	"os"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/lab/labtest"
)

var programs string

func TestMain(m *testing.M) {
	labtest.Main(m, labtest.Static, &programs, "nightgrid/cmd/...", "nightgrid/qemu-tests/criuprobe")
}

// newRoom fetches the kit first, since a classroom has no way out.
func newRoom(t *testing.T) labtest.Room {
	t.Helper()
	kitFor(t, images.AMD64)
	return labtest.New(t, programs)
}

func kitFor(t *testing.T, arch images.Arch) *images.Kit {
	t.Helper()
	kit, err := images.DefaultCache().Ensure(t.Context(), arch, os.Stderr)
	if err != nil {
		t.Fatal(err)
	}
	return kit
}
