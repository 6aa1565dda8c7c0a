package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"nightgrid/internal/cli"
	"nightgrid/internal/config"
	"nightgrid/internal/setup"
)

func initCommand() *cobra.Command {
	var answers setup.Answers
	var file string
	cmd := cli.Command("init", "Look at the network, ask a few questions, and write the config", func(cmd *cobra.Command, _ []string) error {
		if _, err := os.Lstat(file); err == nil {
			return fmt.Errorf("%s is there already; edit it, or move it aside", file)
		}
		interview := setup.Interview{Out: cmd.ErrOrStderr()}
		if term.IsTerminal(int(os.Stdin.Fd())) {
			interview.In = bufio.NewScanner(cmd.InOrStdin())
		}
		if err := interview.Complete(cmd.Context(), &answers); err != nil {
			return err
		}
		if _, err := config.Parse(file, answers.Config()); err != nil {
			return err
		}
		err := os.MkdirAll(filepath.Dir(file), 0o755)
		if err == nil {
			err = renameio.WriteFile(file, []byte(answers.Config()), 0o600) // a calendar's URL is often a secret
		}
		if err != nil {
			return fmt.Errorf("write the config: %w; run it with sudo, or name another file with --config", err)
		}
		cli.Say(cmd, "wrote %s; now run `sudo systemctl enable --now nightgrid`, or `sudo nightgrid serve`", file)
		return nil
	})
	cmd.Flags().StringVar(&file, "config", config.DefaultFile, "the `file` to write")
	cmd.Flags().StringVar(&answers.Interface, "interface", "", "the network `interface` that leads to the PCs (default: the only wired one)")
	cmd.Flags().StringVar(&answers.Range, "dhcp-range", "", "hand out the addresses `A-B`; only on a network of your own")
	cmd.Flags().StringVar(&answers.Room, "room", "", "the room's `name` (default Lab 1)")
	cmd.Flags().StringVar(&answers.Zone, "zone", "", "its time `zone`, such as Europe/Berlin (default: this machine's, unless that is UTC)")
	cmd.Flags().StringVar(&answers.Hours, "hours", "", "`when` classes need it, such as 'Mon-Fri 07:30-18:00; Sat 9-12', or "+setup.None)
	return cmd
}
