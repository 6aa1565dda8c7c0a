package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
)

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
MaxJobCount=100000
MessageTimeout=30
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=SLOTS
PartitionName=all Nodes=node Default=YES State=UP
`

func (b bench) slurm() (batchSystem, func()) {
	room, done := b.room()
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
	room.Head = get(room.Start(command("/usr/sbin/slurmctld -D -c")))
	get(room.Start(command("/usr/sbin/slurmd -D -N node")))
	must(room.Await(b.ctx, "Slurm's node", func() bool { return output(room, command("sinfo -h -o %t")) == "idle" }))
	must(os.Mkdir(room.Path("work"), 0o755))
	return batchSystem{
		room: room, env: env,
		array: "sbatch -o /dev/null --array 1-%d --wrap /bin/true", submit: "sbatch -o /dev/null --wrap /bin/true", run: "srun /bin/true",
		unfinished: "squeue -h", stamp: "sbatch -o stamp --wrap 'date +%s%N'",
		pause: "scontrol update nodename=node state=drain reason=bench", list: "squeue",
	}, done
}
