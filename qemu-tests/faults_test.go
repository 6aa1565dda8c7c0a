package qemutests

import (
	"fmt"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

func headKilled(c classroom) {
	before := c.Node(c.bios, api.Ready).Address
	var ids []string
	var want strings.Builder
	for n := range 8 {
		ids = append(ids, c.alice.Submit("sh", "-c", fmt.Sprintf("echo up; echo %d >> ran; until [ -e go ]; do sleep 0.5; done; echo down", n)))
		fmt.Fprintln(&want, n)
	}
	c.alice.UntilPrinted(ids[0], "up")
	c.KillHead()
	c.alice.Write("go", "")
	c.Serve(classroomConfig, lab.OwnNetwork()...)
	for _, id := range ids {
		labtest.Equal(c.Room, "the attempts of job "+id, c.alice.Wait(id).Attempts, 1)
		labtest.Equal(c.Room, "its output", c.alice.Run("logs", id), "up\ndown\n")
	}
	labtest.Equal(c.Room, "the jobs that ran", c.alice.Shell("sort ran"), want.String())
	labtest.Equal(c.Room, "the PC's address", c.Node(c.bios, api.Ready).Address, before)
	c.Node(c.uefi, api.Ready)
	c.Until("a lease to be renewed", func() bool { return strings.Contains(c.NodeLog(c.bios), "lease renewed") })
}

// interrupt cuts off the PC that runs a job, and sees the job end on the other.
func interrupt(c classroom, name string, cut func()) {
	undo := c.only(c.bios)
	id := c.alice.Submit("sh", "-c", fmt.Sprintf(`echo $NIGHTGRID_NODE >> %s; echo up; while [ $NIGHTGRID_ATTEMPT = 1 ]; do sleep 1; echo more >> %[1]s; done`, name))
	c.alice.UntilPrinted(id, "up")
	undo()
	cut()
	end := c.alice.Wait(id)
	if end.State != job.Completed || end.Attempts != 2 || end.Node != "teacher" {
		c.T.Errorf("the job is %s on %s after %d attempts, want completed on teacher after 2", end.State, end.Node, end.Attempts)
	}
	c.Node(c.bios, api.Lost)
}

func cablePulled(c classroom) {
	interrupt(c, "pulled", func() { c.Must(c.bios.Unplug()) })
	c.Contains(c.bios.Console(), "jobs frozen")
	c.Must(c.bios.Plug())
	c.Node(c.bios, api.Ready)
	undo := c.only(c.bios)
	c.alice.Run("run", "sleep", "2") // time for the stale attempt to write, if it could
	undo()
	labtest.Equal(c.Room, "the file that both attempts appended to", c.alice.Read("pulled"), "teacher\n")
}

func powerCut(c classroom) {
	interrupt(c, "cut", c.bios.CutPower)
	labtest.Equal(c.Room, "the file that both attempts appended to", c.alice.Read("cut"), "teacher\n")
}
