package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"nightgrid/images"
	"nightgrid/internal/cli"
)

func kitCommand() *cobra.Command {
	source := images.Source{Arch: images.Native}
	fetch := cli.Command("fetch", "Replace a boot kit by one of Debian's current packages", func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilSignalled(cmd)
		defer stop()
		kit, err := images.DefaultCache().Fetch(ctx, source, cmd.ErrOrStderr())
		return announce(cmd, kit, err)
	})
	fetch.Flags().StringVar(&source.Kernel, "kernel", "", "take the kernel from this .deb `file` instead")
	export := cli.Command("export FILE", "Write a kit for a head that cannot fetch one", func(cmd *cobra.Command, args []string) error {
		return writeWhole(args[0], func(file *renameio.PendingFile) error {
			return images.DefaultCache().Export(cmd.Context(), source.Arch, file, cmd.ErrOrStderr())
		})
	})
	for _, cmd := range []*cobra.Command{fetch, export} {
		cli.Option(cmd, &source.Arch, images.ParseArch, "arch", "the `architecture`: amd64 for PCs, arm64 for Pis (default: this machine's)")
	}
	return cli.Group("kit", "Manage the kernel and loaders that machines boot", fetch, export,
		cli.Command("import FILE", "Replace a boot kit by an exported one", importKit),
		cli.Command("sd FILE", "Write the image of an SD card that sends a Pi 3 to the network", writeCard))
}

func announce(cmd *cobra.Command, kit *images.Kit, err error) error {
	if err == nil {
		cli.Say(cmd, "%s machines get Linux %s at their next boot", kit.Arch, kit.Release)
	}
	return err
}

func importKit(cmd *cobra.Command, args []string) error {
	file, err := os.Open(args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	kit, err := images.DefaultCache().Import(file)
	return announce(cmd, kit, err)
}

func writeCard(cmd *cobra.Command, args []string) error {
	return writeWhole(args[0], func(file *renameio.PendingFile) error {
		kit, err := images.DefaultCache().Ensure(cmd.Context(), images.ARM64, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		card, err := kit.SDCard(cmd.Context())
		_, writeErr := file.Write(card)
		return errors.Join(err, writeErr)
	})
}

// writeWhole leaves no part of a file, and never writes to a device.
func writeWhole(name string, write func(*renameio.PendingFile) error) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no plain file; name a file, and copy it there afterwards", name)
	}
	file, err := renameio.NewPendingFile(name, renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // the error that matters came before
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
