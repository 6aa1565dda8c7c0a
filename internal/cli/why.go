package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

func whyCommand() *cobra.Command {
	return listing("why ID", "Say what a job waits for, and when it should start", ofJob((*api.Client).Why), showWhy)
}

func showWhy(cmd *cobra.Command, why api.Why) error {
	const named = 8
	var rows labelled
	rows.add("Job", why.Ref().String())
	rows.add("State", string(why.State))
	rows.add("Reason", why.Reason)
	if why.Waits == "" || why.State == job.Running {
		rows.add("Node", string(why.Node))
		rows.add("Waiting", cmp.Or(why.Waits, "no"))
		return table(cmd.OutOrStdout(), rows)
	}
	rows.add("Waiting", why.Waits)
	rows.add("Priority", unlessZero(why.Priority))
	rows.add("Tasks ahead", unlessZero(why.Ahead))
	if rows.add("Should run for", "about "+roughly(why.Seconds)); why.Start.IsZero() {
		rows.add("Should start", "not known yet")
	} else {
		rows.add("Should start", fmt.Sprintf("%s, in about %s", localTime(why.Start), roughly(max(0, time.Until(why.Start).Seconds()))))
	}
	for _, refused := range why.Refused {
		names := strings.Join(api.Convert[string](refused.Nodes[:min(len(refused.Nodes), named)]), ", ")
		if len(refused.Nodes) > named {
			names += fmt.Sprintf(" and %d more", len(refused.Nodes)-named)
		}
		rows.add("Refused", names+": "+refused.Reason)
	}
	return table(cmd.OutOrStdout(), rows)
}

func holdCommand(use, summary string, hold bool) *cobra.Command {
	return Command(use, summary, func(cmd *cobra.Command, args []string) error {
		client := connect(cmd)
		return forEachJob(cmd, args, func(ref job.Ref) error { return client.Hold(cmd.Context(), ref, hold) })
	})
}
