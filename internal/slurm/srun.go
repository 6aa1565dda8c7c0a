package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/step"
)

// launch is what srun asks for besides a request.
type launch struct {
	request
	*call
	command                     []string
	job, relative               string
	label, unbuffered, terminal bool
	noPMI, killOnFailure        bool
	overlap, overcommit         bool
}

func (l *launch) options() []option {
	const noHooks = "run it as a part of the command, with sh -c"
	return slices.Concat([]option{
		{"jobid=ID", "start the step in a job that runs", text(&l.job)},
		{"l,label", "put the task's number before each line", on(&l.label)},
		{"u,unbuffered", "pass output on at once, and not in whole lines", on(&l.unbuffered)},
		{"pty", "give the first task a terminal", on(&l.terminal)},
		{"mpi=KIND", "none, or pmi2 for MPICH, which is the default", l.setMPI},
		{"K,kill-on-bad-exit[=0]", "end the step when one task fails", parsed(&l.killOnFailure, func(value string) (bool, error) { return value != "0", nil })},
		{"overlap", "share CPUs with the job's other steps", on(&l.overlap)},
		{"O,overcommit", "allow more tasks than the job has CPUs", on(&l.overcommit)},
		{"r,relative=N", "pass over the job's first nodes", text(&l.relative)},
		{"i,input=FILE", "what reads standard input: all, none or a task's number; or a file to read", text(&l.input)},
	},
		silent("exact", "whole", "cpu-bind=HOW", "cpu_bind=HOW", "E,preserve-env", "X,disable-status", "quit-on-interrupt", "slurmd-debug=LEVEL", "msg-timeout=SECONDS",
			"T,threads=N", "resv-ports[=N]", "external-launcher"),
		l.harmless("W,wait=SECONDS", "accel-bind=HOW", "bcast[=PATH]", "compress[=KIND]", "mail-type=EVENTS", "mail-user=ADDRESS"),
		refused("use the task's number, $SLURM_PROCID, in a script", "multi-prog"),
		refused(noHooks, "prolog=PROGRAM", "epilog=PROGRAM", "task-prolog=PROGRAM", "task-epilog=PROGRAM"),
		refused("a job has one shape; give its steps fewer tasks", "het-group=LIST"),
		refused("a job waits for its turn; see `nightgrid why`", "I,immediate[=SECONDS]", "test-only"),
		l.request.options(),
	)
}

func (l *launch) setMPI(kind string) error {
	switch kind = strings.ToLower(kind); {
	case kind == "list":
		fmt.Fprintln(l.stdout, "MPI plugin types are...\n\tnone\n\tpmi2")
		l.command = []string{}
	case strings.HasPrefix(kind, "pmix"):
		return &refusal{errors.New("there is no PMIx; start an Open MPI program with mpirun, which finds the job's nodes by itself")}
	case kind != "none" && kind != "pmi2":
		return fmt.Errorf("%.20q is neither none nor pmi2", kind)
	}
	l.noPMI = kind == "none"
	return nil
}

func srun(c *call) error {
	l := &launch{call: c, label: os.Getenv("SLURM_LABELIO") != "", overlap: os.Getenv("SLURM_OVERLAP") != ""}
	command, err := c.parse(l.options(), "COMMAND [ARGUMENT...]", stopAtOperand, exitUsage)
	switch {
	case err != nil || l.command != nil:
		return err
	case len(command) == 0:
		c.say("fatal: No command given to execute.")
		return cli.Exit(1)
	}
	l.command = command
	if ref, inside := enclosingJob(); l.job == "" && ref == "" {
		return l.inNewJob()
	} else if l.job == "" || l.job == ref || l.job == os.Getenv("SLURM_JOB_ID") {
		return l.inOwnJob(ref, inside)
	}
	allocation, err := l.allocation(l.job)
	if err != nil {
		return err
	}
	status, err := l.runIn(allocation, "", cli.Signals(), nil)
	return cmp.Or[error](err, cli.Exit(status))
}

// enclosingJob is the one that this process runs in, or else the one that salloc holds for it.
func enclosingJob() (ref string, inside bool) {
	if id := os.Getenv("NIGHTGRID_JOB_ID"); id != "" {
		return strings.TrimSuffix(id+"_"+os.Getenv("NIGHTGRID_TASK_ID"), "_"), true
	}
	return os.Getenv("SLURM_JOB_ID"), false
}

