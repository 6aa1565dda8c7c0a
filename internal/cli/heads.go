package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"nightgrid/internal/disk"
)

// HeadCommand is `head`, with the given commands too.
func HeadCommand(more ...*cobra.Command) *cobra.Command {
	return Group("head", "Look after the head", append(more, Command("backup FILE", "Copy the state of the running head into a file", backUp))...)
}

// backUp replaces an earlier backup only by a whole one.
func backUp(cmd *cobra.Command, args []string) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, unix.SIGTERM)
	defer stop()
	if info, err := os.Stat(args[0]); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name a file, such as head.backup", args[0])
	}
	dir := filepath.Dir(args[0])
	file, err := renameio.NewPendingFile(args[0], renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("write into %s: %w; name a file in a directory that you can write", dir, errors.Unwrap(err))
	}
	defer file.Cleanup() //nolint:errcheck // there is a better error to tell
	if err := connect(cmd).Backup(ctx, file); err != nil {
		return err
	}
	return errors.Join(file.CloseAtomicallyReplace(), disk.Sync(dir))
}

// NeedsConsent adds the option that answers Consent.
func NeedsConsent(cmd *cobra.Command) { cmd.Flags().Bool("yes", false, "do not ask") }

// Consent has the user confirm what cannot be taken back.
func Consent(cmd *cobra.Command, warning string) error {
	if given, _ := cmd.Flags().GetBool("yes"); given {
		return nil
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fmt.Errorf("%s; add --yes to confirm that", warning)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "nightgrid: %s. Go on? [y/N] ", warning)
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
	if !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
		return errors.New("nothing was changed")
	}
	return nil
}
