package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"nightgrid/internal/cli"
	"nightgrid/internal/lab"
)

func demoCommand() *cobra.Command {
	var demo lab.Demo
	cmd := cli.Command("demo", "Boot a virtual classroom on this machine", func(cmd *cobra.Command, _ []string) (err error) {
		if demo.Nodes < 1 || demo.Nodes > lab.MaxPCs {
			return fmt.Errorf("--nodes: give a number from 1 to %d", lab.MaxPCs)
		}
		if demo.Program, err = os.Executable(); err != nil {
			return err
		}
		demo.Results, demo.Progress = cmd.OutOrStdout(), cmd.ErrOrStderr()
		demo.Stay = term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
		// A closed terminal or pipe must not keep it from clearing up.
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		signal.Ignore(syscall.SIGPIPE)
		defer stop()
		return demo.Run(ctx)
	})
	cmd.Flags().IntVar(&demo.Nodes, "nodes", 2, "the `number` of PCs")
	return cmd
}
