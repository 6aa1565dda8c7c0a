package main

import (
	"fmt"
	"os"
	"path/filepath"

	"nightgrid/qemu-tests/peers"
)

// slurmConfig is tuned for throughput, and has no cgroups to pay for.
const slurmConfig = `SlurmctldDebug=error
SlurmdDebug=error
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MinJobAge=5
MaxJobCount=100000
MessageTimeout=30
NodeName=node NodeAddr=127.0.0.1 CPUs=%d
PartitionName=all Nodes=node Default=YES State=UP
`

// inSlurmsWords is the same lines for both systems. The environment says whose programs they run.
func inSlurmsWords(s batchSystem, env ...string) batchSystem {
	return batchSystem{
		room: s.room, env: append(env, s.env...),
		array: "sbatch -o /dev/null --array 1-%d --wrap /bin/true", submit: "sbatch -o /dev/null --wrap /bin/true", run: "srun /bin/true",
		unfinished: "squeue -h", stamp: "sbatch -o stamp --wrap 'date +%s%N'",
		pause: "scontrol update nodename=node state=drain reason=bench", list: "squeue",
	}
}

func (b bench) asSlurm(ours batchSystem) batchSystem {
	return inSlurmsWords(ours, "PATH="+filepath.Dir(b.program)+"/slurm:"+os.Getenv("PATH"))
}

func (b bench) slurm() (batchSystem, func()) {
	room, done := b.room()
	slurm := get(peers.StartSlurm(b.ctx, room, fmt.Sprintf(slurmConfig, slots)))
	room.Head = slurm.Controller
	must(slurm.StartNode(b.ctx, "node"), os.Mkdir(room.Path("work"), 0o755))
	return inSlurmsWords(batchSystem{room: room}, slurm.Env...), done
}

func (b bench) sbatch() {
	slurm, done := b.slurm()
	const withFiles = "sbatch --array 1-1000 --wrap /bin/true"
	theirs := slurm.measure()
	_, theirFiles := slurm.rates(1000, withFiles)
	done()
	system, done := b.oneNode()
	defer done()
	ours := b.asSlurm(system).measure()
	_, ourFiles := b.asSlurm(system).rates(1000, withFiles)
	heading("Through Slurm's names", "Slurm")
	ratio("`sbatch` of an array of 1,000", "/s", ours.array, theirs.array, "15 x")
	ratio("That, with a file of output for each", "/s", ourFiles, theirFiles, "")
	ratio("500 unrelated jobs from a loop of `sbatch`", "/s", ours.unrelated, theirs.unrelated, "5 x")
	ratio("`sbatch` in a row", "/s", ours.submits, theirs.submits, "1 x")
	ratio("`sbatch` to first instruction", "ms", ours.latency, theirs.latency, "0.02 x")
	ratio("Round trip of `srun true`", "ms", ours.roundTrip, theirs.roundTrip, "0.5 x")
	ratio("An array of 100,000, beside Slurm's 1,000", "/s", b.asSlurm(system).arrayRate(100_000), theirs.array, "15 x")
}
