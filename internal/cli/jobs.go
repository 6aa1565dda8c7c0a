package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

func jobsCommand() *cobra.Command {
	var all bool
	cmd := listing("jobs", "List unfinished jobs", func(cmd *cobra.Command, _ []string) ([]*api.Job, error) {
		debug.SetGCPercent(-1) // nearly all that it allocates is needed until it exits
		return connect(cmd).Jobs(cmd.Context(), all)
	}, showJobs)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list finished jobs too")
	return cmd
}

func showJobs(cmd *cobra.Command, jobs []*api.Job) error {
	rows := make([][]string, 0, len(jobs)+1)
	rows = append(rows, []string{"ID", "NAME", "USER", "STATE", "NODE", "TIME", "EXIT", "TASKS"})
	for _, j := range jobs {
		rows = append(rows, []string{j.Ref().String(), fmt.Sprintf("%.30s", j.Name), j.User, string(j.State), string(j.Node), elapsed(*j), exitCode(*j), describeCounts(j.Counts)})
	}
	return table(cmd.OutOrStdout(), rows)
}

func elapsed(j api.Job) string {
	ran := seconds(j.Earlier)
	switch {
	case j.Started.IsZero() && ran == 0:
		return ""
	case !j.Ended.IsZero():
		ran += j.Ended.Sub(j.Started)
	case !j.Started.IsZero():
		ran += time.Since(j.Started)
	}
	return ran.Round(time.Second).String()
}

func exitCode(j api.Job) string {
	if j.ExitCode == nil {
		return ""
	}
	return strconv.Itoa(*j.ExitCode)
}

func describeCounts(counts map[job.State]int) string {
	if counts == nil { // as in most rows of a long listing
		return ""
	}
	var parts []string
	states := scheduler.States()
	for _, state := range slices.Insert(states[:], 1, job.Sleeping) {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	return strings.Join(parts, ", ")
}

// ofJob asks the head about the job that the one argument names.
func ofJob[Reply any](ask func(*api.Client, context.Context, job.Ref) (Reply, error)) func(*cobra.Command, []string) (Reply, error) {
	return func(cmd *cobra.Command, args []string) (none Reply, err error) {
		ref, err := job.ParseRef(args[0])
		if err != nil {
			return none, &usageError{err}
		}
		return ask(connect(cmd), cmd.Context(), ref)
	}
}

func jobCommand() *cobra.Command {
	return listing("job ID", "Show one job, or one task as 12_3", ofJob((*api.Client).Job), showJob)
}

func showJob(cmd *cobra.Command, j api.Detail) error {
	var rows labelled
	add := rows.add
	add("Job", j.Ref().String())
	add("Name", j.Name)
	add("User", j.User)
	add("State", string(j.State))
	add("Reason", j.Reason)
	add("Exit code", exitCode(j.Job))
	add("Array", j.Array)
	add("Tasks", describeCounts(j.Counts))
	add("Command", strings.Join(quoteAll(j.Command), " "))
	add("Directory", quote(j.Dir))
	add("Output", quote(j.Output))
	add("Node", string(j.Node))
	add("Nodes", describeParts(j.Parts))
	add("Attempts", unlessZero(j.Attempts))
	add("CPUs", unlessZero(j.CPUs))
	add("Memory", unlessZero(j.Memory))
	add("Scratch", unlessZero(j.Scratch))
	add("Image", string(j.Image))
	for _, arch := range slices.Sorted(maps.Keys(j.Digests)) {
		add("Digest for "+string(arch), j.Digests[arch])
	}
	add("Time limit", unlessZero(seconds(j.Seconds).Round(time.Millisecond)))
	add("Signal", j.Signal)
	if !j.Sleeps && j.Signal == "" {
		add("Sleeps", "no")
	}
	if saved := j.Saved; saved != nil {
		add("Saved", fmt.Sprintf("%s, after %s of work; %v in %s", localTime(saved.At), roughly(saved.Spent), saved.Size, roughly(saved.Seconds)))
	}
	add("Priority", unlessZero(j.Priority))
	add("Features", strings.Join(api.Convert[string](j.Features), ", "))
	add("Submitted", localTime(j.Submitted))
	add("Started", localTime(j.Started))
	add("Ended", localTime(j.Ended))
	add("CPU time", unlessZero(seconds(j.CPUSeconds).Round(time.Millisecond)))
	add("Peak memory", unlessZero(j.PeakMemory))
	add("Sees", strings.Join(quoteAll(j.Sees), " "))
	add("Hidden from it", strings.Join(quoteAll(j.Hidden), " "))
	add("Changed in private", strings.Join(quoteAll(j.Private), " "))
	if j.Steps != nil {
		j.Troubled = j.Steps
	}
	for _, task := range j.Troubled {
		add("Task "+describeTask(task), describeEnd(task))
	}
	return table(cmd.OutOrStdout(), rows)
}

func logsCommand() *cobra.Command {
	var follow, remove bool
	cmd := Command("logs ID...", "Show what a job has printed", func(cmd *cobra.Command, args []string) error {
		client := connect(cmd)
		return forEachJob(cmd, args, func(ref job.Ref) error {
			if remove {
				return client.DeleteOutput(cmd.Context(), ref)
			}
			shown := newPrinter(cmd)
			end, err := client.Output(cmd.Context(), ref, follow, shown.handle)
			if end.Output != "" {
				Say(cmd, "job %v writes its output to %s", ref, quote(end.Output))
			}
			return errors.Join(err, shown.verdict(ref))
		})
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep showing output until the job ends")
	cmd.Flags().BoolVar(&remove, "delete", false, "delete the output of finished jobs instead")
	return cmd
}

func waitCommand() *cobra.Command {
	return Command("wait ID...", "Wait for jobs to end; fail if one did", func(cmd *cobra.Command, args []string) error {
		client := connect(cmd)
		return forEachJob(cmd, args, func(ref job.Ref) error {
			end, err := client.Wait(cmd.Context(), ref)
			if err != nil {
				return err
			}
			return report(cmd, end, true)
		})
	})
}

func cancelCommand() *cobra.Command {
	return Command("cancel ID...", "Cancel jobs, and wait until they have stopped", func(cmd *cobra.Command, args []string) error {
		client := connect(cmd)
		var stopping []job.Ref
		status := forEachJob(cmd, args, func(ref job.Ref) error {
			j, err := client.Cancel(cmd.Context(), ref)
			if err == nil && !j.State.Final() {
				stopping = append(stopping, ref)
			} else if err == nil && j.State == job.Completed {
				Say(cmd, "job %v had already completed", ref)
			}
			return err
		})
		for _, ref := range stopping {
			if _, err := client.Wait(cmd.Context(), ref); err != nil {
				return err
			}
		}
		return status
	})
}

func retryCommand() *cobra.Command {
	var afresh bool
	cmd := Command("retry ID...", "Run again the tasks that did not complete", func(cmd *cobra.Command, args []string) error {
		client := connect(cmd)
		return forEachJob(cmd, args, func(ref job.Ref) error {
			retried, err := client.Retry(cmd.Context(), ref, afresh)
			if err == nil {
				Say(cmd, "job %v: tasks queued again: %d", ref, retried.Tasks)
			}
			return err
		})
	})
	cmd.Flags().BoolVar(&afresh, "afresh", false, "delete their saved states, also of sleeping tasks, and start from the beginning")
	return cmd
}

// describeTask names a workflow's task as its file does, too.
func describeTask(task api.Job) string {
	if task.Step {
		return fmt.Sprintf("%v (%s)", task.Ref(), task.Name)
	}
	return task.Ref().String()
}
