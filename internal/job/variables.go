package job

import (
	"fmt"
	"slices"
	"strings"
)

// Variables is a list of NAME=value pairs in the making.
type Variables []string

// Set gives one value to several names, as Slurm keeps old names beside the new.
func Set[T ~string | ~int | ~int32 | ~int64 | ~uint32 | ~uint64](v *Variables, value T, names ...string) {
	for _, name := range names {
		*v = append(*v, fmt.Sprintf("%s=%v", name, value))
	}
}

// JobID is SLURM_JOB_ID, or zero.
func (v Variables) JobID() (id ID) {
	for _, pair := range v {
		if text, found := strings.CutPrefix(pair, "SLURM_JOB_ID="); found {
			ref, _ := ParseRef(text)
			id = ref.Job
		}
	}
	return id
}

// Join writes a list with commas.
func Join[T ~string | ~int](list []T) string {
	words := make([]string, len(list))
	for i, item := range list {
		words[i] = fmt.Sprint(item)
	}
	return strings.Join(words, ",")
}

// Counts writes a number for each node as Slurm does: 4,4,4,1 is 4(x3),1.
func Counts(counts []int) string {
	var runs []string
	for len(counts) > 0 {
		length := 1
		for length < len(counts) && counts[length] == counts[0] {
			length++
		}
		runs = append(runs, strings.TrimSuffix(fmt.Sprintf("%d(x%d)", counts[0], length), "(x1)"))
		counts = counts[length:]
	}
	return Join(runs)
}

// DescribesJob is true of a variable that tells of the job or the step in which it
// was set, and so would mislead a job that is submitted from there.
func DescribesJob(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	if rest, isSlurms := strings.CutPrefix(name, "SLURM_"); isSlurms {
		return strings.HasPrefix(rest, "ARRAY_") || strings.HasPrefix(rest, "STEP") || slices.Contains([]string{
			"JOB_ID", "JOBID", "JOB_NODELIST", "NODELIST", "JOB_NUM_NODES", "NNODES", "JOB_CPUS_PER_NODE", "TASKS_PER_NODE", "CPUS_ON_NODE", "NTASKS", "NPROCS",
			"NTASKS_PER_NODE", "CPUS_PER_TASK", "MEM_PER_NODE", "NODEID", "PROCID", "LOCALID", "GTIDS", "RESTART_COUNT",
		}, rest)
	}
	return slices.Contains([]string{"SLURMD_NODENAME", "PMI_FD", "PMI_RANK", "PMI_SIZE", "NIGHTGRID_TASK_ID", "NIGHTGRID_SCRATCH", "NIGHTGRID_STEPS"}, name)
}
