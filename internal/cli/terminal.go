package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/step"
)

// NewStep is a step with this process's streams, on the nodes of a job that runs.
func NewStep(cmd *cobra.Command, client *api.Client, a api.Allocation, args []string, signals <-chan os.Signal) *step.Step {
	s := &step.Step{
		Args: args, Signals: signals, Reader: step.AllRanks,
		Output:  func(int, int) (io.Writer, io.Writer, error) { return cmd.OutOrStdout(), cmd.ErrOrStderr(), nil },
		Connect: func(ctx context.Context, node job.NodeName) io.ReadWriter { return client.Enter(ctx, a, node) },
		Ended: func(_ job.NodeName, endings []step.Ending) {
			if len(endings) > 0 && endings[0].Failure != "" {
				Say(cmd, "%s\r", endings[0].Failure)
			}
		},
	}
	if hasInput() {
		s.Input = cmd.InOrStdin()
	}
	return s
}

// RunStep gives its first task a terminal like this process's, if it is to have one.
func RunStep(cmd *cobra.Command, s *step.Step, terminal bool) (status int, err error) {
	if terminal {
		s.Reader, s.Terminal, s.Input = 0, terminalSize, cmp.Or[io.Reader](s.Input, io.MultiReader())
		s.More = append(s.More, "TERM="+cmp.Or(os.Getenv("TERM"), "dumb"))
		if hasInput() && term.IsTerminal(unix.Stdin) {
			before, err := term.MakeRaw(unix.Stdin)
			if err != nil {
				return 0, fmt.Errorf("take over the terminal: %w", err)
			}
			defer term.Restore(unix.Stdin, before) //nolint:errcheck // it may have hung up
		}
	}
	if status, err = s.Run(cmd.Context()); errors.Is(err, unix.EPIPE) {
		return job.ExitSignalBase + int(unix.SIGPIPE), nil
	}
	return status, err
}

func terminalSize() step.Size {
	for _, fd := range []int{unix.Stdin, unix.Stdout} {
		if columns, rows, err := term.GetSize(fd); err == nil {
			return step.Size{Rows: uint16(rows), Columns: uint16(columns)}
		}
	}
	return step.Size{Rows: 24, Columns: 80}
}

// runOnTerminal is `run --pty`.
func runOnTerminal(cmd *cobra.Command, submission api.Submission) error {
	if submission.Output != "" {
		return &usageError{errors.New("with --pty the output goes to your terminal; leave out --output")}
	}
	client, signals := connect(cmd), Signals()
	held, err := Hold(cmd, client, submission, signals)
	if err != nil {
		return err
	}
	return held.Release(visit(cmd, client, held.Allocation, held.Parts[0], api.Convert[string](submission.Command), signals, true))
}

// visit runs one program, which is no task of Slurm's: srun and mpirun work in it as in a job's script.
func visit(cmd *cobra.Command, client *api.Client, a api.Allocation, part job.Part, args []string, signals <-chan os.Signal, terminal bool) (int, error) {
	s := NewStep(cmd, client, a, args, signals)
	s.Places, s.Unnumbered = []step.Place{{Node: part.Node, Tasks: 1, CPUs: part.CPUs}}, true
	return RunStep(cmd, s, terminal)
}

func shellCommand() *cobra.Command {
	var node string
	cmd := &cobra.Command{Use: "shell ID [COMMAND...]", Short: "Open a shell inside one of your running jobs, or run a command there", RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return &usageError{errors.New("write it as `nightgrid shell ID [COMMAND...]`")}
		}
		ref, err := job.ParseRef(args[0])
		if err != nil {
			return &usageError{err}
		}
		client := connect(cmd)
		a, err := client.Allocation(cmd.Context(), ref, false)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(a.Parts, func(part job.Part) bool { return node == "" || string(part.Node) == node })
		if at < 0 {
			return fmt.Errorf("job %v has no node %.70q; `nightgrid job %[1]v` lists its nodes", ref, node)
		}
		command, terminal := args[1:], term.IsTerminal(unix.Stdin) && term.IsTerminal(unix.Stdout)
		if len(command) == 0 {
			command = []string{"/bin/sh", "-c", `command -v "${SHELL:=bash}" > /dev/null && exec "$SHELL"; exec sh`}
		}
		status, err := visit(cmd, client, a, a.Parts[at], command, Signals(), terminal)
		return cmp.Or[error](err, Exit(status))
	}}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&node, "node", "", "the `name` of one of the job's nodes (default: its first)")
	return cmd
}
