package nodeagent

import (
	"cmp"
	"fmt"
	"os"

	"nightgrid/internal/job"
	"nightgrid/nodeagent/sandbox"
)

// command is the attempt's first process.
func (e *execution) command() sandbox.Command {
	command, ref := sandbox.Command{Args: e.Spec.Args, Env: e.environment(e.image)}, job.Ref{Job: e.Attempt.Job}
	if e.InArray {
		ref.Task = &e.Attempt.Task
	}
	command.Input, command.Output, command.Error = e.Spec.Streams(ref, e.Variables.JobID(), e.runner.identity.name)
	if batch := e.Spec.Batch; batch != nil {
		command.Script, command.Append = batch.Script, batch.Append
	}
	return command
}

// leaveWord says why a batch job was stopped in its own file of errors, where Slurm's users look first.
func (e *execution) leaveWord(outcome job.Outcome) {
	cause, stopped := map[job.State]string{job.Timeout: "CANCELLED DUE TO TIME LIMIT", job.OutOfMemory: "OUT OF MEMORY"}[outcome.State]
	if !stopped || e.Spec.Batch == nil || !e.box.Alive() {
		return
	}
	command := e.command()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return
	}
	defer null.Close()
	word := sandbox.Command{
		Args:   []string{"/bin/sh", "-c", `echo "$0"`, fmt.Sprintf("nightgrid: error: *** JOB %d ON %s %s *** %s", e.Variables.JobID(), e.runner.identity.name, cause, outcome.Reason)},
		Output: cmp.Or(command.Error, command.Output), Append: true,
	}
	if e.box.Begin(word, null, null, null, e.group.Dir) == nil {
		_, _ = e.box.Wait() // the job's record has the cause anyway
	}
}
