package cli

import (
	"fmt"
	"hash/maphash"
	"io"
	"os"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

// printer shows a job's output exactly once, although the head sends a task's
// from the start after a lost connection, and a rerun prints it all again.
//
// It passes over as much as it has shown, and checks that those bytes are the
// same. If they are not, it takes back what it can.
type printer struct {
	cmd     *cobra.Command
	begin   api.Begin
	stdout  shownStream
	stderr  shownStream
	garbled bool // output that does not count has gone down a pipe
}

type shownStream struct {
	to               io.Writer
	shown, skipped   int64
	shownSum, resent maphash.Hash
}

func newPrinter(cmd *cobra.Command) *printer {
	return &printer{cmd: cmd, begin: api.Begin{Task: -1}, stdout: shownStream{to: cmd.OutOrStdout()}, stderr: shownStream{to: cmd.ErrOrStderr()}}
}

func (s *shownStream) forget() {
	s.shown = 0
	s.shownSum.Reset()
	s.rewind()
}

func (s *shownStream) rewind() {
	s.skipped = 0
	s.resent.SetSeed(s.shownSum.Seed())
}

// write is false if data is not what was shown in its place.
func (s *shownStream) write(data []byte) (same bool, err error) {
	if known := min(int64(len(data)), s.shown-s.skipped); known > 0 {
		_, _ = s.resent.Write(data[:known])
		if data, s.skipped = data[known:], s.skipped+known; s.skipped == s.shown && s.resent.Sum64() != s.shownSum.Sum64() {
			return false, nil
		}
	}
	if len(data) > 0 {
		_, _ = s.shownSum.Write(data)
		s.shown, s.skipped = s.shown+int64(len(data)), s.skipped+int64(len(data))
		_, err = s.to.Write(data)
	}
	return true, err
}

func (p *printer) handle(event api.Event) error {
	switch begin := event.Begin; {
	case event.Waiting != "":
		Say(p.cmd, "the job is waiting: %s", event.Waiting)
	case event.Finished && p.stdout.skipped < p.stdout.shown:
		return p.takeBack()
	case begin != nil && begin.Task != p.begin.Task:
		p.stdout.forget()
		p.stderr.forget()
	case begin != nil && begin.Attempt != p.begin.Attempt && begin.Woken:
		Say(p.cmd, "the job carries on from its saved state")
	case begin != nil && begin.Attempt != p.begin.Attempt:
		Say(p.cmd, "the job is running again: %s", begin.Reason)
		p.stderr.forget()
	}
	if event.Begin != nil {
		p.begin = *event.Begin
		p.stdout.rewind()
		p.stderr.rewind()
	}
	_, _ = p.stderr.write(event.Stderr)
	same, err := p.stdout.write(event.Stdout)
	if !same {
		return p.takeBack()
	}
	return err
}

func (p *printer) takeBack() error {
	out, errs := statOf(p.stdout.to), statOf(p.stderr.to)
	switch {
	case out != nil && (out.Mode()&os.ModeCharDevice != 0 || os.SameFile(out, errs)):
		// A terminal, or a log of both streams: a person reads it.
		Say(p.cmd, "its output differs this time, and starts again here")
	case out == nil || !out.Mode().IsRegular() || !p.stdout.truncate(out.Size()):
		p.garbled = true
	}
	p.stdout.forget()
	return api.ErrAgain
}

func statOf(w io.Writer) (info os.FileInfo) {
	if file, ok := w.(*os.File); ok {
		info, _ = file.Stat()
	}
	return info
}

// truncate removes what was shown from the end of a file, unless that has
// changed: other programs may be appending to it too.
func (s *shownStream) truncate(size int64) bool {
	file, ok := s.to.(*os.File)
	if !ok || size < s.shown {
		return false
	}
	reader, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if err != nil {
		return false
	}
	defer reader.Close()
	s.rewind()
	if _, err := io.Copy(&s.resent, io.NewSectionReader(reader, size-s.shown, s.shown+1)); err != nil || s.resent.Sum64() != s.shownSum.Sum64() {
		return false
	}
	_, err = file.Seek(size-s.shown, io.SeekStart)
	return err == nil && file.Truncate(size-s.shown) == nil
}

// verdict fails a run whose reader has had output that does not count.
func (p *printer) verdict(ref job.Ref) error {
	if !p.garbled {
		return nil
	}
	Say(p.cmd, "the output above starts with that of an interrupted attempt; get the true one with `nightgrid logs %v`", ref)
	return Exit(job.ExitCannotStart)
}
