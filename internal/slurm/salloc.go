package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/step"
)

func salloc(c *call) error {
	var r request
	command, err := c.parse(slices.Concat(
		silent("bell", "no-bell", "K,kill-command[=SIGNAL]"), r.harmless("mail-type=EVENTS", "mail-user=ADDRESS"),
		refused("a job that nobody attends is for sbatch; enter it with `srun --jobid`", "no-shell"),
		refused("a job waits for its turn; see `nightgrid why`", "I,immediate[=SECONDS]"), r.options(),
	), "[COMMAND [ARGUMENT...]]", stopAtOperand, exitUsage)
	if err != nil {
		return err
	}
	// An interactive shell ignores SIGTERM.
	farewell := syscall.SIGTERM
	if len(command) == 0 {
		command, farewell, r.name = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}, syscall.SIGHUP, cmp.Or(r.name, "interactive")
	}
	if _, inside := enclosingJob(); inside {
		return errors.New("a job cannot hold another; use sbatch, or srun for a step of this one")
	}
	submission, err := r.submission(c)
	if err != nil {
		return err
	}
	submission.Command, submission.Through = api.Convert[api.Text](command), job.Salloc
	signals := cli.Signals()
	held, err := cli.Hold(c.cmd, c.client, submission, signals)
	if err != nil {
		return err
	}
	if r.note(c); !r.quiet {
		c.say("Granted job allocation %d", held.ID)
	}
	status, err := c.runHolding(held, exec.CommandContext(c.context(), command[0], command[1:]...), r.dir, signals, farewell)
	if !r.quiet {
		c.say("Relinquishing job allocation %d", held.ID)
	}
	return held.Release(status, err)
}

// runHolding runs a command on this machine, in which srun starts steps of the job.
func (c *call) runHolding(held *cli.Held, command *exec.Cmd, dir string, signals <-chan os.Signal, farewell syscall.Signal) (status int, err error) {
	seats, err := os.CreateTemp("", "nightgrid-steps-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(seats.Name())
	seats.Close()
	// Those of a task would have MPI take the command for one.
	variables := slices.DeleteFunc(held.Variables, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains([]string{"SLURMD_NODENAME", "SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"}, name)
	})
	command.Env = slices.Concat(slices.DeleteFunc(os.Environ(), job.DescribesJob), variables, []string{seatsVariable + "=" + seats.Name()})
	command.Dir, command.Stdin, command.Stdout, command.Stderr = dir, c.cmd.InOrStdin(), c.stdout, c.stderr
	if err := command.Start(); err != nil {
		return 0, fmt.Errorf("Unable to exec command: %w", err) //nolint:staticcheck // Slurm's words
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for over := held.Over; ; {
		select {
		case <-ended: //nolint:errcheck // the state says more
			if wait, _ := command.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
				return step.Ending{Signal: wait.Signal()}.Status(), nil
			}
			return command.ProcessState.ExitCode(), nil
		case <-over:
			c.say("Job allocation %d has been revoked.", held.ID)
			over, _ = nil, command.Process.Signal(farewell)
		case received := <-signals:
			// The terminal has sent the others to the command too.
			if received == syscall.SIGTERM || received == syscall.SIGHUP {
				_ = command.Process.Signal(received)
			}
		}
	}
}
