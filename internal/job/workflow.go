package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/quantity"
	"nightgrid/internal/spelling"
)

// Workflow is a graph of commands. Step i is task i + 1 of its job.
type Workflow []Step

// Step is one command of a workflow. What it leaves at zero, it has from the job.
type Step struct {
	Name     string         `cbor:"1,keyasint"`
	Args     []string       `cbor:"2,keyasint,omitempty"`
	After    []Edge         `cbor:"3,keyasint,omitempty"`
	CPUs     int            `cbor:"4,keyasint,omitempty"`
	Memory   quantity.Bytes `cbor:"5,keyasint,omitempty"`
	Time     time.Duration  `cbor:"6,keyasint,omitempty"`
	IO       quantity.Bytes `cbor:"7,keyasint,omitempty"`
	Retries  int            `cbor:"8,keyasint,omitempty"`
	Features []Feature      `cbor:"9,keyasint,omitempty"`
	Estimate time.Duration  `cbor:"10,keyasint,omitempty"`
	// EstimateOn is its run time on nodes of some name, feature or room.
	EstimateOn map[string]time.Duration `cbor:"11,keyasint,omitempty"`
}

// Edge has a step wait until another has completed.
type Edge struct {
	From int `cbor:"1,keyasint"`
	// Transfer is how long that one's results take to reach another node.
	Transfer time.Duration `cbor:"2,keyasint,omitempty"`
}

// ForStep is what one step of the job asks for.
func (s *Spec) ForStep(step *Step) *Spec {
	own := *s
	own.Name, own.Args, own.Features = step.Name, step.Args, slices.Concat(s.Features, step.Features)
	own.CPUs, own.Memory, own.Time = cmp.Or(step.CPUs, s.CPUs), cmp.Or(step.Memory, s.Memory), cmp.Or(step.Time, s.Time)
	own.IO, own.Retries, own.Estimate = cmp.Or(step.IO, s.IO), cmp.Or(step.Retries, s.Retries), cmp.Or(step.Estimate, s.Estimate)
	return &own
}

// Connect gives each step the edges that after names, and refuses a graph that
// could not run.
func (w Workflow) Connect(after func(step int) []string) error {
	places, names := map[string]int{}, make([]string, len(w))
	for i, step := range w {
		if _, twice := places[step.Name]; twice {
			return fmt.Errorf("two tasks are called %.70q; give each its own name", step.Name)
		}
		places[step.Name], names[i] = i, step.Name
	}
	for i := range w {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(after(i)))) {
			from, known := places[name]
			if !known {
				hint := "add it, or take it out of the list"
				if nearest, found := spelling.Nearest(name, names); found {
					hint = fmt.Sprintf("did you mean %.70q?", nearest)
				}
				return fmt.Errorf("the task %.70q comes after %.70q, and there is no such task; %s", w[i].Name, name, hint)
			}
			w[i].After = append(w[i].After, Edge{From: from})
		}
	}
	_, err := w.Order()
	return err
}

// Children lists for each step those that wait for it.
func (w Workflow) Children() [][]int {
	children := make([][]int, len(w))
	for i, step := range w {
		for _, edge := range step.After {
			children[edge.From] = append(children[edge.From], i)
		}
	}
	return children
}

// Order lists the steps so that each follows all that it waits for.
func (w Workflow) Order() (order []int, err error) {
	unmet, children := make([]int, len(w)), w.Children()
	for i, step := range w {
		if unmet[i] = len(step.After); unmet[i] == 0 {
			order = append(order, i)
		}
	}
	for at := 0; at < len(order); at++ {
		for _, child := range children[order[at]] {
			if unmet[child]--; unmet[child] == 0 {
				order = append(order, child)
			}
		}
	}
	if len(order) < len(w) {
		return nil, fmt.Errorf("these tasks wait for one another: %.1000s; take out one of these links", w.cycle(unmet))
	}
	return order, nil
}

// cycle walks back through the steps that are left over, until one comes again.
func (w Workflow) cycle(unmet []int) string {
	var path []string
	seen := map[int]int{}
	for at := slices.IndexFunc(unmet, func(count int) bool { return count > 0 }); ; {
		path = append(path, fmt.Sprintf("%.70q", w[at].Name))
		if first, again := seen[at]; again {
			return strings.Join(path[first:], " after ")
		}
		seen[at] = len(path) - 1
		at = w[at].After[slices.IndexFunc(w[at].After, func(e Edge) bool { return unmet[e.From] > 0 })].From
	}
}

// Ranks gives HEFT's upward ranks: the seconds from each step's start to the
// workflow's end, along the longest way. The graph must have no cycle.
func (w Workflow) Ranks(seconds func(step int) float64) []float64 {
	order, _ := w.Order()
	ranks := make([]float64, len(w))
	for _, i := range slices.Backward(order) {
		ranks[i] += seconds(i)
		for _, edge := range w[i].After {
			ranks[edge.From] = max(ranks[edge.From], ranks[i]+edge.Transfer.Seconds())
		}
	}
	return ranks
}
