package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"nightgrid/internal/backup"
	"nightgrid/internal/cli"
	"nightgrid/internal/config"
	"nightgrid/internal/head"
)

func restoreCommand() *cobra.Command {
	var configFile string
	cmd := cli.Command("restore FILE", "Fill the state directory from a backup, while no head runs", func(cmd *cobra.Command, args []string) error {
		return restore(cmd, args[0], cmp.Or(configFile, config.DefaultFile))
	})
	cmd.Flags().StringVar(&configFile, "config", "", "where the backup's config goes, if there is no such `file` (default "+config.DefaultFile+")")
	cli.NeedsConsent(cmd)
	return cmd
}

func restore(cmd *cobra.Command, name, configFile string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	from, err := backup.NewReader(file)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	defer from.Close()
	made := from.Made.Local().Format(time.DateTime)
	if err := cli.Consent(cmd, "this goes back to "+made+", and every other head of the site must be off and stay off"); err != nil {
		return err
	}
	// The config comes first: a head with machines and no timetable could keep a room.
	restored, err := head.Restore(cli.State(cmd), from, func() error { return restoreConfig(cmd, configFile, from.Config) })
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), `The state is that of %s. Start the head with `+"`nightgrid serve`"+`.
Lost:    the jobs, results, logs, images, approvals and room settings since then, and all saved states
Held:    %d unfinished jobs, which may have run since; `+"`nightgrid release ID`"+` starts one from its beginning
Ids:     new jobs count from %d
Tokens:  none is valid any more; restart the PCs that compute, and join agents and log users in again
`, made, restored.Held, restored.NextID)
	if restored.Aside != "" {
		fmt.Fprintf(cmd.OutOrStdout(), "Before:  the state that was here is in %s\n", restored.Aside)
	}
	return nil
}

func restoreConfig(cmd *cobra.Command, name, text string) error {
	switch present, err := os.ReadFile(name); {
	case text == "" || string(present) == text:
		return nil
	case err == nil:
		cli.Say(cmd, "%s stays as it is; the backup's config differs, and is in %[1]s.restored", name)
		name += ".restored"
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(name, []byte(text), 0o600)
}
