package slurm

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/slurm/hostlist"
	"nightgrid/internal/step"
)

const (
	// The file by which steps share a job's CPUs: in the job, and where salloc has put it.
	seatsInJob    = "/dev/shm/.steps"
	seatsVariable = "NIGHTGRID_STEPS"
	// asTheJob, for --export, leaves the tasks with the job's environment and directory.
	asTheJob = "\x00"
)

// sharing is what a step has from its job.
type sharing struct {
	seats       string
	usual       bool
	cpusPerTask int
}

// runIn runs the step. Its tasks on the node here, if there is one, are this process's children.
func (l *launch) runIn(a api.Allocation, here job.NodeName, signals <-chan os.Signal, shared *sharing) (status int, err error) {
	s := cli.NewStep(l.cmd, l.client, a, l.command, signals)
	s.Label, s.Unbuffered, s.PMI, s.KillOnFailure, s.Ended = l.label, l.unbuffered, !l.noPMI && !l.terminal, l.killOnFailure, l.tellEndings
	afar := s.Connect
	s.Connect = func(ctx context.Context, node job.NodeName) io.ReadWriter {
		if node == here {
			return step.Here(ctx)
		}
		return afar(ctx, node)
	}
	release, err := l.place(s, a, cmp.Or(shared, &sharing{}))
	if err != nil {
		return 1, err
	}
	defer release()
	if err := l.inherit(s, a, here); err != nil {
		return 1, err
	}
	files := &stepFiles{launch: l, step: s, job: a}
	defer files.close() //nolint:errcheck // only after another error
	if err := files.redirect(); err != nil {
		return 1, err
	}
	if l.limit > 0 {
		s.Signals = l.limited(signals)
	}
	l.note(l.call)
	if status, err = cli.RunStep(l.cmd, s, l.terminal); err != nil {
		l.say("error: %v", err)
		status = max(1, status)
	}
	if err := files.close(); err != nil {
		return max(1, status), err
	}
	return status, nil
}

// limited adds the signals that end a step at its own time limit.
func (l *launch) limited(signals <-chan os.Signal) <-chan os.Signal {
	const grace = 10 * time.Second
	all := make(chan os.Signal, 2)
	go func() {
		for received := range signals {
			all <- received
		}
	}()
	time.AfterFunc(l.limit, func() {
		l.say("error: *** STEP CANCELLED DUE TO TIME LIMIT ***")
		all <- syscall.SIGTERM
		time.AfterFunc(grace, func() { all <- syscall.SIGTERM })
	})
	return all
}

// place waits until the job's other steps have left enough CPUs.
func (l *launch) place(s *step.Step, a api.Allocation, shared *sharing) (release func(), err error) {
	request := step.Request{
		Shape: job.Shape{Nodes: l.nodes, Tasks: l.tasks, TasksPerNode: l.tasksPerNode, CPUsPerTask: cmp.Or(l.cpusPerTask, shared.cpusPerTask)},
		Usual: shared.usual, Overcommit: l.overcommit,
	}
	if l.maxNodes > l.nodes {
		request.Nodes = max(l.nodes, min(l.maxNodes, len(a.Parts)))
	}
	if request.Only, err = hostlist.Expand(l.nodeList); err != nil {
		return nil, err
	} else if request.Avoid, err = hostlist.Expand(l.exclude); err != nil {
		return nil, err
	}
	if l.relative != "" {
		first, err := strconv.ParseUint(l.relative, 10, 31)
		if err != nil || int(first) >= len(a.Parts) {
			return nil, fmt.Errorf("--relative: the job's nodes have the numbers from 0 to %d", len(a.Parts)-1)
		}
		for i, part := range a.Parts {
			if i < int(first) || request.Nodes > 0 && i >= int(first)+request.Nodes {
				request.Avoid = append(request.Avoid, part.Node)
			}
		}
	}
	if s.Places, err = request.Plan(a.Parts, step.AllOf(a.Parts)); err != nil {
		return nil, fmt.Errorf("Unable to create step for job %v: %w", a.Ref(), err) //nolint:staticcheck // Slurm's words
	} else if shared.seats == "" {
		return func() {}, nil
	}
	seats, err := step.OpenSeats(shared.seats)
	if err != nil {
		return nil, err
	}
	for pause := 5 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		if s.ID, s.Places, err = seats.Take(request, a.Parts, l.overlap); s.Places != nil || err != nil {
			return seats.Close, err
		}
		select {
		case received := <-s.Signals:
			if number, _ := received.(syscall.Signal); step.IsFatal(number) {
				return nil, cli.Exit(step.Ending{Signal: number}.Status())
			}
		case <-time.After(pause):
		}
	}
}

// inherit gives the tasks this process's environment and directory, unless it is on a machine with other files.
func (l *launch) inherit(s *step.Step, a api.Allocation, here job.NodeName) error {
	if l.cpusPerTask > 0 {
		s.More = append(s.More, fmt.Sprint("SLURM_CPUS_PER_TASK=", l.cpusPerTask))
	}
	if l.export == asTheJob {
		return nil
	}
	var own api.Submission
	if err := cli.Locate(l.cmd, &own, cmp.Or(l.dir, ".")); err != nil || own.AtHome {
		return err
	}
	export := cmp.Or(l.export, os.Getenv("SLURM_EXPORT_ENV"))
	kept := slices.DeleteFunc(slices.Clone(own.Env), func(pair api.Text) bool { return !strings.HasPrefix(string(pair), "SLURM") })
	s.Dir, s.Env = string(own.Dir), api.Convert[string](slices.Concat(kept, exported(export, own.Env)))
	if s.Env = slices.DeleteFunc(s.Env, func(pair string) bool { return strings.HasPrefix(pair, "PMI_") }); here == "" {
		s.Env = slices.Concat(slices.DeleteFunc(s.Env, job.DescribesJob), a.Variables)
	}
	return nil
}

// tellEndings groups the tasks that have failed alike.
func (l *launch) tellEndings(node job.NodeName, endings []step.Ending) {
	for len(endings) > 0 {
		first, alike := endings[0], 1
		for ; alike < len(endings) && endings[alike].Rank == first.Rank+alike && endings[alike].Status() == first.Status(); alike++ {
			continue
		}
		tasks, how := fmt.Sprint("task ", first.Rank), fmt.Sprint("Exited with exit code ", first.Code)
		if alike > 1 {
			tasks = fmt.Sprintf("tasks %d-%d", first.Rank, first.Rank+alike-1)
		}
		if name := first.Signal.String(); first.Signal != 0 {
			how = strings.ToUpper(name[:1]) + name[1:]
		}
		end := map[bool]string{true: "\r"}[l.terminal] // which is still raw
		if endings = endings[alike:]; first.Status() != 0 {
			l.say("error: %s: %s: %s%s", node, tasks, how, end)
		}
		if first.Failure != "" {
			fmt.Fprintf(l.stderr, "slurmstepd-%s: error: %s%s\n", node, first.Failure, end)
		}
	}
}
