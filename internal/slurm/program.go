// Package slurm is Slurm's and Torque's commands, as other names of the one
// program. Each is a thin layer over the API, and keeps the formats and exit
// codes that scripts rely on.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
)

// version is the release whose behaviour is followed. Clients parse it.
const version = "slurm 22.05.8"

// exitUsage is how sbatch, srun and salloc leave after a bad option.
const exitUsage = 255

func programs() map[string]func(*call) error {
	return map[string]func(*call) error{
		"salloc": salloc,
		"sbatch": sbatch,
		"srun":   srun,
		"squeue": squeue, "scancel": scancel, "sinfo": sinfo, "sacct": sacct, "scontrol": scontrol, "sacctmgr": sacctmgr,
		"qsub": qsub, "qstat": qstat, "qdel": qdel,
	}
}

// Names lists the programs.
func Names() []string { return slices.Sorted(maps.Keys(programs())) }

// call is one run of one of the programs.
type call struct {
	name           string
	args           []string
	stdout, stderr io.Writer
	// cmd carries the context and the streams to package cli.
	cmd    *cobra.Command
	client *api.Client
}

// Run runs the program that args[0] names, if it is one of these, and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (status int, found bool) {
	c := &call{name: filepath.Base(args[0]), args: args[1:], stdout: stdout, stderr: stderr}
	program, found := programs()[c.name]
	if !found {
		return 0, false
	}
	c.cmd = cli.Bare(ctx, c.name, stdin, stdout, stderr)
	c.client = cli.Connect(c.cmd)
	defer c.client.Close()
	err := program(c)
	if status, silent := errors.AsType[cli.Exit](err); silent || err == nil {
		return int(status), true
	}
	c.say("error: %v", err)
	return 1, true
}

func (c *call) context() context.Context { return c.cmd.Context() }

// say tells the user something that is not a result.
func (c *call) say(format string, args ...any) {
	fmt.Fprintf(c.stderr, c.name+": "+format+"\n", args...)
}
