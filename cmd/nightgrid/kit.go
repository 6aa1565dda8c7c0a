package main

import (
	"github.com/spf13/cobra"

	"nightgrid/images"
	"nightgrid/internal/cli"
)

func kitCommand() *cobra.Command {
	return cli.Group("kit", "Manage the kernel and loaders that machines boot",
		cli.Command("fetch", "Replace the boot kit by Debian's current one", func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignalled(cmd)
			defer stop()
			kit, err := images.DefaultCache().Fetch(ctx, images.AMD64, cmd.ErrOrStderr())
			if err == nil {
				cli.Say(cmd, "machines get Linux %s at their next boot", kit.Release)
			}
			return err
		}))
}
