package scheduler

import (
	"fmt"
	"maps"
	"slices"

	"nightgrid/internal/job"
)

// flow is what follows from a workflow and the states of its tasks.
type flow struct {
	steps  []flowStep
	length float64 // of its longest path
	// uneven is true of independent steps whose run times do not follow the nodes' speeds.
	uneven bool
}

type flowStep struct {
	spec *job.Spec
	profile
	children []int
	unmet    int
	rank     float64
}

func newFlow(j *Job) *flow {
	if j.Workflow == nil {
		return nil
	}
	f, children := &flow{steps: make([]flowStep, len(j.Workflow))}, j.Workflow.Children()
	for i := range j.Workflow {
		step := &f.steps[i]
		step.spec, step.children = j.Spec.ForStep(&j.Workflow[i]), children[i]
		step.profile = profileOf(step.spec)
		for _, edge := range j.Workflow[i].After {
			if j.stateOf(edge.From+1) != job.Completed {
				step.unmet++
			}
		}
	}
	for i, rank := range j.Workflow.Ranks(func(i int) float64 { return declared(f.steps[i].spec, &j.Workflow[i]) }) {
		f.steps[i].rank, f.length = rank, max(f.length, rank)
	}
	f.uneven = slices.ContainsFunc(j.Workflow, func(s job.Step) bool { return len(s.EstimateOn) > 0 }) &&
		!slices.ContainsFunc(f.steps, func(s flowStep) bool { return len(s.children) > 0 || s.spec.CPUs > 1 })
	return f
}

// informSteps passes a step's end on to those that wait for it.
func (q *Queue) informSteps(j *Job, number int) {
	if j.flow == nil {
		return
	}
	switch state := j.stateOf(number); {
	case state == job.Completed:
		for _, child := range j.flow.steps[number-1].children {
			j.flow.steps[child].unmet--
			q.relist(j, child+1)
		}
	case state.Final() && len(j.flow.steps[number-1].children) > 0:
		q.doubt(j)
	}
}

func (q *Queue) doubt(j *Job) {
	if j.flow != nil || len(j.Awaits) > 0 {
		q.doubtful[j.ID] = struct{}{}
	}
}

func (q *Queue) startAwaiting(j *Job) {
	q.doubt(j)
	j.Awaits = slices.DeleteFunc(j.Awaits, q.isMet)
	for _, dependency := range j.Awaits {
		if q.dependents[dependency.Ref.Job] == nil {
			q.dependents[dependency.Ref.Job] = map[job.ID]struct{}{}
		}
		q.dependents[dependency.Ref.Job][j.ID] = struct{}{}
		if other := q.jobs[dependency.Ref.Job]; other != nil && dependency.Ref.Task != nil {
			other.taskAwaited = true
		}
	}
}

func (q *Queue) stopAwaiting(j *Job) {
	delete(q.doubtful, j.ID)
	for _, dependency := range j.Awaits {
		if delete(q.dependents[dependency.Ref.Job], j.ID); len(q.dependents[dependency.Ref.Job]) == 0 {
			delete(q.dependents, dependency.Ref.Job)
		}
	}
}

func (q *Queue) isMet(d job.Dependency) bool {
	other := q.jobs[d.Ref.Job]
	return other != nil && other.StateOf(d.Ref).Final() && d.On.MetBy(other.StateOf(d.Ref))
}

// informDependents passes on the end of a job, or of a task that some job awaits.
func (q *Queue) informDependents(ended *Job) {
	if len(q.dependents[ended.ID]) == 0 || !ended.State().Final() && !ended.taskAwaited {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(q.dependents[ended.ID])) {
		j := q.jobs[id]
		q.stopAwaiting(j)
		if q.startAwaiting(j); len(j.Awaits) == 0 {
			j.Ready = seconds(ended.Summary.Changed)
			q.relistAll(j)
		}
	}
}

// abandon cancels what waits for something that can no longer happen.
func (q *Queue) abandon(do func(Change)) {
	for len(q.doubtful) > 0 {
		for _, id := range slices.Sorted(maps.Keys(q.doubtful)) {
			j := q.jobs[id]
			if reason := q.brokenDependency(j); reason != "" && j.Count(job.Pending) > 0 {
				do(Change{Cancel: &job.Ref{Job: id}, Reason: reason})
			}
			j.abandonSteps(do)
			delete(q.doubtful, id)
		}
	}
}

func (q *Queue) brokenDependency(j *Job) string {
	for _, d := range j.Awaits {
		if other := q.jobs[d.Ref.Job]; other == nil || other.StateOf(d.Ref).Final() {
			if d.On == job.AfterFailed {
				return fmt.Sprintf("it was to run if job %v failed, and that completed", d.Ref)
			}
			return fmt.Sprintf("it was to run after job %v, which did not complete", d.Ref)
		}
	}
	return ""
}

func (j *Job) abandonSteps(do func(Change)) {
	if j.flow == nil {
		return
	}
	var broken []int
	for i := range j.Workflow {
		if state := j.stateOf(i + 1); state.Final() && state != job.Completed {
			broken = append(broken, i)
		}
	}
	for at := 0; at < len(broken); at++ {
		for _, child := range j.flow.steps[broken[at]].children {
			if j.stateOf(child+1) == job.Pending {
				do(Change{Cancel: &job.Ref{Job: j.ID, Task: new(child + 1)}, Reason: "it comes after " + j.Workflow[broken[at]].Name + ", which did not complete"})
				broken = append(broken, child)
			}
		}
	}
}
