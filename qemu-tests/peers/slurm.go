// Package peers starts real batch systems inside a virtual classroom, for the
// tests and benchmarks that compare with them or lend them nodes.
package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"nightgrid/internal/lab"
)

// slurmBasics has no cgroups, and no partitions or nodes.
const slurmBasics = `ClusterName=peer
SlurmctldHost=localhost(` + lab.HeadAddress + `)
SlurmctldPort=6817-6820
SlurmdPort=6830
SlurmUser=root
AuthInfo=socket=DIR/munge.sock
StateSaveLocation=DIR/slurm-state
SlurmdSpoolDir=DIR/slurm-spool
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
`

// Slurm is a running controller.
type Slurm struct {
	Controller *lab.Process
	// Env is what its commands need.
	Env  []string
	room *lab.Classroom
}

// StartSlurm returns once the controller answers. A later line of the config overrules an earlier one.
func StartSlurm(ctx context.Context, room *lab.Classroom, config string) (*Slurm, error) {
	s := &Slurm{Env: []string{"SLURM_CONF=" + room.Path("slurm.conf")}, room: room}
	err := errors.Join(os.WriteFile(room.Path("slurm.conf"), []byte(strings.ReplaceAll(slurmBasics+config, "DIR", room.Dir)), 0o644), os.Mkdir(room.Path("slurm-spool"), 0o755))
	if err == nil {
		_, err = s.Run(ctx, "/usr/sbin/mungekey -c -k DIR/munge.key")
	}
	if err == nil {
		_, err = room.StartLogged(s.command(ctx, "/usr/sbin/munged -F --num-threads 10 -S DIR/munge.sock --key-file DIR/munge.key --pid-file DIR/munged.pid --seed-file DIR/munged.seed"), room.Path("munged.log"))
	}
	if err == nil {
		err = room.Await(ctx, "munged", func() bool { _, err := os.Stat(room.Path("munge.sock")); return err == nil })
	}
	if err == nil {
		s.Controller, err = room.StartLogged(s.command(ctx, "/usr/sbin/slurmctld -D -c"), room.Path("slurmctld.log"))
	}
	if err != nil {
		return nil, err
	}
	return s, room.Await(ctx, "Slurm's controller", func() bool { _, err := s.Run(ctx, "/usr/bin/scontrol ping"); return err == nil })
}

// StartNode runs the config's one node on the head's machine, and waits until it is idle.
func (s *Slurm) StartNode(ctx context.Context, name string) error {
	if _, err := s.room.StartLogged(s.command(ctx, "/usr/sbin/slurmd -D -N "+name), s.room.Path("slurmd.log")); err != nil {
		return err
	}
	return s.room.Await(ctx, "Slurm's node", func() bool { state, _ := s.Run(ctx, "/usr/bin/sinfo -h -o %t"); return state == "idle" })
}

func (s *Slurm) command(ctx context.Context, line string) *exec.Cmd {
	args := strings.Fields(strings.ReplaceAll(line, "DIR", s.room.Dir))
	cmd := exec.CommandContext(context.WithoutCancel(ctx), args[0], args[1:]...) // the classroom ends it
	cmd.Env = append(os.Environ(), s.Env...)
	return cmd
}

// Run gives what a command prints. Its words are parted by spaces.
func (s *Slurm) Run(ctx context.Context, line string) (string, error) {
	return output(s.room, s.command(ctx, line))
}

func output(room *lab.Classroom, cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process, err := room.Start(cmd)
	if err == nil && process.Wait() != 0 {
		err = fmt.Errorf("%v failed: %s", cmd.Args, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}
