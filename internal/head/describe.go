package head

import (
	"maps"
	"slices"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

const (
	maxReason   = 2000
	maxTroubled = 20
	maxSteps    = 200
	maxNoted    = 20
)

func second(t time.Time) time.Time { return t.Truncate(time.Second).UTC() }

// summarise describes a job, or the one task that ref names.
func summarise(j *scheduler.Job, ref job.Ref) api.Job {
	row := api.Job{ID: j.ID, Task: ref.Task, Name: j.Spec.Name, User: j.Spec.Owner.Name, CPUs: j.Spec.CPUs, Submitted: second(j.Submitted)}
	if j.Array.IsArray() && ref.Task == nil {
		summariseArray(j, &row)
		return row
	}
	task := j.Task(0)
	if ref.Task != nil {
		task = j.Task(*ref.Task)
		row.Name, row.CPUs, row.Step = j.SpecOf(*ref.Task).Name, j.SpecOf(*ref.Task).CPUs, j.Workflow != nil
	}
	row.State, row.Attempts, row.Reason = shownAs(j, task.State), task.Attempts, printable(task.Reason, maxReason)
	row.CPUSeconds, row.PeakMemory = (task.EarlierCPU + task.CPUTime).Seconds(), task.PeakMemory
	if task.IsAsleep() && !j.OnHold {
		row.State, row.Earlier = job.Sleeping, task.Sleep.Spent.Seconds()
	}
	if trouble := task.Slept().Trouble; trouble.Reason != "" && task.State == job.Running {
		row.Reason = joinReasons(row.Reason, "its last save failed: "+trouble.Reason)
	}
	if task.State != job.Pending {
		row.Node, row.Started, row.Ended, row.Earlier = task.Node, task.Started.UTC(), task.Ended.UTC(), task.Earlier.Seconds()
	}
	if task.State.Final() {
		row.ExitCode = new(task.ExitCode)
	}
	return row
}

// shownAs has a job on hold look held, although waiting for it goes on.
func shownAs(j *scheduler.Job, state job.State) job.State {
	if j.OnHold && state == job.Pending {
		return job.Held
	}
	return state
}

func summariseArray(j *scheduler.Job, row *api.Job) {
	row.State, row.Attempts, row.Array, row.Started = shownAs(j, j.State()), j.Summary.Attempts, j.Array.String(), j.Summary.Started.UTC()
	row.CPUSeconds, row.PeakMemory, row.Counts = j.Summary.CPUTime.Seconds(), j.Summary.PeakMemory, map[job.State]int{}
	for _, state := range scheduler.States() {
		if count := j.Count(state); count > 0 {
			row.Counts[shownAs(j, state)] += count
		}
	}
	if asleep := j.Summary.Asleep; asleep > 0 && !j.OnHold {
		if row.Counts[job.Sleeping], row.Counts[job.Pending] = asleep, row.Counts[job.Pending]-asleep; row.Counts[job.Pending] == 0 {
			delete(row.Counts, job.Pending)
		}
		if row.State == job.Pending {
			row.State = job.Sleeping
		}
	}
	if !row.State.Final() {
		return
	}
	row.Reason = j.Reason
	row.Ended, row.ExitCode = j.Summary.Changed.UTC(), new(0)
	for position := 0; row.State != job.Completed && position < j.Array.Len(); position++ {
		if task := j.Task(j.Array.At(position)); task.State == row.State {
			*row.ExitCode = task.ExitCode
			break
		}
	}
}

func (h *Head) detail(state *journal.State, j *scheduler.Job, ref job.Ref) api.Detail {
	spec := j.Spec
	if ref.Task != nil {
		spec = j.SpecOf(*ref.Task)
	}
	detail := api.Detail{
		Job: summarise(j, ref), Command: api.Convert[api.Text](spec.Args), Dir: api.Text(spec.Dir), Memory: spec.Memory,
		Seconds: spec.Time.Seconds(), Output: api.Text(spec.Output), Sees: api.Convert[api.Text](spec.Exports),
		Priority: spec.Priority, Features: spec.Features, Image: spec.Image, Digests: map[job.Arch]string{}, Scratch: spec.Scratch,
		Sleeps: spec.Sleeps, Signal: spec.Warning.String(),
	}
	if machine, known := state.Machines[detail.Node]; known && spec.Image == job.DefaultImage {
		detail.Image = imageFor(spec, machine)
	}
	for arch, digest := range spec.Builds {
		detail.Digests[arch] = digest.String()
	}
	if j.StateOf(ref) == job.Pending {
		number, _ := j.FirstPending(ref)
		detail.Reason = joinReasons(detail.Reason, h.planner(state).whyWaiting(j, number))
	}
	for number := 1; ref.Task == nil && number <= min(len(j.Workflow), maxSteps); number++ {
		detail.Steps = append(detail.Steps, summarise(j, job.Ref{Job: j.ID, Task: new(number)}))
	}
	var numbers []int
	if ref.Task != nil {
		numbers = []int{*ref.Task}
	} else {
		numbers = slices.Sorted(maps.Keys(j.Tasks))
	}
	for _, number := range numbers {
		task := j.Task(number)
		detail.Hidden, detail.Private = note(detail.Hidden, task.Hidden), note(detail.Private, task.Private)
		if detail.Counts == nil && task.Grant != nil && len(task.Grant.Shares) > 1 {
			detail.Parts = partsOf(state, j, task.Grant)
		}
		if detail.Counts == nil {
			if detail.Memory = max(detail.Memory, task.Memory); task.Slept().Save != nil {
				detail.Saved = &api.Saved{At: second(task.Sleep.At), Size: task.Sleep.Save.Sent, Seconds: task.Sleep.Save.Took.Seconds(), Spent: task.Sleep.Spent.Seconds()}
			}
		} else if atRest(task.State) && task.State != job.Completed && task.Attempts > 0 && len(detail.Troubled) < maxTroubled {
			detail.Troubled = append(detail.Troubled, summarise(j, job.Ref{Job: j.ID, Task: &number}))
		}
	}
	return detail
}

func joinReasons(first, second string) string {
	if first == "" {
		return second
	}
	return first + "; " + second
}

func note(list []api.Text, paths []string) []api.Text {
	for _, path := range paths {
		if len(list) < maxNoted && !slices.Contains(list, api.Text(path)) {
			list = append(list, api.Text(path))
		}
	}
	return list
}
