package cli

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
)

// invitation is a token, as a link for each address of the heads.
type invitation struct {
	api.Login
	Links []string `json:"links"`
}

// invite puts the token after #, which a browser sends to no server.
func invite(login api.Login) (invitation, error) {
	invited, page := invitation{Login: login}, "sign-in?"+url.Values{"name": {login.Name}}.Encode()
	if login.Room != "" {
		page = "teacher?" + url.Values{"room": {string(login.Room)}}.Encode()
	}
	token, err := link.ParseToken(login.Token)
	for _, text := range token.Addresses {
		if next := fmt.Sprintf("https://%s/#/%s&token=%s", text, page, login.Token); !slices.Contains(invited.Links, next) {
			invited.Links = append(invited.Links, next)
		}
	}
	return invited, err
}

func dashboardCommand() *cobra.Command {
	var room, name string
	var life time.Duration
	cmd := listing("dashboard", "Print a link that signs you in to the web dashboard", func(cmd *cobra.Command, _ []string) (invitation, error) {
		kind, days := "dashboard-", 30
		if cmd.Flag("teacher").Changed {
			kind, days = "teacher-", 366
			if strings.TrimSpace(room) == "" { // or the link could do all that its maker can
				return invitation{}, &usageError{fmt.Errorf("--teacher needs a room; `%s rooms` lists them", cmd.Root().Name())}
			}
		}
		login, err := connect(cmd).AddLogin(cmd.Context(), api.NewLogin{
			Name: cmp.Or(name, kind+strings.ToLower(rand.Text()[:6])), Room: job.RoomName(room), Seconds: cmp.Or(life, time.Duration(days)*24*time.Hour).Seconds(),
		})
		if err != nil {
			return invitation{}, err
		}
		return invite(login)
	}, func(cmd *cobra.Command, invited invitation) error {
		power := "act as " + invited.User
		if invited.Room != "" {
			power = "give " + string(invited.Room) + " back"
		}
		Say(cmd, "whoever has such a link can %s until %s; `nightgrid token revoke %q` ends that", power, localTime(invited.Expires), invited.Name)
		Say(cmd, "a browser warns once of the head's own certificate, whose SHA-256 is %s", invited.Certificate)
		if !slices.ContainsFunc(invited.Links, func(l string) bool { return !strings.HasPrefix(l, "https://127.") }) {
			Say(cmd, "the head listens only on this machine; for others, set `listen` in the config, or use `ssh -L`")
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(invited.Links, "\n"))
		return err
	})
	cmd.Flags().StringVar(&room, "teacher", "", "make a link that can only give this `room` back; only for administrators")
	cmd.Flags().StringVar(&name, "name", "", "what to call it in the list of tokens")
	Option(cmd, &life, quantity.ParseDuration, "for", "how `long` it is valid (default 30d, or a year for a teacher)")
	return cmd
}
