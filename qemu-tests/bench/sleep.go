package main

import (
	"fmt"
	"os"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
)

// sleeper holds random memory, or a file of it in /tmp, and touches a file whenever it runs.
const sleeper = `import os, sys, time
held = open("/tmp/held", "wb").write if sys.argv[2] == "file" else [].append
for _ in range(int(sys.argv[1])):
    held(os.urandom(1000000))
open("running", "w").close()
while True:
    os.utime("running")
    time.sleep(0.01)
`

// sleepAndWake gives the seconds from a drain until the job sleeps, and from a resume until it runs.
func (b bench) sleepAndWake(room *lab.Classroom, megabytes int, place string) (save, wake float64) {
	ref := get(job.ParseRef(nightgrid(room, "submit", "/usr/bin/python3", "-c", sleeper, fmt.Sprint(megabytes), place)))
	timed := func(action api.NodeAction, done func() bool) float64 {
		started := time.Now()
		nightgrid(room, "node", string(action), "node0")
		must(room.Await(b.ctx, "the job", func() bool {
			if now := get(room.Client.Job(b.ctx, ref)); now.State != job.Sleeping && (now.Reason != "" || now.State.Final()) {
				must(fmt.Errorf("the job is %s: %s", now.State, now.Reason))
			}
			return done()
		}))
		return time.Since(started).Seconds()
	}
	since := time.Now()
	runs := func() bool {
		info, err := os.Stat(room.Path("work/running"))
		return err == nil && info.ModTime().After(since)
	}
	must(room.Await(b.ctx, "the job to start", runs))
	var saves, wakes []float64
	for range 3 {
		time.Sleep(7 * time.Second) // less is not worth saving
		saves = append(saves, timed(api.Drain, func() bool { return get(room.Client.Job(b.ctx, ref)).State == job.Sleeping }))
		since = time.Now()
		wakes = append(wakes, timed(api.Resume, runs))
	}
	nightgrid(room, "cancel", ref.String())
	return median(saves), median(wakes)
}

func (b bench) sleep() {
	const megabytes = 1000
	room, done := b.room()
	defer done()
	must(b.gigabitRoom(room, "", 1, "2G")[0].Throttle(lab.Switch, linkSpeed))
	heading("Sleep, on a node that is a process", "The link")
	for _, place := range []string{"memory", "file"} {
		save, wake := b.sleepAndWake(room, megabytes, place)
		ratio("Saving 1 GB as "+place, "MB/s", megabytes/save, linkSpeed/1e6, "")
		ratio("Waking with it", "MB/s", megabytes/wake, linkSpeed/1e6, "")
	}
	save, wake := b.sleepAndWake(room, 0, "memory")
	fmt.Printf("\nA small Python job sleeps in %.2f s and wakes in %.2f s.\n", save, wake)
}
