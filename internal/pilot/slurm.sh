
shepherd=slurmstepd node=nightgrid-$NIGHTGRID_NODE
export SLURM_CONF=/tmp/pilot/slurm.conf

join() {
	mkdir spool
	# The sandbox has no cgroups to hand out, and nothing but /tmp to write to.
	own='AuthInfo=socket=/tmp/pilot/munge.socket
SlurmdSpoolDir=/tmp/pilot/spool
SlurmdPidFile=/tmp/pilot/slurmd.pid
SlurmdLogFile=/dev/null
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
PrologFlags=
PropagateResourceLimits=NONE
PropagateResourceLimitsExcept='
	keys=$(echo "$own" | cut -d= -f1 | paste -sd '|')
	{ tr -d '\r' < slurm.conf | grep -Eiv "^[[:space:]]*($keys)[[:space:]]*="; echo "$own" | grep -v '=$'; } > changed
	mv changed slurm.conf
	echo CgroupPlugin=cgroup/v1 > cgroup.conf
	chmod 644 ./*.conf
	munged --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munged.pid" --seed-file="$PWD/munged.seed" --log-file="$PWD/munged.log"
	# A pilot that was killed has left its record.
	if scontrol show node "$node" > /dev/null 2>&1; then leave || :; fi
	slurmd -D -Z -N "$node" --conf "CPUs=$NIGHTGRID_CPUS Boards=1 SocketsPerBoard=1 CoresPerSocket=$NIGHTGRID_CPUS ThreadsPerCore=1 RealMemory=$megabytes Feature=nightgrid,$room" &
	daemon=$!
}

drain() { scontrol update NodeName="$node" State=DRAIN Reason='its room is needed'; }

# Slurm requeues the jobs of a node that is down.
leave() {
	scontrol update NodeName="$node" State=DOWN Reason='its room is needed'
	for _ in 1 2 3 4 5 6 7 8; do
		scontrol delete NodeName="$node" && break
		sleep 0.5
	done
}