func (l *launch) allocation(id string) (api.Allocation, error) {
	ref, err := job.ParseRef(id)
	if err != nil {
		return api.Allocation{}, err
	}
	defer l.client.Close() // CRIU could not save the connection
	allocation, err := l.client.Allocation(l.context(), ref, false)
	if err != nil {
		err = fmt.Errorf("Unable to confirm allocation for job %v: %w", ref, err) //nolint:staticcheck // Slurm's words
	}
	return allocation, err
}

func numberIn(variable string) int {
	number, _ := strconv.Atoi(os.Getenv(variable))
	return max(0, number)
}

// inOwnJob asks the head nothing in a job on one node, which therefore can sleep at any moment.
func (l *launch) inOwnJob(id string, inside bool) (err error) {
	var allocation api.Allocation
	here, seats := job.NodeName(os.Getenv("NIGHTGRID_NODE")), os.Getenv(seatsVariable)
	if !inside {
		here = ""
	} else {
		seats = seatsInJob
	}
	if l.cpusPerTask = cmp.Or(l.cpusPerTask, numberIn("SRUN_CPUS_PER_TASK")); inside && numberIn("SLURM_JOB_NUM_NODES") <= 1 {
		ref, _ := job.ParseRef(id)
		part := job.Part{Node: here, CPUs: max(1, numberIn("NIGHTGRID_CPUS")), Tasks: max(1, numberIn("SLURM_NTASKS"))}
		allocation = api.Allocation{ID: ref.Job, Task: ref.Task, Parts: []job.Part{part}}
	} else if allocation, err = l.allocation(id); err != nil {
		return err
	}
	// A task that starts a step holds the CPUs that it would wait for.
	l.overlap = l.overlap || os.Getenv("SLURM_STEP_ID") != ""
	status, err := l.runIn(allocation, here, cli.Signals(), &sharing{seats, numberIn("SLURM_NTASKS") > 0, numberIn("SLURM_CPUS_PER_TASK")})
	return cmp.Or[error](err, cli.Exit(status))
}

func (l *launch) inNewJob() error {
	submission, err := l.submission(l.call)
	if err != nil {
		return err
	}
	l.note(l.call)
	submission.Command, l.ignored = api.Convert[api.Text](l.command), nil
	if max(submission.Tasks, submission.Nodes, submission.TasksPerNode) <= 1 && !l.label && !l.terminal && l.input+l.output+l.errorOutput == "" {
		return l.runAlone(submission)
	}
	if submission.Through = job.Salloc; l.overcommit {
		submission.CPUs, submission.Shape = 0, job.Shape{Nodes: l.nodes, CPUsPerTask: l.cpusPerTask, MemoryPerNode: submission.MemoryPerNode}
	}
	signals := cli.Signals()
	held, err := cli.Hold(l.cmd, l.client, submission, signals)
	if err != nil {
		return err
	}
	// The job has these by now.
	l.export, l.nodeList, l.exclude, l.limit = asTheJob, "", "", 0
	return held.Release(l.runIn(held.Allocation, "", signals, &sharing{usual: submission.Tasks+submission.TasksPerNode > 0}))
}

// runAlone makes one task the job's own command, which spares it a step's processes and lets it sleep.
func (l *launch) runAlone(submission api.Submission) error {
	submission.Through = job.Srun
	return cli.Attend(l.cmd, submission, l.judgeAlone)
}

func (l *launch) judgeAlone(end api.Detail) error {
	if end.State != job.Failed || *end.ExitCode == job.ExitCannotStart {
		return cli.Report(l.cmd, end)
	}
	ending := step.Ending{Code: *end.ExitCode}
	switch cause := map[int]unix.Errno{job.ExitNotFound: unix.ENOENT, job.ExitNotExecutable: unix.EACCES}[ending.Code]; {
	case cause != 0 && strings.Contains(end.Reason, l.command[0]):
		ending = step.Ending{Code: int(cause), Failure: step.ExecError(string(end.Dir), l.command[0], cause).Error()}
		if _, err := os.Stat(l.command[0]); err == nil {
			defer l.say("%s", end.Reason) // it is there, so Slurm's words would puzzle
		}
	case strings.HasPrefix(end.Reason, "it was killed by"):
		ending = step.Ending{Signal: unix.Signal(ending.Code - job.ExitSignalBase)}
	}
	l.tellEndings(end.Node, []step.Ending{ending})
	return cli.Exit(ending.Status())
}
