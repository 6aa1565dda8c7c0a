package main

import (
	"fmt"
	"os"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
)

const (
	puppets     = 2000
	meanTask    = 10 * time.Second
	queuedTasks = 1_000_000
)

func (b bench) scale() {
	const arrays = 1000
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, ""), os.Mkdir(room.Path("work"), 0o755))
	system := b.ours(room)
	timeCommands := func() (took []float64) {
		for _, command := range []string{"submit true", "jobs", "nodes", "why $($NG submit true)", "cancel $($NG submit true)"} {
			took = append(took, system.milliseconds("$NG "+command))
		}
		return append(took, system.headMebibytes())
	}
	small := timeCommands()
	nodes := get(room.StartPuppets(b.ctx, puppets, meanTask))
	b.submitByAPI(system, arrays, api.Submission{Array: fmt.Sprint("1-", queuedTasks/arrays)})
	time.Sleep(3 * meanTask)
	large := timeCommands()
	running := 0
	for _, j := range get(room.Client.Jobs(b.ctx, false)) {
		running += j.Counts[job.Running]
	}
	select {
	case <-nodes.Ended():
		panic("a node lost its link")
	default:
	}
	heading("2,000 nodes and 1,000,000 tasks", "An empty head")
	for i, name := range []string{"`submit`", "`jobs`", "`nodes`", "`submit` and `why`", "`submit` and `cancel`"} {
		ratio(name, "ms", large[i], small[i], "")
	}
	ratio("The head's memory", "MiB", large[len(large)-1], small[len(small)-1], "")
	heading("At that scale", "All")
	ratio("CPUs at work", "CPUs", float64(running), puppets*lab.PuppetCPUs, "")
}
