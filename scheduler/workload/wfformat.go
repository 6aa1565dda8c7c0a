package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

// wfTask has the fields of a task in WfFormat 1.5, which splits it in two, and in earlier versions.
type wfTask struct {
	ID, Name                string
	Parents, Children       []string
	InputFiles, OutputFiles []string
	Files                   []wfFile
	RuntimeInSeconds        *float64
	Runtime                 *float64
}

type wfFile struct {
	ID, Name, Link    string
	SizeInBytes, Size float64
}

type wfDocument struct {
	Workflow struct {
		Specification struct {
			Tasks []wfTask
			Files []wfFile
		}
		Execution   struct{ Tasks []wfTask }
		Tasks, Jobs []wfTask
	}
}

// classroom is three generations of PCs, on which a recorded workflow runs by default.
func classroom() []Room {
	return []Room{{Name: job.DefaultRoom, Machines: slices.Concat(machines(5, 1, 3.5), machines(5, 1, 2), machines(10, 1, 1))}}
}

// parseWfFormat gives each task one CPU, and has files pass between nodes at a gigabit.
func parseWfFormat(text string) (*Workload, error) {
	var document wfDocument
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", lineAt(text, syntax.Offset), err)
		}
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("line %d: %s cannot be a JSON %s", lineAt(text, wrong.Offset), strings.ToLower(wrong.Field), wrong.Value)
		}
		return nil, fmt.Errorf("%w; check that it is a whole workflow in WfFormat", err)
	}
	tasks, sizes := document.tasks()
	if len(tasks) == 0 || len(tasks) > MaxSteps {
		return nil, fmt.Errorf("it has %d tasks under workflow.specification; give a workflow in WfFormat with 1 to %d", len(tasks), MaxSteps)
	}
	steps, runs, parents := make(job.Workflow, len(tasks)), make([]time.Duration, len(tasks)), map[string][]string{}
	for i, task := range tasks {
		run := cmp.Or(task.RuntimeInSeconds, task.Runtime)
		if run == nil || *run < 0 || *run > MaxSpan.Seconds() {
			return nil, fmt.Errorf("the task %.70q has no run time that can be used; give it a runtimeInSeconds under workflow.execution", task.ID)
		}
		runs[i] = duration(*run)
		steps[i] = job.Step{Name: task.ID, Estimate: max(runs[i], time.Millisecond)}
		for _, child := range task.Children {
			parents[child] = append(parents[child], task.ID)
		}
	}
	if err := steps.Connect(func(i int) []string { return append(parents[tasks[i].ID], tasks[i].Parents...) }); err != nil {
		return nil, err
	}
	for _, task := range tasks {
		delete(parents, task.ID)
	}
	if len(parents) > 0 {
		child := slices.Min(slices.Collect(maps.Keys(parents)))
		return nil, fmt.Errorf("the task %.70q comes before %.70q, and there is no such task; add it, or take it out of the list", parents[child][0], child)
	}
	addTransfers(steps, tasks, sizes)
	return &Workload{Jobs: []Submission{{Job: scheduler.NewWorkflow(&job.Spec{CPUs: 1}, steps), Runs: runs}}, Rooms: classroom()}, nil
}

func lineAt(text string, offset int64) int {
	return 1 + strings.Count(text[:min(int(offset), len(text))], "\n")
}

// tasks brings every version into one form.
func (d wfDocument) tasks() (tasks []wfTask, sizes map[string]float64) {
	sizes, runs := map[string]float64{}, map[string]*float64{}
	for _, file := range d.Workflow.Specification.Files {
		sizes[file.ID] = file.SizeInBytes
	}
	for _, task := range d.Workflow.Execution.Tasks {
		runs[task.ID] = task.RuntimeInSeconds
	}
	for _, task := range d.Workflow.Specification.Tasks {
		task.RuntimeInSeconds = runs[task.ID]
		tasks = append(tasks, task)
	}
	for _, task := range slices.Concat(d.Workflow.Tasks, d.Workflow.Jobs) {
		task.ID = cmp.Or(task.Name, task.ID)
		for _, file := range task.Files {
			if sizes[file.Name] = cmp.Or(file.SizeInBytes, file.Size); file.Link == "output" {
				task.OutputFiles = append(task.OutputFiles, file.Name)
			} else {
				task.InputFiles = append(task.InputFiles, file.Name)
			}
		}
		tasks = append(tasks, task)
	}
	return tasks, sizes
}

func addTransfers(steps job.Workflow, tasks []wfTask, sizes map[string]float64) {
	writers := map[string]int{}
	for i, task := range tasks {
		for _, file := range task.OutputFiles {
			writers[file] = i
		}
	}
	for i, task := range tasks {
		from := map[int]float64{}
		for _, file := range task.InputFiles {
			if writer, found := writers[file]; found {
				from[writer] += max(0, sizes[file])
			}
		}
		for e, edge := range steps[i].After {
			steps[i].After[e].Transfer = duration(min(from[edge.From]/float64(scheduler.Gigabit), MaxSpan.Seconds()))
		}
	}
}
