package scheduler

import (
	"fmt"
	"testing"
	"time"

	"nightgrid/internal/job"
)

// BenchmarkTask is one task's end, a round, and the next one's start, with the
// site full and the queue long.
func BenchmarkTask(b *testing.B) {
	for _, c := range []struct {
		nodes, cpus, jobs, kinds int
		array                    string
	}{{1, 64, 1, 1, "1-1000000"}, {1, 64, 1_000_000, 1, ""}, {2000, 4, 1, 1, "1-1000000"}, {2000, 4, 1_000_000, 1, ""}, {2000, 4, 1_000_000, 50_000, ""}} {
		b.Run(fmt.Sprintf("nodes=%d/jobs=%d/kinds=%d", c.nodes, c.jobs, c.kinds), func(b *testing.B) {
			var nodes []Node
			for i := range c.nodes {
				nodes = append(nodes, node(job.NodeName(fmt.Sprint("n", i)), c.cpus, float64(1+i%3)))
				nodes[i].Room = job.RoomName(fmt.Sprint("room", i/40))
			}
			s := newSite(Policy{}, nodes...)
			for i := range c.jobs {
				s.submit(job.Spec{Time: time.Duration(i%c.kinds) * time.Second}, c.array)
			}
			var running []job.Attempt
			do := func(change Change) {
				s.do(change)
				running = append(running, change.Start.Attempt)
			}
			s.Planner().Decide(s.now, do)
			for b.Loop() {
				if !s.HasPending() {
					b.Skip("the queue ran dry; use -benchtime 100000x")
				}
				s.pass(time.Millisecond)
				s.end(running[0], job.Outcome{State: job.Completed})
				running = running[1:]
				s.Planner().Decide(s.now, do)
			}
		})
	}
}
