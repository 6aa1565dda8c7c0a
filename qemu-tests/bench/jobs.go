package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"nightgrid/internal/lab"
)

const slots = 64

// batchSystem is a head and one node, as seen from a shell.
type batchSystem struct {
	room *lab.Classroom
	env  []string
	// Each is a shell's line.
	array, submit, run, unfinished, stamp, pause, list string
}

func (s batchSystem) shell(script string) (printed string, took time.Duration) {
	cmd := &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-ec", script}, Dir: s.room.Path("work"), Env: append(os.Environ(), s.env...)}
	started := time.Now()
	return output(s.room, cmd), time.Since(started)
}

func (s batchSystem) drain() {
	s.shell(`while [ -n "$(` + s.unfinished + `)" ]; do sleep 0.05; done`)
}

func repeat(count int, line string) string {
	return fmt.Sprintf("for n in $(seq %d); do %s > /dev/null; done", count, line)
}

// rates gives how fast a line's jobs are accepted, and how fast they are done.
func (s batchSystem) rates(jobs int, line string) (accepted, done float64) {
	started := time.Now()
	_, took := s.shell(line)
	s.drain()
	return float64(jobs) / took.Seconds(), float64(jobs) / time.Since(started).Seconds()
}

func (s batchSystem) arrayRate(tasks int) float64 {
	_, done := s.rates(tasks, fmt.Sprintf(s.array, tasks))
	return done
}

func milliseconds(span time.Duration) float64 { return span.Seconds() * 1000 }

// latency is for an idle node, and a directory in which a job has run before or not.
func (s batchSystem) latency(dir string) float64 {
	time.Sleep(time.Second)
	before, _ := s.shell("cd " + dir + "; date +%s%N; " + s.stamp + " > /dev/null; pwd > ../last; sleep 0.1")
	s.drain()
	after, _ := s.shell(`cd "$(cat last)"; cat stamp; rm stamp`)
	return milliseconds(time.Duration(get(strconv.Atoi(after)) - get(strconv.Atoi(before))))
}

type jobFigures struct{ array, submits, unrelated, latency, firstLatency, roundTrip float64 }

func (s batchSystem) measure() (f jobFigures) {
	const runs, separate = 30, 500
	s.shell(s.run)
	f.firstLatency = medianOf(9, func() float64 { return s.latency("$(mktemp -dp .)") })
	f.latency = medianOf(9, func() float64 { return s.latency("$(cat last)") })
	_, took := s.shell(repeat(runs, s.run))
	f.roundTrip = milliseconds(took) / runs
	f.array = medianOf(3, func() float64 { return s.arrayRate(1000) })
	f.submits, f.unrelated = s.rates(separate, repeat(separate, s.submit))
	return f
}

func (b bench) oneNode() (batchSystem, func()) {
	room, done := b.room()
	must(room.StartHead(b.ctx, ""), os.Mkdir(room.Path("work"), 0o755))
	get(room.Join(b.ctx, "node", "--cpus", strconv.Itoa(slots)))
	return b.ours(room), done
}

func (b bench) ours(room *lab.Classroom) batchSystem {
	return batchSystem{
		room: room, env: []string{"NIGHTGRID_STATE=" + room.State(), "NG=" + b.program},
		array: "$NG submit --array 1-%d /bin/true", submit: "$NG submit /bin/true", run: "$NG run /bin/true",
		unfinished: "$NG jobs | tail -n +2", stamp: "$NG submit --output stamp date +%s%N", pause: "$NG node drain node", list: "$NG jobs",
	}
}

const multiply = `OPENBLAS_NUM_THREADS=1 /usr/bin/python3 -c '
import numpy, timeit
a = numpy.random.rand(600, 600)
print(2 * 600**3 / 1e9 / min(timeit.repeat(lambda: a @ a, number=1, repeat=10)))'`

func (s batchSystem) number(script string) float64 {
	printed, _ := s.shell(script)
	return get(strconv.ParseFloat(printed, 64))
}

func (b bench) jobs() {
	slurm, done := b.slurm()
	theirs := slurm.measure()
	done()
	system, done := b.oneNode()
	defer done()
	ours := system.measure()
	heading("Jobs", "Slurm")
	ratio("Array of 1,000", "/s", ours.array, theirs.array, "15 x")
	ratio("Array of 100,000, beside Slurm's 1,000", "/s", system.arrayRate(100_000), theirs.array, "15 x")
	ratio("500 unrelated jobs from a shell's loop", "/s", ours.unrelated, theirs.unrelated, "5 x")
	started := time.Now()
	b.submitByAPI(system, 5000, fromAShell())
	system.drain()
	ratio("5,000 unrelated jobs by our API, beside those 500", "/s", 5000/time.Since(started).Seconds(), theirs.unrelated, "5 x")
	ratio("Submit commands in a row", "/s", ours.submits, theirs.submits, "1 x")
	ratio("Submit to first instruction", "ms", ours.latency, theirs.latency, "0.02 x")
	ratio("That, in a new directory", "ms", ours.firstLatency, theirs.firstLatency, "0.02 x")
	ratio("Round trip of `run true`", "ms", ours.roundTrip, theirs.roundTrip, "0.5 x")
	var inside, outside float64
	for range 3 {
		inside, outside = max(inside, system.number("$NG run env "+multiply)), max(outside, system.number(multiply))
	}
	heading("In a job", "Outside")
	ratio("Multiplying matrices", "Gflop/s", inside, outside, "0.98 x")
}
