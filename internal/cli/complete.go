package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
)

// offer lists what a word may be.
type offer func(context.Context, *api.Client) []string

func offering[T any](list func(*api.Client, context.Context) ([]T, error), word func(T) string) offer {
	return func(ctx context.Context, client *api.Client) (words []string) {
		all, _ := list(client, ctx) // a key that was pressed is no place for an error
		for _, one := range all {
			words = append(words, word(one))
		}
		return words
	}
}

// offerFor goes by a placeholder in a command's usage. It is nil for one that may be a file.
func offerFor(placeholder string) offer {
	switch placeholder {
	case "ID":
		return offering(func(c *api.Client, ctx context.Context) ([]*api.Job, error) { return c.Jobs(ctx, false) },
			func(j *api.Job) string { return cobra.CompletionWithDesc(j.Ref().String(), j.Name) })
	case "NODE":
		return offering((*api.Client).Nodes, func(n api.Node) string { return string(n.Name) })
	case "ROOM":
		return offering((*api.Client).Rooms, func(r api.Room) string { return string(r.Name) })
	case "IMAGE":
		return offering((*api.Client).Images, func(i api.Image) string { return string(i.Name) })
	case "HEAD":
		return offering((*api.Client).Heads, func(h api.Head) string { return h.Name })
	case "MODE":
		return func(context.Context, *api.Client) []string { return []string{"auto", "desktop", "grid", "off"} }
	}
	return nil
}

func complete(cmd *cobra.Command, placeholder string) ([]string, cobra.ShellCompDirective) {
	offer := offerFor(placeholder)
	if offer == nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	return offer(ctx, connect(cmd)), cobra.ShellCompDirectiveNoFileComp
}

// teachCompletion has a shell ask the head for ids and names.
func teachCompletion(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		teachCompletion(sub)
	}
	for _, option := range []string{"room", "image"} {
		_ = cmd.RegisterFlagCompletionFunc(option, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) { // if it has that option
			return complete(cmd, strings.ToUpper(option))
		})
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		placeholders := strings.Fields(cmd.Use)[1:]
		if len(placeholders) == 0 || len(args) >= len(placeholders) && !strings.Contains(cmd.Use, "...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, strings.Trim(placeholders[min(len(args), len(placeholders)-1)], "[.]"))
	}
}
