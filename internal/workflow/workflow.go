// Package workflow reads a graph of commands from a TOML file.
package workflow

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/textfile"
	"nightgrid/internal/tomlfile"
)

const maxSize = 2 * quantity.MiB

type document struct {
	Task []taskTable `toml:"task"`
}

type taskTable struct {
	Name       string            `toml:"name" example:"'align'"`
	Command    command           `toml:"command" example:"'sort in > out'"`
	After      tomlfile.Texts    `toml:"after" example:"['fetch', 'index']"`
	CPUs       *int              `toml:"cpus" example:"4"`
	Mem        string            `toml:"mem" example:"'2G'"`
	Time       string            `toml:"time" example:"'90m'"`
	IO         string            `toml:"io" example:"'20M'"`
	Retries    int               `toml:"retries" example:"2"`
	Features   tomlfile.Texts    `toml:"features" example:"['avx2']"`
	Estimate   string            `toml:"estimate" example:"'20m'"`
	EstimateOn map[string]string `toml:"estimate_on" example:"{ avx2 = '5m' }"`
}

// command is a program and its arguments, or one line for the shell.
type command []string

func (c *command) UnmarshalText(line []byte) error {
	if strings.TrimSpace(string(line)) != "" {
		*c = command{"/bin/sh", "-ec", string(line)}
	}
	return nil
}

// Read refuses a graph that could not run.
func Read(name string) ([]api.Step, error) {
	text, err := textfile.Read(name, maxSize)
	if err != nil {
		return nil, fmt.Errorf("read the workflow: %w", err)
	}
	return parse(name, text)
}

func parse(name, text string) (steps []api.Step, err error) {
	var d document
	s, err := tomlfile.Decode(name, text, &d)
	if err != nil {
		return nil, err
	}
	for i, table := range d.Task {
		steps = append(steps, table.parse(s, "task."+strconv.Itoa(i)+"."))
	}
	if s.Err != nil {
		return nil, s.Err
	}
	if _, err := Graph(steps); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return steps, nil
}

func parseSeconds(text string) (float64, error) {
	span, err := quantity.ParseDuration(text)
	return span.Seconds(), err
}

func (t taskTable) parse(s *tomlfile.Source, prefix string) api.Step {
	step := api.Step{Name: strings.TrimSpace(t.Name), Command: api.Convert[api.Text](t.Command), Retries: t.Retries}
	s.Reject(prefix+"name", checkName(step.Name))
	if len(step.Command) == 0 || step.Command[0] == "" {
		s.Reject(prefix+"command", errors.New(`each [[task]] needs one; write it like command = "sort in > out"`))
	}
	for name := range strings.SplitSeq(strings.Join(t.After, ","), ",") {
		if name = strings.TrimSpace(name); name != "" {
			step.After = append(step.After, name)
		}
	}
	if t.CPUs != nil {
		if step.CPUs = *t.CPUs; step.CPUs < 1 || step.CPUs > link.MaxCPUs {
			s.Reject(prefix+"cpus", errors.New("write a number from 1 to the size of one node"))
		}
	}
	if t.Retries < 0 || t.Retries > api.MaxRetries {
		s.Reject(prefix+"retries", fmt.Errorf("write a number from 0 to %d", api.MaxRetries))
	}
	tomlfile.Set(s, prefix+"mem", t.Mem, quantity.ParseBytes, &step.Memory)
	tomlfile.Set(s, prefix+"io", t.IO, quantity.ParseRate, &step.IO)
	tomlfile.Set(s, prefix+"time", t.Time, parseSeconds, &step.Seconds)
	tomlfile.Set(s, prefix+"estimate", t.Estimate, parseSeconds, &step.Estimate)
	tomlfile.Set(s, prefix+"features", strings.Join(t.Features, ","), job.ParseFeatures, &step.Features)
	for _, place := range slices.Sorted(maps.Keys(t.EstimateOn)) {
		if step.EstimateOn == nil {
			step.EstimateOn = map[string]float64{}
		}
		seconds, err := parseSeconds(t.EstimateOn[place])
		s.Reject(prefix+"estimate_on", err)
		step.EstimateOn[strings.Join(strings.Fields(strings.ToLower(place)), "-")] = seconds
	}
	return step
}

func checkName(name string) error {
	const longest = 100
	if name == "" || len(name) > longest || strings.ContainsFunc(name, func(r rune) bool { return r == ',' || !strconv.IsPrint(r) }) {
		return fmt.Errorf(`each [[task]] needs a name of up to %d bytes, with no comma; write it like name = "align"`, longest)
	}
	return nil
}

// Graph connects steps by their names.
func Graph(steps []api.Step) (job.Workflow, error) {
	if len(steps) == 0 || len(steps) > api.MaxSteps {
		return nil, fmt.Errorf("it has %d tasks; write from 1 to %d, each as a [[task]] with a name and a command", len(steps), api.MaxSteps)
	}
	span := func(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
	graph, links := make(job.Workflow, len(steps)), 0
	for i, step := range steps {
		if err := checkName(step.Name); err != nil {
			return nil, err
		}
		graph[i] = job.Step{
			Name: step.Name, Args: api.Convert[string](step.Command), CPUs: step.CPUs, Memory: step.Memory, Time: span(step.Seconds),
			IO: step.IO, Retries: step.Retries, Features: step.Features, Estimate: span(step.Estimate),
		}
		for place, seconds := range step.EstimateOn {
			if graph[i].EstimateOn == nil {
				graph[i].EstimateOn = map[string]time.Duration{}
			}
			graph[i].EstimateOn[place] = span(seconds)
		}
		if links += len(step.After); links > api.MaxLinks {
			return nil, fmt.Errorf("its tasks come after more than %d others in all; let one task stand between two large groups", api.MaxLinks)
		}
	}
	return graph, graph.Connect(func(i int) []string { return steps[i].After })
}
