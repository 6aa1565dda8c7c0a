// Command nightgrid is the head node, and every command that talks to it.
package main

import (
	"github.com/spf13/cobra"

	"nightgrid/internal/cli"
)

// version is set by `make`.
var version = "unknown"

func commands() *cobra.Command {
	root := cli.Root(initCommand(), serveCommand(), agentCommand(), kitCommand(), demoCommand(), cli.HeadCommand(restoreCommand()))
	root.Version = version
	return root
}
