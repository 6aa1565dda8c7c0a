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
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"nightgrid/internal/api"
	"nightgrid/internal/disk"
)

// HeadCommand is `head`, with the given commands too.
func HeadCommand(more ...*cobra.Command) *cobra.Command {
	promote := Command("promote", "Make this head the only one, when the others are gone for good", promote)
	NeedsConsent(promote)
	return Group("head", "Look after the heads", append(more, promote,
		listing("list", "List the heads, witnesses and gateways", func(cmd *cobra.Command, _ []string) ([]api.Head, error) {
			return connect(cmd).Heads(cmd.Context())
		}, showHeads),
		Command("token", "Print a token with which one more joins", func(cmd *cobra.Command, _ []string) error {
			token, err := connect(cmd).HeadToken(cmd.Context())
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), token.Token)
				Say(cmd, "it is good once, until %s, and gives all the powers of a head; run `sudo nightgrid serve --join TOKEN` there", localTime(token.Expires))
			}
			return err
		}),
		Command("remove HEAD", "Take one out of the site for good", func(cmd *cobra.Command, args []string) error {
			return connect(cmd).RemoveHead(cmd.Context(), args[0])
		}),
		Command("backup FILE", "Copy the state of the running head into a file", backUp))...)
}

func showHeads(cmd *cobra.Command, heads []api.Head) error {
	rows := [][]string{{"NAME", "ROLE", "STATE", "VOTES", "ADDRESSES", "NOTE"}}
	for _, h := range heads {
		rows = append(rows, []string{h.Name, h.Role, string(h.State), map[bool]string{false: "no", true: "yes"}[h.Votes], strings.Join(h.Addresses, " "), h.Note})
	}
	return table(cmd.OutOrStdout(), rows)
}

func promote(cmd *cobra.Command, _ []string) error {
	if err := Consent(cmd, "every other head, witness and gateway of the site must be off"); err != nil {
		return err
	}
	client := connect(cmd)
	promoted, err := client.Promote(cmd.Context())
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), `This is now the site's only head. The others stop if they come back, and must join afresh.
Lost:    whatever other heads decided after %s, if they went on without this one, and all saved states
Held:    %d unfinished jobs, which may have run since; `+"`nightgrid release ID`"+` starts one from its beginning, with this head's files
Ids:     new jobs count from %d
Tokens:  none is valid any more; restart the PCs that compute, and join agents and log users in again
`, localTime(promoted.KnownUntil), promoted.Held, promoted.NextID)
	// It starts again, and the next command must find it there.
	client.Notice, client.Away = func(string) {}, func() {}
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(100 * time.Millisecond) {
		if heads, err := client.Heads(cmd.Context()); err == nil && heads[0].State == api.Leading && len(heads) == 1 {
			return nil
		}
	}
	return errors.New("it has not started again; see what `nightgrid serve` says")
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
