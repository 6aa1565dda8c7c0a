package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// prologue turns what a job has in Slurm's terms into Torque's variables and node file, and then runs the user's script.
const prologue = `#!/bin/sh
export PBS_JOBID="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+[$SLURM_ARRAY_TASK_ID]}.` + clusterName + `" PBS_JOBNAME="$SLURM_JOB_NAME"
export PBS_QUEUE="$SLURM_JOB_PARTITION" PBS_NUM_NODES="$SLURM_NNODES" PBS_NUM_PPN="$SLURM_CPUS_ON_NODE" NCPUS="$SLURM_CPUS_ON_NODE" PBS_NP="$NIGHTGRID_CPUS"
export PBS_ENVIRONMENT=PBS_BATCH PBS_NODEFILE=/dev/shm/.pbs-nodes
[ -z "$SLURM_ARRAY_TASK_ID" ] || export PBS_ARRAYID="$SLURM_ARRAY_TASK_ID" PBS_ARRAY_INDEX="$SLURM_ARRAY_TASK_ID"
(
	IFS=,
	set -- $SLURM_JOB_NODELIST
	for run in $SLURM_TASKS_PER_NODE; do
		case $run in *x*) nodes=${run#*x} nodes=${nodes%%?} ;; *) nodes=1 ;; esac
		while [ $((nodes -= 1)) -ge 0 ]; do
			slots=${run%%%%[!0-9]*}
			while [ $((slots -= 1)) -ge 0 ]; do echo "$1"; done
			shift
		done
	done
) > "$PBS_NODEFILE"
printf %%s %s > /dev/shm/.pbs-script && chmod u+x /dev/shm/.pbs-script && exec %s /dev/shm/.pbs-script "$@"
`

func quoted(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func qsub(c *call) error {
	t := &torque{batch: new(batch)}
	table := t.options()
	operands, err := c.parse(table, "[SCRIPT]", anyOrder, 2)
	if err != nil {
		return err
	} else if len(operands) > 1 {
		return errors.New(`a script takes its arguments from -F, as in -F "one two"`)
	}
	name := strings.TrimPrefix(strings.Join(operands, ""), "-")
	script, err := c.readScript(name)
	if err != nil {
		return err
	}
	*t.batch, *t = batch{}, torque{batch: t.batch}
	err = obey(table, script, "#PBS")
	if _, failure := getopt(table, c.args, anyOrder); cmp.Or(err, failure) != nil {
		return c.misused(cmp.Or(err, failure), 2)
	}
	arguments, closed := split(t.arguments)
	if !closed {
		return errors.New("-F has a quote that is not closed")
	}
	t.settle()
	t.export = strings.Join(append([]string{map[bool]string{true: "ALL", false: "NONE"}[t.allVariables]}, t.variables...), ",")
	id, err := t.submit(c, fmt.Sprintf(prologue, quoted(script), t.interpreter(script)), append([]string{cmp.Or(name, "STDIN")}, arguments...), t.locate(c))
	if err != nil {
		return err
	} else if !t.mute {
		fmt.Fprintln(c.stdout, torqueID(id, t.array != "", ""))
	}
	t.tell(c)
	return nil
}

// interpreter is empty for a script that names its own.
func (t *torque) interpreter(script string) string {
	if shell, _, _ := strings.Cut(t.shell, "@"); shell != "" {
		return quoted(shell)
	} else if strings.HasPrefix(script, "#!") {
		return ""
	}
	return `"${SHELL:-/bin/bash}"`
}

// locate starts the job at home, with its output where it was submitted.
func (t *torque) locate(c *call) (finish func(*api.Submission)) {
	var here api.Submission
	known := cli.Locate(c.cmd, &here, ".") == nil && !here.AtHome
	workDir, home := string(here.Dir), os.Getenv("HOME")
	if resolved, err := filepath.EvalSymlinks(home); known && t.dir == "" && err == nil && os.Getuid() != 0 {
		t.dir, home = home, resolved
	}
	output, errorOutput := t.fileFor(t.output, workDir, "o"), t.fileFor(t.errorOutput, workDir, "e")
	switch t.output, t.errorOutput = output, errorOutput; t.join {
	case "oe":
		t.errorOutput = ""
	case "eo":
		t.output, t.errorOutput = errorOutput, ""
	}
	return func(s *api.Submission) {
		var v job.Variables
		for _, name := range []string{"HOME", "LOGNAME", "PATH", "SHELL", "LANG"} {
			job.Set(&v, os.Getenv(name), "PBS_O_"+name)
		}
		host, _ := os.Hostname()
		job.Set(&v, host, "PBS_O_HOST")
		job.Set(&v, workDir, "PBS_O_WORKDIR")
		if s.Env = append(s.Env, api.Convert[api.Text](v)...); known && s.Dir != here.Dir && !files.Within(workDir, home) {
			s.Mounts = append(s.Mounts, here.Dir)
		}
		s.Links = append(s.Links, slices.DeleteFunc(here.Links, func(l api.Link) bool { return slices.Contains(s.Links, l) })...)
	}
}

// fileFor gives the pattern for what -o or -e names.
func (t *torque) fileFor(name, workDir, letter string) string {
	if host, path, found := strings.Cut(name, ":"); found && !strings.Contains(host, "/") {
		name = path
	}
	if name == os.DevNull {
		return name
	}
	name = strings.NewReplacer("$HOME", os.Getenv("HOME"), "${HOME}", os.Getenv("HOME"), "$PBS_O_WORKDIR", workDir, "${PBS_O_WORKDIR}", workDir).Replace(name)
	info, err := os.Stat(name)
	isDir := name == "" || strings.HasSuffix(name, "/") || err == nil && info.IsDir()
	if !filepath.IsAbs(name) {
		name = filepath.Join(workDir, name)
	}
	name = strings.NewReplacer("%", "%%", "$PBS_JOBID", "%A."+clusterName, "${PBS_JOBID}", "%A."+clusterName, "$PBS_JOBNAME", "%x", "${PBS_JOBNAME}", "%x").Replace(name)
	if isDir {
		name = filepath.Join(name, "%x."+letter+"%A")
	}
	if t.array != "" {
		name += "-%a"
	}
	return name
}

func torqueID(id job.ID, array bool, task string) string {
	if array {
		return fmt.Sprintf("%d[%s].%s", id, task, clusterName)
	}
	return fmt.Sprintf("%d.%s", id, clusterName)
}
