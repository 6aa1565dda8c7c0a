package step

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const processName = "nightgrid-step"

// IsLauncher is true of a process that only serves steps, and is no work of its job's own.
func IsLauncher(pid int) bool {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return string(name) == "srun\n" || string(name) == processName+"\n"
}

// Processes lists those that this one can see.
func Processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// killSession goes beyond the process group, as shells and MPI's daemons make others.
func killSession(leader int) {
	_ = unix.Kill(-leader, unix.SIGKILL)
	for _, pid := range Processes() {
		if session, _ := unix.Getsid(pid); session == leader {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
