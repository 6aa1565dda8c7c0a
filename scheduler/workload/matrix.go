package workload

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

const maxCosts = 1 << 22

// parseMatrix reads the numbers of tasks and machines, each task's time on each
// machine, and then any lines of FROM TO SECONDS, which make it a workflow.
func parseMatrix(text string) (*Workload, error) {
	var steps job.Workflow
	var width int
	var costs []time.Duration
	for r := range rows(text) {
		var err error
		switch {
		case steps == nil:
			tasks, _ := strconv.Atoi(r.fields[0])
			if width, _ = strconv.Atoi(r.fields[1]); tasks < 1 || tasks > MaxSteps || width < 1 || width > MaxMachines || tasks*width > maxCosts {
				return nil, fmt.Errorf("line %d: a task matrix starts with its numbers of tasks and machines, up to %d and %d and with up to %d times; write them like 512 16",
					r.line, MaxSteps, MaxMachines, maxCosts)
			}
			steps = make(job.Workflow, tasks)
		case len(costs) < len(steps)*width:
			costs, err = appendCosts(costs, r)
		default:
			err = addEdge(steps, r)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(costs) != len(steps)*width {
		return nil, fmt.Errorf("%d tasks on %d machines need %d times, and it has %d; correct its first line, or fetch it again", len(steps), width, len(steps)*width, len(costs))
	}
	runs, names := make([]time.Duration, len(steps)), make([]string, width)
	for machine := range names {
		names[machine] = string(MachineName(machine))
	}
	for i := range steps {
		own := costs[i*width:][:width]
		steps[i].Name, steps[i].EstimateOn, runs[i] = strconv.Itoa(i+1), make(map[string]time.Duration, width), slices.Min(own)
		for machine, cost := range own {
			steps[i].EstimateOn[names[machine]] = cost
		}
	}
	if _, err := steps.Order(); err != nil {
		return nil, err
	}
	return &Workload{
		Jobs: []Submission{{Job: scheduler.NewWorkflow(&job.Spec{CPUs: 1}, steps), Runs: runs}}, Matrix: true,
		Rooms: []Room{{Name: job.DefaultRoom, Machines: machines(width, 1, 1)}},
	}, nil
}

func appendCosts(costs []time.Duration, r row) ([]time.Duration, error) {
	for field := range r.fields {
		cost, err := r.number(field, "a run time")
		if err != nil {
			return nil, err
		} else if cost < 0 {
			return nil, fmt.Errorf("line %d: a run time is below zero; correct it", r.line)
		}
		costs = append(costs, duration(cost))
	}
	return costs, nil
}

func addEdge(steps job.Workflow, r row) error {
	if len(r.fields) == 3 {
		from, fromErr := strconv.Atoi(r.fields[0])
		to, toErr := strconv.Atoi(r.fields[1])
		transfer, err := r.number(2, "a transfer")
		if errors.Join(fromErr, toErr, err) == nil && min(from, to) > 0 && max(from, to) <= len(steps) && transfer >= 0 {
			steps[to-1].After = append(steps[to-1].After, job.Edge{From: from - 1, Transfer: duration(transfer)})
			return nil
		}
	}
	return fmt.Errorf("line %d is past the times that the first line announces; correct that, or write a transfer between two tasks like 1 2 18", r.line)
}
