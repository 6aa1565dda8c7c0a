package cli

import (
	"encoding/csv"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
)

func usageCommand() *cobra.Command {
	var from, to string
	var asCSV bool
	cmd := listing("usage", "Show what jobs have asked for and used, by user and room", func(cmd *cobra.Command, _ []string) ([]api.Usage, error) {
		return connect(cmd).Usage(cmd.Context(), from, to)
	}, func(cmd *cobra.Command, usage []api.Usage) error {
		if asCSV {
			return csv.NewWriter(cmd.OutOrStdout()).WriteAll(usageSheet(usage))
		}
		return table(cmd.OutOrStdout(), usageTable(usage))
	})
	cmd.Flags().StringVar(&from, "from", "", "the first `day`, such as 2027-01-11, in UTC (default: the first that is kept)")
	cmd.Flags().StringVar(&to, "to", "", "the `day` after the last (default: tomorrow)")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
	return cmd
}

func usageTable(usage []api.Usage) [][]string {
	share := func(used, asked float64) string {
		if asked == 0 {
			return ""
		}
		return fmt.Sprintf("%.0f%%", 100*used/asked)
	}
	hours := func(value float64) string { return strconv.FormatFloat(value, 'f', 2, 64) }
	rows := [][]string{{"USER", "ROOM", "ATTEMPTS", "CPU-HOURS", "CHARGED", "LOST", "CPU-USED", "MEMORY-USED", "TIME-USED", "TRAFFIC"}}
	for _, u := range usage {
		rows = append(rows, []string{
			u.User, string(u.Room), strconv.Itoa(u.Attempts), hours(u.CPUAsked), hours(u.CPUCharged), hours(u.CPULost),
			share(u.CPUUsed, u.CPUAsked), share(u.MemoryUsed, u.MemoryAsked), share(u.TimeUsed, u.TimeAsked), u.Traffic.String(),
		})
	}
	return rows
}

func usageSheet(usage []api.Usage) [][]string {
	rows := [][]string{strings.Fields("user room attempts cpu_hours_asked cpu_hours_used cpu_hours_charged cpu_hours_lost " +
		"hours_asked hours_used gib_hours_asked gib_hours_used traffic_bytes")}
	for _, u := range usage {
		row := []string{asText(u.User), asText(string(u.Room)), strconv.Itoa(u.Attempts)}
		for _, value := range []float64{u.CPUAsked, u.CPUUsed, u.CPUCharged, u.CPULost, u.TimeAsked, u.TimeUsed, u.MemoryAsked, u.MemoryUsed} {
			row = append(row, strconv.FormatFloat(value, 'f', 6, 64))
		}
		rows = append(rows, append(row, strconv.FormatInt(int64(u.Traffic), 10)))
	}
	return rows
}

// asText keeps a spreadsheet from taking a cell for a formula.
func asText(cell string) string {
	if strings.IndexAny(strings.TrimLeft(cell, " "), "=+-@\t\r") == 0 {
		return "'" + cell
	}
	return cell
}
