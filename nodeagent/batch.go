package nodeagent

import (
	"nightgrid/internal/job"
	"nightgrid/nodeagent/sandbox"
)

// command is the attempt's first process.
func (e *execution) command() sandbox.Command {
	command, ref := sandbox.Command{Args: e.Spec.Args, Env: e.environment(e.image)}, job.Ref{Job: e.Attempt.Job}
	if e.InArray {
		ref.Task = &e.Attempt.Task
	}
	command.Input, command.Output, command.Error = e.Spec.Streams(ref, job.Variables(e.Variables).JobID(), e.runner.identity.name)
	if batch := e.Spec.Batch; batch != nil {
		command.Script, command.Append = batch.Script, batch.Append
	}
	return command
}
