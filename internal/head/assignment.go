package head

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/step"
)

// assignments tell each node of an attempt its part. The first runs the command, and the others wait for steps.
func (h *Head) assignments(tx *journal.Tx, attempt job.Attempt) (all []link.Assignment) {
	j := tx.Queue.Job(attempt.Job)
	task, whole := j.Task(attempt.Task), j.SpecOf(attempt.Task)
	parts := partsOf(tx.State, j, task.Grant)
	hosts := h.hostsOf(parts)
	for i, part := range parts {
		spec := *whole
		if spec.CPUs = part.CPUs; i > 0 {
			spec.Args, spec.Batch, spec.Output, spec.Stdin = step.HoldCommand(), nil, "", false
		}
		a := link.Assignment{
			Attempt: attempt, Spec: &spec, InArray: j.Array.IsArray(), Memory: part.Memory, Hosts: hosts,
			Processes: spec.CPUs * h.settings().ProcessesPerCPU, Image: imageFor(j.Spec, tx.Machines[part.Node]), Edition: 1,
			Time: task.Grant.Limit, IO: task.Grant.IOLimit, Shares: h.sharesFor(j.Spec),
			Save: task.Slept().Save, Spent: task.Grant.Spent, Restarts: int(task.Restarts), Variables: slurmVariables(j, attempt.Task, parts, i),
			Rerun: i == 0 && attempt.Number > task.Retried+1 && task.Woken == 0 && !spec.Requeue,
		}
		if a.Image == job.HostImage {
			if a.Edition = h.files.Edition(); a.Variables != nil {
				a.Variables = append(a.Variables, pathWithSrun(&spec)...)
			}
		}
		if spec.Pilot {
			h.equip(&a)
		}
		all = append(all, a)
	}
	return all
}

func (h *Head) assignment(tx *journal.Tx, attempt job.Attempt, node job.NodeName) link.Assignment {
	return h.assignments(tx, attempt)[partIndex(tx.Queue.Job(attempt.Job).Task(attempt.Task), node)]
}

// hostsOf names the nodes of a job to one another, also where no name server knows them.
func (h *Head) hostsOf(parts []job.Part) string {
	if len(parts) == 1 {
		return ""
	}
	var hosts strings.Builder
	for _, part := range parts {
		if address := h.roster.presence(part.Node).address; address.IsValid() {
			fmt.Fprintln(&hosts, address, part.Node)
		}
	}
	return hosts.String()
}

// pathWithSrun lets a script and mpirun find srun, although its directory is not on the submitter's PATH.
func pathWithSrun(spec *job.Spec) (v job.Variables) {
	path := "/usr/local/bin:/usr/bin:/bin"
	for _, pair := range spec.Env.Pairs() {
		if value, found := strings.CutPrefix(pair, "PATH="); found {
			path = value
		}
	}
	if _, names := ownCommands(); names != "" && !slices.Contains(filepath.SplitList(path), names) {
		job.Set(&v, names+string(os.PathListSeparator)+path, "PATH")
	}
	return v
}
