package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/nodeagent"
)

func agentCommand() *cobra.Command {
	var options nodeagent.Options
	cmd := cli.Command("agent", "Make this Linux machine a node", func(cmd *cobra.Command, _ []string) error {
		switch {
		case options.Token == "":
			return errors.New("the agent needs --join TOKEN; get one on the head with `nightgrid node token`")
		case options.CPUs < 0 || options.CPUs > link.MaxCPUs:
			return fmt.Errorf("--cpus: give a number from 1 to %d", link.MaxCPUs)
		case options.Name == "":
			host, _ := os.Hostname()
			host, _, _ = strings.Cut(host, ".")
			options.Name = job.NodeName(host)
		}
		ctx, stop := untilSignalled(cmd)
		defer stop()
		return nodeagent.Join(ctx, options, cmd.ErrOrStderr())
	})
	flags := cmd.Flags()
	flags.StringVar(&options.Token, "join", "", "the `token` from the head")
	flags.StringVar((*string)(&options.Name), "name", "", "the node's `name` (default: the host name)")
	flags.IntVar(&options.CPUs, "cpus", 0, "offer this `number` of CPUs (default: all)")
	cli.Option(cmd, &options.Memory, quantity.ParseBytes, "mem", "offer this `size` of memory (default: what is free)")
	flags.BoolVar(&options.NoLimits, "no-limits", false, "run without cgroup v2's controllers, so that jobs can exceed their CPUs and memory")
	return cmd
}
