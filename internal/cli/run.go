package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

func runCommand() *cobra.Command {
	var terminal bool
	cmd := jobCommandWith("run COMMAND...", "Run a job, show its output, and exit with its status", func(cmd *cobra.Command, submission api.Submission) error {
		if terminal {
			return runOnTerminal(cmd, submission)
		}
		return Attend(cmd, submission, func(end api.Detail) error { return Report(cmd, end) })
	})
	cmd.Flags().BoolVar(&terminal, "pty", false, "give the command a terminal, as a shell or an editor needs")
	return cmd
}

// Report explains how an attended job has ended, and gives the status to leave with.
func Report(cmd *cobra.Command, end api.Detail) error { return report(cmd, end, false) }

// Attend runs a job with this process's streams, and has judge say what its end means.
func Attend(cmd *cobra.Command, submission api.Submission, judge func(api.Detail) error) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGPIPE)
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signal.Notify(signals, unix.SIGHUP)
	}
	ctx, abort := context.WithCancelCause(cmd.Context())
	defer abort(nil)
	client := connect(cmd)
	submitted := make(chan job.Ref, 1)
	go cancelOnSignal(ctx, cmd, client, signals, submitted, abort)

	submission.Attached, submission.Stdin = true, hasInput()
	id, err := client.Submit(ctx, submission)
	if err != nil {
		return err
	}
	ref := job.Ref{Job: id}
	submitted <- ref
	if submission.Stdin {
		go func() {
			if err := forwardInput(ctx, client, id, cmd.InOrStdin()); err != nil {
				abort(err)
			}
		}()
	}
	shown := newPrinter(cmd)
	end, err := client.Output(ctx, ref, true, shown.handle)
	if _, interrupted := errors.AsType[Exit](err); interrupted {
		return err
	} else if err != nil {
		// Nobody is left to read its output, or it cannot have its input.
		_, _ = connect(cmd).Cancel(cmd.Context(), ref)
		if errors.Is(err, unix.EPIPE) {
			return Exit(job.ExitSignalBase + int(unix.SIGPIPE))
		}
		return err
	}
	return errors.Join(judge(end), shown.verdict(ref))
}

// cancelOnSignal cancels the job at the first signal, and stops waiting for it
// at the second.
func cancelOnSignal(ctx context.Context, cmd *cobra.Command, client *api.Client, signals <-chan os.Signal, submitted <-chan job.Ref, abort context.CancelCauseFunc) {
	for told := false; ; {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			if received == unix.SIGPIPE {
				continue // the failed write says more
			}
		}
		if told {
			abort(Exit(job.ExitCancelled))
			return
		}
		told = true
		Say(cmd, "cancelling the job; interrupt again to stop waiting")
		go func() {
			select {
			case ref := <-submitted:
				_, _ = client.Cancel(ctx, ref) // the head also cancels a job that nobody follows
			case <-ctx.Done():
			}
		}()
	}
}

// hasInput is false for /dev/null, and for a terminal that this process would
// be stopped for reading.
func hasInput() bool {
	input, err := os.Stdin.Stat()
	if null, _ := os.Stat(os.DevNull); err != nil || os.SameFile(input, null) {
		return false
	}
	foreground, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err != nil || foreground == unix.Getpgrp()
}

func forwardInput(ctx context.Context, client *api.Client, id job.ID, input io.Reader) error {
	buffer := make([]byte, api.MaxInput)
	for offset, end := int64(0), false; !end; {
		n, err := input.Read(buffer)
		// nohup leaves a descriptor that cannot be read.
		if end = errors.Is(err, io.EOF) || errors.Is(err, unix.EBADF); err != nil && !end {
			return fmt.Errorf("read the job's input: %w", err)
		}
		err = client.Input(ctx, id, offset, buffer[:n], end)
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusGone {
			return nil
		} else if err != nil {
			return err
		}
		offset += int64(n)
	}
	return nil
}

// report explains an end that was no plain exit, and gives the status to leave with.
func report(cmd *cobra.Command, end api.Detail, always bool) error {
	for _, task := range end.Troubled {
		Say(cmd, "task %s %s", describeTask(task), describeEnd(task))
	}
	if end.State != job.Completed && (always || end.State != job.Failed || end.Counts != nil) || end.Reason != "" {
		Say(cmd, "job %v %s", end.Ref(), describeEnd(end.Job))
	}
	if end.State != job.Completed && len(end.Hidden) > 0 {
		Say(cmd, "the job looked for %s, which jobs get only with --mount", strings.Join(quoteAll(end.Hidden), ", "))
	}
	switch {
	case end.State == job.Completed:
		return nil
	case end.ExitCode == nil || *end.ExitCode == 0:
		return Exit(1)
	}
	return Exit(*end.ExitCode)
}

func describeEnd(j api.Job) string {
	text := string(j.State)
	switch {
	case j.Counts != nil:
		return "ended with " + describeCounts(j.Counts)
	case j.State == job.Failed && j.Reason == "":
		text = fmt.Sprintf("failed with exit code %d", *j.ExitCode)
	case j.State == job.Cancelled:
		text = "was cancelled"
	case j.State == job.Timeout:
		text = "timed out"
	case j.State == job.OutOfMemory:
		text = "ran out of memory"
	case j.State == job.Held:
		text = "is held"
	}
	if j.Reason != "" {
		text += ": " + j.Reason
	}
	return text
}
