package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
)

// Demo boots a classroom in front of the user.
type Demo struct {
	Program string
	Nodes   int
	// Stay keeps the classroom up after the sample job, until ctx ends.
	Stay              bool
	Results, Progress io.Writer
}

const sampleJob = `echo "task $NIGHTGRID_TASK_ID ran on $NIGHTGRID_NODE under Linux $(uname -r)"`

// Run leaves nothing behind but the cached boot kit.
func (d Demo) Run(ctx context.Context) (err error) {
	if _, err := exec.LookPath(emulator); err != nil {
		return errors.New("the demo needs QEMU; " + installHint)
	}
	room, err := New(d.Program)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, room.Close()) }()
	// The classroom has no way out, so its head could not fetch the kit.
	if _, err := images.DefaultCache().Ensure(ctx, images.AMD64, d.Progress); err != nil {
		return err
	}
	if err := d.boot(ctx, room); err != nil {
		return err
	}
	if err := d.sample(ctx, room); err != nil || !d.Stay {
		return err
	}
	fmt.Fprintf(d.Progress, `
The classroom is up. In another terminal, try:

  export NIGHTGRID_STATE=%s
  %[2]s nodes
  %[2]s run hostname
  %[2]s submit --array 1-10 sleep 5
  %[2]s jobs

Press Ctrl-C here to switch it off.
`, room.State(), d.Program)
	<-ctx.Done()
	return nil
}

func (d Demo) boot(ctx context.Context, room *Classroom) error {
	patience := time.Duration(3+d.Nodes) * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%v have passed", patience))
	defer cancel()
	fmt.Fprintf(d.Progress, "Starting a head on a private network, and PCs without disks: %d.\n", d.Nodes)
	if err := room.StartHead(ctx, Serial+Alone, OwnNetwork("--enrol", "1h")...); err != nil {
		return err
	}
	if !Accelerated() {
		fmt.Fprintln(d.Progress, "KVM does not work here, so the PCs are emulated, and several times slower than real ones.")
	}
	started := time.Now()
	for number := range d.Nodes {
		pc, err := room.AddPC(Model{Firmware: []Firmware{UEFI, BIOS}[number%2]})
		if err == nil {
			err = pc.PowerOn()
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(d.Progress, "%6.1fs  %v  %-9s  %s\n", time.Since(started).Seconds(), pc.MAC, "power", pc.Firmware)
	}
	shown := map[*PC]int{}
	var failure error
	err := room.Await(ctx, "the PCs to boot", func() bool {
		nodes, _ := room.Client.Nodes(ctx)
		for _, pc := range room.pcs {
			lines, _ := room.Client.NodeLog(ctx, pc.MAC.String())
			for _, line := range lines[min(shown[pc], len(lines)):] {
				if shown[pc]++; line.Stage != "agent" && line.Stage != api.StageBegin {
					fmt.Fprintf(d.Progress, "%6.1fs  %v  %-9s  %s\n", line.Time.Sub(started).Seconds(), pc.MAC, line.Stage, line.Text)
				}
			}
			if pc.IsOff() {
				failure = fmt.Errorf("QEMU ended: %s", pc.Console())
			}
		}
		return failure != nil || countReady(nodes) == d.Nodes
	})
	return errors.Join(err, failure)
}

func countReady(nodes []api.Node) (ready int) {
	for _, node := range nodes {
		if node.State == api.Ready {
			ready++
		}
	}
	return ready
}

func (d Demo) sample(ctx context.Context, room *Classroom) error {
	array := fmt.Sprintf("1-%d", 2*d.Nodes)
	for _, command := range []struct {
		shown string
		args  []string
	}{
		{"nodes", []string{"nodes"}},
		{fmt.Sprintf("run --array %s sh -c '%s'", array, sampleJob), []string{"run", "--array", array, "sh", "-c", sampleJob}},
	} {
		fmt.Fprintf(d.Progress, "\n$ nightgrid %s\n", command.shown)
		cmd := room.Command(command.args...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = "/", d.Results, d.Progress
		process, err := room.Start(cmd)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-process.Ended():
		}
		if status := process.Wait(); status != 0 {
			return fmt.Errorf("the sample ended with status %d", status)
		}
	}
	return nil
}
