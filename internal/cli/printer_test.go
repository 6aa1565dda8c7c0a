package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

// replay plays the head, which sends an attempt again when asked.
func replay(to io.Writer, attempts ...string) error {
	cmd := &cobra.Command{}
	cmd.SetOut(to)
	cmd.SetErr(io.Discard)
	p := newPrinter(cmd)
	for number := 0; number < len(attempts); number++ {
		events := []api.Event{{Begin: &api.Begin{Attempt: number + 1}}, {Stdout: []byte(attempts[number])}, {Finished: number == len(attempts)-1}}
		for _, event := range events {
			if errors.Is(p.handle(event), api.ErrAgain) {
				number--
				break
			}
		}
	}
	return p.verdict(job.Ref{})
}

func TestPromise5ARerunDoublesNoOutput(t *testing.T) {
	var pipe strings.Builder
	if err := replay(&pipe, "1\n", "1\n2\n"); err != nil || pipe.String() != "1\n2\n" {
		t.Errorf("a pipe got %q, %v", &pipe, err)
	}
	if err := replay(&pipe, "a\n", "b\nc\n"); err == nil {
		t.Error("a pipe that got two different outputs was told of no failure")
	}
	for _, last := range []string{"b\nc\n", "a"} {
		file, err := os.Create(filepath.Join(t.TempDir(), "out"))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = file.WriteString("earlier\n")
		err = errors.Join(replay(file, "a\n", last), file.Close())
		if got, _ := os.ReadFile(file.Name()); err != nil || string(got) != "earlier\n"+last {
			t.Errorf("a file got %q, %v; want what it held and %q", got, err, last)
		}
	}
}
