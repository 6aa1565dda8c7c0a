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
