package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/inventory"
)

func nodesCommand() *cobra.Command {
	return listing("nodes", "List the machines", func(cmd *cobra.Command, _ []string) ([]api.Node, error) {
		return connect(cmd).Nodes(cmd.Context())
	}, showNodes)
}

func showNodes(cmd *cobra.Command, nodes []api.Node) error {
	rows := [][]string{{"NAME", "STATE", "ROOM", "MAC", "ADDRESS", "CPUS", "MEMORY", "SPEED", "FEATURES", "NOTE"}}
	for _, n := range nodes {
		cpus := ""
		if n.CPUs > 0 {
			cpus = fmt.Sprintf("%d/%d", n.UsedCPUs, n.CPUs)
		}
		rows = append(rows, []string{
			string(n.Name), string(n.State), string(n.Room), n.MAC, n.Address, cpus, unlessZero(n.Memory),
			unlessZero(n.Speed), strings.Join(api.Convert[string](n.Features), ","), n.Note,
		})
	}
	err := table(cmd.OutOrStdout(), rows)
	if slices.ContainsFunc(nodes, func(n api.Node) bool { return n.State == api.Seen }) {
		Say(cmd, "a seen machine boots from here after `nightgrid node approve NAME`")
	}
	return err
}

func nodeCommand() *cobra.Command {
	var change api.NodeChange
	act := func(action api.NodeAction, summary string) *cobra.Command {
		return Command(string(action)+" NODE...", summary, func(cmd *cobra.Command, args []string) error {
			if (change.Name != "" || change.Address.IsValid()) && len(args) > 1 {
				return &usageError{errors.New("--name and --address are for one machine; give only one")}
			}
			client := connect(cmd)
			return forEach(cmd, args, func(node string) error {
				_, err := client.ChangeNode(cmd.Context(), node, action, change)
				return err
			})
		})
	}
	approve := act(api.Approve, "Let machines boot from this head, by name or MAC address")
	approve.Flags().StringVar((*string)(&change.Name), "name", "", "give the machine this `name`")
	approve.Flags().StringVar((*string)(&change.Room), "room", "", "put the machines in this `room`")
	Option(approve, &change.Address, inventory.ParseAddress, "address", "always give the machine this IPv4 `address`")
	return Group("node", "Manage machines", approve,
		Command("import FILE", "Approve the machines of a CSV file with the columns name, MAC and room", importInventory),
		act(api.Drain, "Let machines finish their jobs, and give them no more"),
		act(api.Resume, "End a drain, a walk-in, or the rest after failed boots"),
		act(api.Wake, "Switch machines on"),
		act(api.Forget, "Take idle machines out of the cluster"),
		listing("log NODE", "Show a machine's boot stages and messages", func(cmd *cobra.Command, args []string) ([]api.LogLine, error) {
			return connect(cmd).NodeLog(cmd.Context(), args[0])
		}, showNodeLog),
		listing("token", "Print a token with which one Linux machine can join", func(cmd *cobra.Command, _ []string) (api.Token, error) {
			return connect(cmd).Token(cmd.Context())
		}, func(cmd *cobra.Command, token api.Token) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), token.Token)
			return err
		}),
	)
}

func showNodeLog(cmd *cobra.Command, lines []api.LogLine) error {
	if len(lines) == 0 {
		Say(cmd, "the machine has not called since the head started")
	}
	var rows [][]string
	var began time.Time
	for _, line := range lines {
		if began.IsZero() || line.Stage == api.StageBegin {
			began = line.Time
		}
		rows = append(rows, []string{localTime(line.Time), fmt.Sprintf("+%.1fs", line.Time.Sub(began).Seconds()), line.Stage, line.Text})
	}
	return table(cmd.OutOrStdout(), rows)
}

func importInventory(cmd *cobra.Command, args []string) error {
	machines, err := inventory.Read(args[0])
	if err == nil {
		err = connect(cmd).Import(cmd.Context(), machines)
	}
	if err == nil {
		Say(cmd, "machines approved: %d", len(machines))
	}
	return err
}
