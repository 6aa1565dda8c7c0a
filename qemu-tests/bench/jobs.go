package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/lab"
)

const slots = 64

// batchSystem is a head and one node, as seen from a shell.
type batchSystem struct {
	room *lab.Classroom
	env  []string
	// Each is a shell's line.
	array, submit, run, unfinished, stamp string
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

func (s batchSystem) latency() float64 {
	before, _ := s.shell("date +%s%N; " + s.stamp + " > /dev/null")
	s.drain()
	after, _ := s.shell("cat stamp; rm stamp")
	return milliseconds(time.Duration(get(strconv.Atoi(after)) - get(strconv.Atoi(before))))
}

type jobFigures struct{ array, submits, unrelated, latency, roundTrip float64 }

func (s batchSystem) measure() (f jobFigures) {
	const runs, separate = 30, 500
	must(os.Mkdir(s.room.Path("work"), 0o755))
	s.shell(s.run)
	f.latency = medianOf(9, s.latency)
	_, took := s.shell(repeat(runs, s.run))
	f.roundTrip = milliseconds(took) / runs
	f.array = medianOf(3, func() float64 { return s.arrayRate(1000) })
	f.submits, f.unrelated = s.rates(separate, repeat(separate, s.submit))
	return f
}

func (b bench) jobs() {
	theirs := b.slurmJobs()
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, ""))
	get(room.Join(b.ctx, "node", "--cpus", strconv.Itoa(slots)))
	system := batchSystem{
		room: room, env: []string{"NIGHTGRID_STATE=" + room.State(), "NG=" + b.program},
		array: "$NG submit --array 1-%d /bin/true", submit: "$NG submit /bin/true", run: "$NG run /bin/true",
		unfinished: "$NG jobs | tail -n +2", stamp: "$NG submit --output stamp date +%s%N",
	}
	ours := system.measure()
	heading("Jobs", "Slurm")
	ratio("Array of 1,000", "/s", ours.array, theirs.array, "15 x")
	ratio("Array of 20,000, beside Slurm's 1,000", "/s", system.arrayRate(20_000), theirs.array, "15 x")
	ratio("500 unrelated jobs", "/s", ours.unrelated, theirs.unrelated, "5 x")
	ratio("Submit commands in a row", "/s", ours.submits, theirs.submits, "1 x")
	ratio("Submit to first instruction", "ms", ours.latency, theirs.latency, "0.02 x")
	ratio("Round trip of `run true`", "ms", ours.roundTrip, theirs.roundTrip, "0.5 x")
}

// slurmConfig is tuned for throughput, and has no cgroups to pay for.
const slurmConfig = `ClusterName=bench
SlurmctldHost=localhost
SlurmctldPort=6817-6820
SlurmdPort=6830
SlurmUser=root
AuthInfo=socket=DIR/munge.sock
StateSaveLocation=DIR/slurm-state
SlurmdSpoolDir=DIR/slurm-spool
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MinJobAge=5
MessageTimeout=30
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=SLOTS
PartitionName=all Nodes=node Default=YES State=UP
`

func (b bench) slurmJobs() jobFigures {
	room, done := b.room()
	defer done()
	env := []string{"SLURM_CONF=" + room.Path("slurm.conf")}
	fill := strings.NewReplacer("DIR", room.Dir, "SLOTS", strconv.Itoa(slots)).Replace
	command := func(line string) *exec.Cmd {
		args := strings.Fields(fill(line))
		cmd := exec.CommandContext(b.ctx, args[0], args[1:]...)
		cmd.Env = append(os.Environ(), env...)
		return cmd
	}
	must(os.WriteFile(room.Path("slurm.conf"), []byte(fill(slurmConfig)), 0o644), os.Mkdir(room.Path("slurm-spool"), 0o755))
	output(room, command("/usr/sbin/mungekey -c -k DIR/munge.key"))
	get(room.Start(command("/usr/sbin/munged -F --num-threads 10 -S DIR/munge.sock --key-file DIR/munge.key --pid-file DIR/munged.pid --seed-file DIR/munged.seed")))
	must(room.Await(b.ctx, "munged", func() bool { _, err := os.Stat(room.Path("munge.sock")); return err == nil }))
	get(room.Start(command("/usr/sbin/slurmctld -D -c")))
	get(room.Start(command("/usr/sbin/slurmd -D -N node")))
	must(room.Await(b.ctx, "Slurm's node", func() bool { return output(room, command("sinfo -h -o %t")) == "idle" }))
	return batchSystem{
		room: room, env: env,
		array: "sbatch -o /dev/null --array 1-%d --wrap /bin/true", submit: "sbatch -o /dev/null --wrap /bin/true", run: "srun /bin/true",
		unfinished: "squeue -h", stamp: "sbatch -o stamp --wrap 'date +%s%N'",
	}.measure()
}
