package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// takes reports whether the node could ever run a job that is not divided.
func (n *Node) takes(spec *job.Spec, now time.Time) bool {
	if n.refusal(spec) != "" {
		return false
	}
	opens, _ := n.opens(seconds(now), n.stretch((*Task)(nil).MustFit(spec).Seconds()))
	return opens != never()
}

// Feasible explains why none of the nodes could ever run the job. With no
// nodes there is nothing to judge by, and every job is feasible.
func Feasible(spec *job.Spec, nodes []Node, now time.Time) error {
	if !isDivided(spec) && slices.ContainsFunc(nodes, func(n Node) bool { return n.takes(spec, now) }) {
		return nil
	}
	refused, room := map[Refusal][]*Node{}, map[job.RoomName]*spread{}
	for i := range nodes {
		n := &nodes[i]
		if !n.takes(spec, now) {
			refusal := cmp.Or(n.refusal(spec), TooShort)
			refused[refusal] = append(refused[refusal], n)
			continue
		}
		if room[n.Room] == nil {
			room[n.Room] = new(newSpread(spec))
		}
		if room[n.Room].take(n, n.Resources); room[n.Room].cpus == 0 {
			return nil
		}
	}
	closest := newSpread(spec)
	for _, missing := range room {
		closest.cpus, closest.nodes = min(closest.cpus, missing.cpus), min(closest.nodes, missing.nodes)
	}
	// The nodes that came closest say most.
	switch {
	case len(nodes) == 0:
		return nil
	case len(room) > 0 && spec.Shape.Nodes > 0:
		return fmt.Errorf("no room has %d nodes that can share %d CPUs evenly, with the memory for it: the most is %d; ask for less with --nodes, --cpus or --mem",
			spec.Shape.Nodes, spec.CPUs, spec.Shape.Nodes-closest.nodes)
	case len(room) > 0:
		return fmt.Errorf("no room has %d CPUs with the memory for it: the most is %d; ask for less with --cpus or --mem", spec.CPUs, spec.CPUs-closest.cpus)
	case refused[TooShort] != nil:
		longest := most(refused[TooShort], func(n *Node) time.Duration { return n.longest(now) })
		return fmt.Errorf("no room is free for %v in one go, and this job cannot sleep: the most is %v; ask for less with --time, or split the job", spec.Time, longest.Truncate(time.Second))
	case refused[LittleMemory] != nil:
		memory := most(refused[LittleMemory], func(n *Node) quantity.Bytes { return n.Memory })
		return fmt.Errorf("no node has %v of memory for a job with --cpus %d: the most is %v; ask for less with --mem", spec.Memory+spec.Scratch, spec.CPUs, memory)
	case refused[FewCPUs] != nil:
		return fmt.Errorf("no node has %d CPUs: the most is %d; ask for fewer with --cpus", spec.CPUs, most(refused[FewCPUs], func(n *Node) int { return n.CPUs }))
	case refused[LacksFeature] != nil:
		return fmt.Errorf("no node that could run it has the features %v; see `nightgrid nodes`, or leave out --feature", spec.Features)
	case refused[LacksImage] == nil && refused[NotNamed] != nil:
		return errors.New("--nodelist and --exclude leave no node; see `nightgrid nodes` for their names")
	case refused[LacksImage] == nil:
		return fmt.Errorf("no node is in the room %s; see `nightgrid nodes`, or leave out --room", spec.Room)
	case spec.Builds != nil:
		return fmt.Errorf("the image %s is for %v, and no node is; add it for their architecture too, with `nightgrid image add`", spec.Image, slices.Sorted(maps.Keys(spec.Builds)))
	}
	return fmt.Errorf("no node can run the image %s; nodes of another architecture than the head's need --image debian", cmp.Or(spec.Image, job.HostImage))
}

func most[T cmp.Ordered](nodes []*Node, of func(*Node) T) (largest T) {
	for _, n := range nodes {
		largest = max(largest, of(n))
	}
	return largest
}

// longest is the longest time limit that fits one of the node's windows.
func (n *Node) longest(now time.Time) time.Duration {
	var longest float64
	for _, window := range n.Windows {
		start, end := window.bounds()
		longest = max(longest, end-max(start, seconds(now)))
	}
	return span(longest / n.stretch(1))
}
