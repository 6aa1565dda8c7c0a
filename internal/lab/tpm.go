package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// StartTPM runs a TPM 2.0 that takes commands at the socket that it returns.
// One name is always the same chip.
func (c *Classroom) StartTPM(ctx context.Context, name string) (socket string, err error) {
	socket = c.Path(name + ".tpm.socket")
	return socket, c.startTPM(ctx, name, socket, "--server", "type=unixio,path="+socket, "--flags", "not-need-init,startup-clear")
}

// FitTPM gives a PC that is off the named chip. It lasts through resets, but not a cut of power.
func (pc *PC) FitTPM(ctx context.Context, name string) error {
	socket := pc.file("tpm.socket")
	pc.Extra = append(pc.Extra, "-chardev", "socket,id=tpm,path="+socket, "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-tis,tpmdev=tpm")
	return pc.room.startTPM(ctx, name, socket, "--ctrl", "type=unixio,path="+socket, "--terminate")
}

func (c *Classroom) startTPM(ctx context.Context, name, socket string, options ...string) error {
	state := c.Path(name + ".tpm")
	if err := os.MkdirAll(state, 0o700); err != nil {
		return err
	}
	cmd := exec.Command("swtpm", append([]string{"socket", "--tpm2", "--tpmstate", "dir=" + state}, options...)...) //nolint:noctx // the Host ends its processes
	if _, err := c.StartLogged(cmd, state+".log"); err != nil {
		return fmt.Errorf("start a TPM: %w; run `sudo apt install swtpm`", err)
	}
	return c.Await(ctx, "the TPM to start", func() bool {
		_, err := os.Stat(socket)
		return err == nil
	})
}
