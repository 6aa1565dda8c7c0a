package head

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

const maxComment = 1024

// withBatch adds what only Slurm's and Torque's commands ask for.
func withBatch(spec *job.Spec, s api.Submission) error {
	if len(s.Only)+len(s.Avoid) > api.MaxNamedNodes {
		return fmt.Errorf("a job can name %d nodes; choose them by room or feature", api.MaxNamedNodes)
	}
	spec.Only, spec.Avoid, spec.Exclusive, spec.Once = nodeSet(s.Only), nodeSet(s.Avoid), s.Exclusive, s.NoRequeue
	if spec.Once {
		// It cannot begin again from a save of its own, so its signal is only a warning.
		spec.Sleeps, spec.Requeue = !s.NoSleep, false
	}
	switch b := s.Batch; {
	case b == nil:
	case s.Workflow != nil:
		return errors.New("a workflow has its own commands; leave out the batch script")
	case len(b.Script) > int(api.MaxScript):
		return fmt.Errorf("a batch script can have %v; keep its data in a file", api.MaxScript)
	case len(b.Comment) > maxComment || len(b.Account) > maxName:
		return fmt.Errorf("a comment can have %d bytes and an account %d; shorten it", maxComment, maxName)
	case strings.ContainsRune(string(b.Input+b.Error), 0):
		return errors.New("a path holds a NUL byte, which Linux cannot pass on")
	default:
		spec.Batch = &job.Batch{
			Script: string(b.Script), Input: string(b.Input), Error: string(b.Error), Append: b.Append,
			Comment: printable(b.Comment, maxComment), Account: printable(b.Account, maxName),
		}
	}
	return nil
}

func nodeSet(names []job.NodeName) (set []job.NodeName) {
	for _, name := range names {
		set = append(set, job.NodeName(printable(strings.ToLower(string(name)), maxName)))
	}
	slices.Sort(set)
	return slices.Compact(set)
}

// checkOutputs keeps an array's tasks from overwriting one another's output.
func checkOutputs(j *scheduler.Job) error {
	if j.Array.Len() > 1 && j.Spec.SharesOutput() && (j.Spec.Batch == nil || !j.Spec.Batch.Append) {
		return errors.New("the job's tasks would overwrite one another's output; put %a in --output, which stands for the task")
	}
	return nil
}

// awaitNamesakes is Slurm's singleton.
func awaitNamesakes(state *journal.State, j *scheduler.Job) error {
	var earlier []job.ID
	for other := range state.Queue.Jobs() {
		if other.Spec.Owner.UID == j.Spec.Owner.UID && other.Spec.Name == j.Spec.Name && !other.State().Final() {
			earlier = append(earlier, other.ID)
		}
	}
	if len(j.Awaits)+len(earlier) > api.MaxDependencies {
		return badRequest(fmt.Errorf("a job can wait for %d others, and more have its name; submit them as one array that ends in %%1", api.MaxDependencies))
	}
	slices.Sort(earlier)
	for _, id := range earlier {
		j.Awaits = append(j.Awaits, job.Dependency{Ref: job.Ref{Job: id}, On: job.AfterAny})
	}
	return nil
}

// resolve turns the id that an array's task has in Slurm's terms into that task.
func (h *Head) resolve(state *journal.State, ref job.Ref) job.Ref {
	if ref = state.Queue.Resolve(ref); ref.Task == nil && state.Queue.Job(ref.Job) == nil {
		if j, _ := h.history.Latest(ref.Job); j != nil { // if it is damaged, finding the job says so
			return j.Resolve(ref)
		}
	}
	return ref
}
