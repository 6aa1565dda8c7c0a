package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
)

// Bare carries the context and streams of a program that goes by another name, and reads its own options.
func Bare(ctx context.Context, name string, stdin io.Reader, stdout, stderr io.Writer) *cobra.Command {
	cmd := &cobra.Command{Use: name}
	cmd.Flags().String("state", "", "")
	cmd.SetContext(ctx)
	cmd.SetIn(stdin)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	return cmd
}

// Connect finds the head, as every command does.
func Connect(cmd *cobra.Command) *api.Client { return connect(cmd) }

// Locate gives a submission its key and its directory, and what it inherits from this process.
func Locate(cmd *cobra.Command, s *api.Submission, dir string) error {
	o := jobOptions{Submission: *s, dir: dir}
	err := o.locate(cmd)
	*s = o.Submission
	return err
}
