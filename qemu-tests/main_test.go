// Package qemutests boots virtual classrooms through real firmware, and uses
// them as people do. It needs root; `make test` installs the rest.
package qemutests

import (
	"flag"
	"os"
	"slices"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

var (
	programs string
	withLong = flag.Bool("long", false, "also run the tests that are too long for CI")
)

func TestMain(m *testing.M) {
	labtest.Main(m, labtest.Static, &programs, "nightgrid/cmd/...", "nightgrid/qemu-tests/faulty")
}

// long is for tests that take minutes, or that race a real deadline, which emulated PCs miss on a slow host.
func long(t *testing.T) {
	t.Helper()
	if !*withLong {
		t.Skip("`make long-test` runs it")
	}
}

// newRoom fetches the kit first, since a classroom has no way out.
func newRoom(t *testing.T) labtest.Room {
	t.Helper()
	kitFor(t, images.AMD64)
	return labtest.New(t, programs)
}

// withARM also fetches what Pis need.
func withARM(t *testing.T) labtest.Room {
	t.Helper()
	r := newRoom(t)
	kitFor(t, images.ARM64)
	_, err := images.DefaultCache().EnsureDebian(t.Context(), images.ARM64, os.Stderr)
	r.Must(err)
	return r
}

// runsAJob waits for a PC to join, and has a job say where it ran.
func runsAJob(r labtest.Room, pc *lab.PC, options ...string) api.Node {
	r.T.Helper()
	node, root := r.Node(pc, api.Ready), r.Root()
	root.Run("node", "approve", string(node.Name), "--room", pc.Name)
	labtest.Equal(r, "where a job ran", root.Run(slices.Concat([]string{"run", "--room", pc.Name}, options, []string{"hostname"})...), string(node.Name)+"\n")
	return node
}

func kitFor(t testing.TB, arch images.Arch) *images.Kit {
	t.Helper()
	kit, err := images.DefaultCache().Ensure(t.Context(), arch, os.Stderr)
	if err != nil {
		t.Fatal(err)
	}
	return kit
}
