package nodeagent

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/nodeagent/sandbox"
)

// tempDirs are the job's private directories in RAM. One gives way if the
// job shares that very directory with the head.
func tempDirs(spec *job.Spec) []string {
	dirs := []string{"/tmp", "/var/tmp", "/dev/shm"}
	if home := spec.Owner.Home; spec.Owner.UID == 0 && strings.Count(home, "/") > 0 && home != "/" {
		dirs = append(dirs, home) // root's is not exported, and programs expect one
	}
	return slices.DeleteFunc(dirs, func(dir string) bool { return files.WithinAny(dir, spec.Exports) })
}

// scratchDir is where --scratch appears.
func scratchDir(spec *job.Spec) string {
	if files.AboveAny("/scratch", spec.Exports) {
		return "/run/scratch"
	}
	return "/scratch"
}

// environment is the submitter's, then the image's, then what describes this attempt.
func (a *attempt) environment(img *image) []string {
	own := []string{
		fmt.Sprintf("NIGHTGRID_JOB_ID=%d", a.Attempt.Job),
		fmt.Sprintf("NIGHTGRID_ATTEMPT=%d", a.Attempt.Number),
		fmt.Sprintf("NIGHTGRID_RESTART_COUNT=%d", a.Restarts),
		fmt.Sprintf("NIGHTGRID_CPUS=%d", a.Spec.CPUs),
		fmt.Sprintf("NIGHTGRID_NODE=%s", a.runner.identity.name),
		"NIGHTGRID_STATE=" + sandbox.StateDir,
		fmt.Sprintf("HOSTNAME=%s", a.runner.identity.name),
	}
	if a.InArray {
		own = append(own, fmt.Sprintf("NIGHTGRID_TASK_ID=%d", a.Attempt.Task))
	}
	tmpdir := "TMPDIR=" + tempDirs(a.Spec)[0]
	inherited := slices.DeleteFunc(a.Spec.Env.Pairs(), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		if name == "TMPDIR" && files.WithinAny(value, a.Spec.Exports) {
			tmpdir = pair
		}
		return job.DescribesJob(pair)
	})
	if a.Spec.Scratch > 0 {
		own, tmpdir = append(own, "NIGHTGRID_SCRATCH="+scratchDir(a.Spec)), "TMPDIR="+scratchDir(a.Spec)
	}
	// An image's home is its builder's.
	images := slices.DeleteFunc(slices.Clone(img.environment()), func(pair string) bool { return strings.HasPrefix(pair, "HOME=") })
	return (&exec.Cmd{Env: slices.Concat(inherited, images, a.Variables, own, []string{tmpdir})}).Environ() // keeps the last of each name
}
