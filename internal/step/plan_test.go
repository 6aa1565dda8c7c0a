package step

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"nightgrid/internal/job"
)

func TestStepsNeverShareACPUAndWaitOnlyIfTheyMust(t *testing.T) {
	dir, files := t.TempDir(), 0
	rapid.Check(t, func(t *rapid.T) {
		var parts []job.Part
		for i, cpus := range rapid.SliceOfN(rapid.IntRange(1, 6), 1, 4).Draw(t, "sizes") {
			parts = append(parts, job.Part{Node: job.NodeName(fmt.Sprint(i)), CPUs: cpus, Tasks: cpus})
		}
		files++
		name, free, next := filepath.Join(dir, fmt.Sprint(files)), AllOf(parts), 0
		var running []func()
		for range 12 {
			if len(running) > 0 && rapid.Bool().Draw(t, "one ends") {
				running[0]()
				running = running[1:]
			}
			request := Request{Shape: job.Shape{Tasks: rapid.IntRange(1, 6).Draw(t, "tasks"), CPUsPerTask: rapid.IntRange(1, 2).Draw(t, "cpus per task")}}
			room := 0
			for _, cpus := range free {
				room += cpus / request.CPUsPerTask
			}
			seats, err := OpenSeats(name)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(seats.Close)
			id, places, _ := seats.Take(request, parts, false)
			if (places != nil) != (request.Tasks <= room) {
				t.Fatalf("%+v gets %v of the free CPUs %v", request.Shape, places, free)
			} else if places == nil {
				continue
			}
			book := func(sign int) (tasks int) {
				for _, place := range places {
					free[place.Node[0]-'0'] += sign * place.Tasks * request.CPUsPerTask
					tasks += place.Tasks
				}
				return tasks
			}
			if book(-1) != request.Tasks || slices.Min(free) < 0 || id != next {
				t.Fatalf("%+v gets %v as step %d, want step %d, and leaves %v", request.Shape, places, id, next, free)
			}
			next, running = next+1, append(running, func() { seats.Close(); book(1) })
		}
	})
}

func TestPlanFollowsSrunsOptions(t *testing.T) {
	parts := []job.Part{{Node: "a", CPUs: 4, Tasks: 2}, {Node: "b", CPUs: 2, Tasks: 1}}
	for want, request := range map[string]Request{
		"[{a 1 4} {b 1 2}]": {},
		"[{a 2 4} {b 1 2}]": {Usual: true},
		"[{a 2 4} {b 2 2}]": {Shape: job.Shape{TasksPerNode: 2}},
		"[{a 4 4}]":         {Shape: job.Shape{Nodes: 1, Tasks: 4}},
		"[{b 1 2}]":         {Only: []job.NodeName{"b"}},
		"[{b 9 2}]":         {Shape: job.Shape{Tasks: 9}, Avoid: []job.NodeName{"a"}, Overcommit: true},
		"[]":                {Shape: job.Shape{Nodes: 3}},
	} {
		if places, err := request.Plan(parts, AllOf(parts)); fmt.Sprint(places) != want || (err != nil) != (places == nil) {
			t.Errorf("%+v.Plan() = %v, %v, want %s", request, places, err, want)
		}
	}
}
