package nodeagent

import (
	"fmt"
	"slices"
	"strings"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// scratchDirs are the job's private directories in RAM. One gives way if the
// job shares that very directory with the head.
func scratchDirs(spec *job.Spec) []string {
	dirs := []string{"/tmp", "/var/tmp", "/dev/shm"}
	if home := spec.Owner.Home; spec.Owner.UID == 0 && strings.Count(home, "/") > 0 && home != "/" {
		dirs = append(dirs, home) // root's is not exported, and programs expect one
	}
	return slices.DeleteFunc(dirs, func(dir string) bool { return files.WithinAny(dir, spec.Exports) })
}

// environment is the submitter's, with what describes this attempt on top.
func (a *attempt) environment() []string {
	scratch := scratchDirs(a.Spec)
	own := []string{
		fmt.Sprintf("NIGHTGRID_JOB_ID=%d", a.Attempt.Job),
		fmt.Sprintf("NIGHTGRID_ATTEMPT=%d", a.Attempt.Number),
		fmt.Sprintf("NIGHTGRID_CPUS=%d", a.Spec.CPUs),
		fmt.Sprintf("NIGHTGRID_NODE=%s", a.runner.identity.name),
		fmt.Sprintf("HOSTNAME=%s", a.runner.identity.name),
	}
	if a.InArray {
		own = append(own, fmt.Sprintf("NIGHTGRID_TASK_ID=%d", a.Attempt.Task))
	}
	tmpdir := "TMPDIR=" + scratch[0]
	inherited := slices.DeleteFunc(a.Spec.Env.Pairs(), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		if name == "TMPDIR" && files.WithinAny(value, a.Spec.Exports) {
			tmpdir = pair
		}
		return name == "TMPDIR" || name == "NIGHTGRID_TASK_ID" ||
			slices.ContainsFunc(own, func(ours string) bool { return strings.HasPrefix(ours, name+"=") })
	})
	return slices.Concat(inherited, own, []string{tmpdir})
}
