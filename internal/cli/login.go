package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"nightgrid/internal/api"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/textfile"
)

const (
	loginFormat   = 1
	tokenVariable = "NIGHTGRID_TOKEN"
	maxToken      = 64 << 10
)

// login is how this user reaches a head on another machine.
type login struct {
	Format    int    `json:"format"`
	Token     string `json:"token"`
	SameFiles bool   `json:"same_files"`
}

func loginFile() string {
	dir, _ := os.UserConfigDir() // with no home, there is no login
	return filepath.Join(cmp.Or(dir, "/nonexistent"), "nightgrid", "login.json")
}

// remoteLogin is nil if the head is on this machine. That comes before a stored
// login, since a login node often shares its homes with the head.
func remoteLogin(cmd *cobra.Command) *login {
	if cmd.Flag("state").Changed {
		return nil
	} else if token := os.Getenv(tokenVariable); token != "" {
		return &login{Token: token}
	} else if _, err := os.Stat(filepath.Join(defaultState, api.SocketName)); err == nil || os.Getenv("NIGHTGRID_STATE") != "" {
		return nil
	}
	content, err := os.ReadFile(loginFile())
	if err != nil {
		return nil
	}
	var stored login
	if json.Unmarshal(content, &stored) != nil || stored.Format != loginFormat {
		Say(cmd, "%s is damaged or from a later release; run `nightgrid login` again", loginFile())
		return nil
	}
	return &stored
}

func loginCommand() *cobra.Command {
	stored := login{Format: loginFormat}
	var address string
	cmd := Command("login", "Use a head on another machine, with a token read from standard input", func(cmd *cobra.Command, _ []string) error {
		token, err := readToken(cmd)
		if err != nil {
			return err
		}
		if _, _, err := net.SplitHostPort(address); err == nil {
			token.Addresses = []string{address}
		} else if address != "" {
			_, port, _ := net.SplitHostPort(token.Addresses[0])
			token.Addresses = []string{net.JoinHostPort(address, port)}
		}
		if stored.Token, err = token.Encode(); err != nil {
			return err
		}
		caller, err := api.NewRemoteClient(stored.Token).Caller(cmd.Context())
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(stored)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(loginFile()), 0o700)); err == nil {
			err = renameio.WriteFile(loginFile(), encoded, 0o600, renameio.WithStaticPermissions(0o600))
		}
		if err == nil && remoteLogin(cmd) == nil {
			Say(cmd, "commands still go to the head in %s; unset NIGHTGRID_STATE, or if that head is gone, delete its %s", State(cmd), api.SocketName)
		}
		if err == nil && !stored.SameFiles {
			Say(cmd, "logged in as %s; jobs see the head's files, and start in %s there", caller.User, cmp.Or(caller.Home, "/"))
		} else if err == nil {
			Say(cmd, "logged in as %s", caller.User)
		}
		return err
	})
	cmd.Flags().BoolVar(&stored.SameFiles, "same-files", false, "this machine has the head's files under the same names, so jobs start in the working directory, with the environment")
	cmd.Flags().StringVar(&address, "head", "", "reach the head at this `host:port`, and not at the token's addresses")
	return cmd
}

// readToken takes as many lines as mail has broken the token into.
func readToken(cmd *cobra.Command) (link.Token, error) {
	input := io.LimitReader(cmd.InOrStdin(), maxToken)
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		text, err := textfile.From(input, "the token", maxToken)
		if token, mistyped := link.ParseToken(text); err == nil && mistyped == nil {
			return token, nil
		}
		return link.Token{}, api.ErrMistyped
	}
	fmt.Fprint(cmd.ErrOrStderr(), "Paste the output of `nightgrid token add` on the head: ")
	for lines, text := bufio.NewScanner(input), ""; lines.Scan() && lines.Text() != ""; {
		text += lines.Text()
		if token, err := link.ParseToken(text); err == nil {
			return token, nil
		}
	}
	return link.Token{}, api.ErrMistyped
}

func logoutCommand() *cobra.Command {
	return Command("logout", "Forget the token on this machine", func(cmd *cobra.Command, _ []string) error {
		err := os.Remove(loginFile())
		if errors.Is(err, fs.ErrNotExist) {
			Say(cmd, "you were not logged in")
			return nil
		}
		return err
	})
}

func tokenCommand() *cobra.Command {
	var user string
	var life time.Duration
	add := listing("add NAME", "Print a token for `nightgrid login` or the API, under a name such as laptop", func(cmd *cobra.Command, args []string) (api.Login, error) {
		return connect(cmd).AddLogin(cmd.Context(), api.NewLogin{Name: args[0], User: user, Seconds: life.Seconds()})
	}, func(cmd *cobra.Command, login api.Login) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), login.Token)
		return err
	})
	Option(add, &life, quantity.ParseDuration, "for", "how `long` it is valid (default 90d)")
	revoke := Command("revoke NAME...", "End tokens at once", func(cmd *cobra.Command, args []string) error {
		return forEach(cmd, args, func(name string) error { return connect(cmd).Revoke(cmd.Context(), user, name) })
	})
	for _, cmd := range []*cobra.Command{add, revoke} {
		cmd.Flags().StringVar(&user, "user", "", "do it for this `user`; only for administrators")
	}
	return Group("token", "Manage the tokens with which users call from other machines", add, revoke,
		listing("list", "List the tokens", func(cmd *cobra.Command, _ []string) ([]api.Login, error) {
			return connect(cmd).Logins(cmd.Context())
		}, func(cmd *cobra.Command, logins []api.Login) error {
			rows := [][]string{{"USER", "NAME", "MADE", "EXPIRES", "TEACHER OF"}}
			for _, l := range logins {
				rows = append(rows, []string{l.User, l.Name, localTime(l.Made), localTime(l.Expires), string(l.Room)})
			}
			return table(cmd.OutOrStdout(), rows)
		}))
}
