
shepherd=condor_starter
export CONDOR_CONFIG=/tmp/pilot/condor_config

join() {
	mkdir log spool execute lock
	mkdir -m 700 tokens
	chown condor log spool execute lock
	for token in ./*.token; do [ ! -e "$token" ] || mv "$token" tokens; done
	{
		printf '%s\n' 'RELEASE_DIR = /usr' 'LIBEXEC = /usr/libexec/condor' 'START = True' 'PILOT = /tmp/pilot'
		tr -d '\r' < condor_config
		cat <<- END

			DAEMON_LIST = MASTER, STARTD
			LOCAL_DIR = /tmp/pilot
			LOG = /tmp/pilot/log
			SPOOL = /tmp/pilot/spool
			EXECUTE = /tmp/pilot/execute
			LOCK = /tmp/pilot/lock
			RUN = /tmp/pilot/lock
			LOCAL_DISK_LOCK_DIR = /tmp/pilot/lock
			LOCAL_CONFIG_FILE =
			LOCAL_CONFIG_DIR =
			SEC_TOKEN_SYSTEM_DIRECTORY = /tmp/pilot/tokens
			STARTD_NAME = nightgrid
			NUM_CPUS = $NIGHTGRID_CPUS
			MEMORY = $megabytes
			BASE_CGROUP =
			RunBenchmarks = False
			BENCHMARKS_JOBLIST =
			STARTD_DETECT_GPUS = False
			MOUNT_UNDER_SCRATCH =
			MOUNT_PRIVATE_DEV_SHM = False
			NightgridRoom = "$room"
			STARTD_ATTRS = \$(STARTD_ATTRS) NightgridRoom
		END
	} > changed
	mv changed condor_config
	tail -qF log/MasterLog log/StartLog 2> /dev/null &
	condor_master -f &
	daemon=$!
}

drain() {
	echo 'START = False' >> condor_config
	kill -HUP "$daemon"
}

# Its jobs go back to their queue.
leave() {
	kill -QUIT "$daemon"
	wait "$daemon"
}
