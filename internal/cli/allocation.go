package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/step"
)

// Held is a job that does nothing but hold its nodes for this process's steps.
type Held struct {
	api.Allocation
	// Over is closed when the job has ended.
	Over   chan struct{}
	cmd    *cobra.Command
	client *api.Client
	end    api.Detail
	err    error
}

// Signals catches those that a step's tasks are to get.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH, unix.SIGPIPE)
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signal.Notify(signals, unix.SIGHUP)
	}
	return signals
}

// Hold returns once the job runs. Until then an interrupt cancels it.
func Hold(cmd *cobra.Command, client *api.Client, submission api.Submission, signals <-chan os.Signal) (*Held, error) {
	if submission.Array != "" || submission.Workflow != nil {
		return nil, &usageError{errors.New("an interactive job is one task; leave out --array and --workflow")}
	}
	submission.Name = cmp.Or(submission.Name, path.Base(string(submission.Command[0])))
	submission.Command, submission.Output, submission.Retries = api.Convert[api.Text](step.HoldCommand()), "", 0
	submission.Attached, submission.Stdin, submission.NoSleep, submission.NoRequeue = true, true, true, true
	ctx := cmd.Context()
	id, err := client.Submit(ctx, submission)
	if err != nil {
		return nil, err
	}
	h, ref, granted := &Held{Over: make(chan struct{}), cmd: cmd, client: client}, job.Ref{Job: id}, make(chan error, 1)
	go func() {
		defer close(h.Over)
		h.end, h.err = client.Output(ctx, ref, true, newPrinter(cmd).handle)
	}()
	go func() {
		var err error
		h.Allocation, err = client.Allocation(ctx, ref, true)
		granted <- err
	}()
	for {
		select {
		case err := <-granted:
			if _, refused := errors.AsType[*api.Error](err); refused {
				return nil, h.verdict(err)
			}
			return h, err
		case received := <-signals:
			if received == unix.SIGINT || received == unix.SIGTERM || received == unix.SIGHUP {
				_, _ = client.Cancel(ctx, ref) // the head also cancels a job that nobody follows
				return nil, Exit(job.ExitCancelled)
			}
		}
	}
}

// Release ends the job with the status of its work, and gives what the program is to leave with.
func (h *Held) Release(status int, failure error) error {
	if _, isStatus := errors.AsType[Exit](failure); failure != nil && !isStatus {
		status = max(1, status)
	}
	ctx, cancel := context.WithCancel(h.cmd.Context())
	defer cancel()
	go h.client.Input(ctx, h.ID, 0, fmt.Appendln(nil, status), true) //nolint:errcheck // it may have ended, which Over tells
	return h.verdict(cmp.Or[error](failure, Exit(status)))
}

// verdict lets what has befallen the job speak for the work that it has cut short.
func (h *Held) verdict(own error) error {
	<-h.Over
	switch {
	case h.err != nil:
		return h.err
	case h.end.State == job.Completed, h.end.State == job.Failed && *h.end.ExitCode != job.ExitCannotStart && !errors.Is(own, Exit(0)):
		return own
	}
	return report(h.cmd, h.end, false)
}

func describeParts(parts []job.Part) string {
	var shown []string
	for _, part := range parts {
		shown = append(shown, fmt.Sprintf("%s (%d CPUs, %v)", part.Node, part.CPUs, part.Memory))
	}
	return strings.Join(shown, ", ")
}
