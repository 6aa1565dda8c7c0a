package step

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"nightgrid/internal/job"
)

func TestNoTaskStartsUnlessEveryNodeIsReached(t *testing.T) {
	for _, reached := range []bool{false, true} {
		dir := t.TempDir()
		s := &Step{
			Args: []string{"sh", "-c", "touch $SLURM_PROCID"}, Dir: dir, Places: []Place{{Node: "a", Tasks: 2}, {Node: "b", Tasks: 1}},
			Output: func(int, int) (io.Writer, io.Writer, error) { return io.Discard, io.Discard, nil },
			Ended:  func(job.NodeName, []Ending) {},
			Connect: func(ctx context.Context, node job.NodeName) io.ReadWriter {
				if node == "a" || reached {
					return Here(ctx)
				}
				return struct {
					io.Reader
					io.Writer
				}{strings.NewReader(""), io.Discard}
			},
		}
		_, err := s.Run(t.Context())
		if started, _ := os.ReadDir(dir); (err == nil) != reached || len(started) != map[bool]int{true: 3}[reached] {
			t.Errorf("that b was reached is %t, and Run() = %v after it started %v", reached, err, started)
		}
	}
}
