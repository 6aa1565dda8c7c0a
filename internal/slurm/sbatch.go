package slurm

import (
	"errors"
	"fmt"
	"slices"

	"nightgrid/internal/api"
)

func sbatch(c *call) error {
	var r request
	var wrap string
	_, err := c.parse(slices.Concat([]option{{"wrap=COMMAND", "run a shell's command, in place of a script", text(&wrap)}}, r.options()), "SCRIPT [ARGUMENT...]", stopAtOperand, exitUsage)
	if err != nil {
		return err
	} else if wrap == "" {
		return errors.New("give the command with --wrap")
	}
	s, err := r.submission(c)
	if err != nil {
		return err
	}
	s.Command, s.Output = []api.Text{"/bin/sh", "-c", api.Text(wrap)}, "slurm-%j.out"
	id, err := c.client.Submit(c.context(), s)
	if err == nil {
		fmt.Fprintln(c.stdout, "Submitted batch job", id)
		r.note(c)
	}
	return err
}
