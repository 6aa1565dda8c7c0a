package head

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/workflow"
	"nightgrid/scheduler"
)

// withScheduling makes the job of a spec, and of all that says when it may run.
func withScheduling(spec *job.Spec, s api.Submission) (j *scheduler.Job, err error) {
	j = &scheduler.Job{Spec: spec}
	switch {
	case s.Workflow != nil && (s.Array != "" || len(s.Command) > 0):
		return nil, errors.New("a workflow has its own commands and tasks; leave out the command and --array")
	case s.Workflow != nil:
		steps, err := parseWorkflow(s)
		if err != nil {
			return nil, fmt.Errorf("the workflow: %w", err)
		}
		j = scheduler.NewWorkflow(spec, steps)
	case s.Array != "":
		if j.Array, err = job.ParseArray(s.Array); err != nil {
			return nil, err
		}
	}
	j.Key, j.OnHold, spec.Priority, spec.Retries = scheduler.SubmitKey(s.Key), s.Hold, s.Priority, s.Retries
	if s.Signal != "" {
		if spec.Warning, err = job.ParseWarning(s.Signal); err != nil {
			return nil, fmt.Errorf("--signal: %w", err)
		}
	}
	spec.Sleeps, spec.Requeue = !s.NoSleep && s.Signal == "", s.Requeue || s.Signal != ""
	if len(s.After) > 0 {
		j.Awaits, err = job.ParseDependencies(strings.Join(s.After, ",ok,"))
	}
	if len(j.Awaits) > api.MaxDependencies {
		return nil, fmt.Errorf("a job can wait for %d others; submit those as one --array", api.MaxDependencies)
	} else if err == nil {
		spec.Features, err = job.ParseFeatures(strings.Join(api.Convert[string](s.Features), ","))
	}
	return j, err
}

func parseWorkflow(s api.Submission) (job.Workflow, error) {
	const maxEstimates = 100
	for _, step := range s.Workflow {
		err := checkSubmission(api.Submission{
			Command: step.Command, CPUs: step.CPUs, Memory: step.Memory, Seconds: step.Seconds, IO: step.IO, Scheduling: api.Scheduling{Retries: step.Retries},
		})
		estimates := append(slices.Collect(maps.Values(step.EstimateOn)), step.Estimate)
		if len(estimates) > maxEstimates+1 || slices.Min(estimates) < 0 || slices.Max(estimates) > maxSeconds {
			err = fmt.Errorf("it can have %d estimates, each between zero and ten years", maxEstimates)
		}
		if _, wrong := job.ParseFeatures(strings.Join(api.Convert[string](step.Features), ",")); cmp.Or(err, wrong) != nil {
			return nil, fmt.Errorf("the task %.70q: %w", step.Name, cmp.Or(err, wrong))
		}
	}
	return workflow.Graph(s.Workflow)
}

// admit refuses a job that could never run, or that its owner may not have.
func (h *Head) admit(tx *journal.Tx, who caller, j *scheduler.Job) error {
	limits := h.settings().Policy.LimitsOf(j.Spec.Owner.Name)
	if j.Spec.Priority > 0 && !who.admin {
		return &api.Error{Status: http.StatusForbidden, Message: "only root and the admin group may raise a priority; give your other jobs one below zero"}
	}
	if err := checkQueued(tx, limits, j, j.Array.Len()); err != nil {
		return err
	}
	if err := divide(j, h.knownNodes(tx), tx.Now); err != nil {
		return badRequest(err)
	}
	for number := 1; number <= max(1, len(j.Workflow)); number++ {
		spec := j.SpecOf(number)
		err := scheduler.Feasible(spec, h.knownNodes(tx), tx.Now)
		if err == nil && limits.CPUs > 0 && spec.CPUs > limits.CPUs {
			err = fmt.Errorf("the site lets your jobs use %d CPUs at once; ask for fewer with --cpus", limits.CPUs)
		}
		if err != nil && j.Workflow != nil {
			err = fmt.Errorf("the task %q: %w", spec.Name, err)
		}
		if err != nil {
			return badRequest(err)
		}
	}
	_, err := h.dropMetDependencies(tx, who, j)
	return err
}

func checkQueued(tx *journal.Tx, limits scheduler.Limits, j *scheduler.Job, more int) error {
	if queued := tx.Queue.Queued(j.Spec.Owner.UID); limits.Queued > 0 && queued+more > limits.Queued {
		return badRequest(fmt.Errorf("the site lets you have %d unfinished tasks, and this would make %d; wait, or submit fewer", limits.Queued, queued+more))
	}
	return nil
}

// dropMetDependencies looks in the history too, which the queue cannot. It
// changes j, and gives a dependency that can no longer be met, if there is one.
func (h *Head) dropMetDependencies(tx *journal.Tx, who caller, j *scheduler.Job) (broken *job.Dependency, err error) {
	var open []job.Dependency
	for _, d := range j.Awaits {
		d.Ref = h.resolve(tx.State, d.Ref)
		other, err := h.find(tx.State, who, d.Ref)
		if err != nil {
			return nil, err
		}
		switch state := other.StateOf(d.Ref); {
		case !state.Final():
			open = append(open, d)
		case !d.On.MetBy(state):
			open, broken = append(open, d), &d
		}
	}
	j.Awaits = open
	return broken, nil
}

// checkRetry refuses what would only be cancelled again. It changes j.
func (h *Head) checkRetry(tx *journal.Tx, who caller, j *scheduler.Job, ref job.Ref) error {
	for _, build := range j.Spec.Builds {
		if !h.images.Has(build) {
			return badRequest(fmt.Errorf("the image %s: %w", j.Spec.Image, errImageGone))
		}
	}
	switch broken, err := h.dropMetDependencies(tx, who, j); {
	case err != nil:
		return err
	case broken != nil:
		return badRequest(fmt.Errorf("job %d was submitted with --after %v, which has not come true; retry job %v first", j.ID, broken, broken.Ref))
	}
	return checkQueued(tx, h.settings().Policy.LimitsOf(j.Spec.Owner.Name), j, j.Retryable(ref))
}
