package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
)

func doctorCommand() *cobra.Command {
	return listing("doctor", "Find what keeps machines from booting or rooms from switching", func(cmd *cobra.Command, _ []string) ([]api.Finding, error) {
		return connect(cmd).Doctor(cmd.Context())
	}, showFindings)
}

// showFindings says each thing once, however many machines it is true of.
func showFindings(cmd *cobra.Command, findings []api.Finding) error {
	var distinct []api.Finding
	for _, f := range findings {
		if at := slices.IndexFunc(distinct, func(d api.Finding) bool { return d.Cause == f.Cause && d.Next == f.Next }); at >= 0 {
			distinct[at].Subject += ", " + f.Subject
		} else {
			distinct = append(distinct, f)
		}
	}
	for _, f := range distinct {
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s [%s]\n  %s\n  next: %s\n\n", f.Severity, f.Subject, f.Code, f.Cause, f.Next)
	}
	if len(findings) > 0 && findings[0].Severity == api.Problem {
		return Exit(1)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), "No problem was found.")
	return err
}
