package qemutests

import (
	"strings"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/quantity"
)

func limits(c classroom) {
	defer c.only(c.uefi)()
	neighbour := c.bob.Submit("--mem", "100M", "sh", "-c", "head -c 30000000 /dev/zero > /tmp/mine; echo up; until [ -e done ]; do sleep 1; done; wc -c < /tmp/mine")
	c.bob.UntilPrinted(neighbour, "up")
	for _, hog := range []struct {
		name, options, script string
		state                 job.State
		reason                string
	}{
		{"memory hog", "--mem 60M", "tail /dev/zero", job.OutOfMemory, "60 MiB"},
		{"memory hog that its script ignores", "--mem 60M", "tail /dev/zero; exit 0", job.OutOfMemory, "--mem"},
		{"/tmp filler", "--mem 60M", "cat /dev/zero > /tmp/a; cat /dev/zero > /dev/shm/b", job.OutOfMemory, "/tmp"},
		{"fork bomb", "--time 8s", "bomb() { bomb | bomb & }; bomb 2> /dev/null; exec sleep 600", job.Timeout, "64 processes"},
		{"endless printer", "", "yes", job.Failed, "limit of 2 MiB"},
		{"daemon", "", "setsid sh -c 'sleep 3; echo alive > daemon' & sleep 0.5", job.Completed, "background"},
		{"overrun", "--time 2s", "trap '' TERM; sleep 600", job.Timeout, "limit of 2s"},
		{"killer", "", "kill -9 -1 1; ls /proc | grep -c '^[0-9]' >&2; exit 3", job.Failed, ""},
	} {
		end := c.alice.Wait(c.alice.Submit(append(strings.Fields(hog.options), "bash", "-c", hog.script)...))
		labtest.Equal(c.Room, "the state of the "+hog.name, end.State, hog.state)
		c.Contains(end.Reason, hog.reason)
		if hog.state == job.OutOfMemory && (end.PeakMemory < 45*quantity.MiB || end.PeakMemory > 61*quantity.MiB) {
			c.T.Errorf("the %s's peak memory = %v, want about 60 MiB", hog.name, end.PeakMemory)
		}
	}
	end := c.alice.Wait(c.alice.Submit("--time", "6s", "sh", "-c", "nproc; for n in 1 2 3 4; do taskset 3 sha1sum /dev/zero & done; wait"))
	used, ran := time.Duration(end.CPUSeconds*float64(time.Second)), end.Ended.Sub(end.Started)
	if used > ran || used < time.Second {
		c.T.Errorf("a hog with one CPU used %v in %v", used, ran)
	}
	labtest.Equal(c.Room, "its count of CPUs", c.alice.Run("logs", end.Ref().String()), "1\n")
	labtest.Equal(c.Room, "what the daemon wrote", c.alice.Read("daemon"), "")

	c.bob.Write("done", "")
	labtest.Equal(c.Room, "the neighbour's attempts", c.bob.Wait(neighbour).Attempts, 1)
	labtest.Equal(c.Room, "the neighbour's output", c.bob.Run("logs", neighbour), "up\n30000000\n")

	grown := c.alice.Wait(c.alice.Submit("dd", "if=/dev/zero", "of=/dev/null", "bs=450M", "count=1"))
	if grown.State != job.Completed || grown.Attempts != 2 {
		c.T.Errorf("a job without --mem that outgrew its share is %s after %d attempts, want completed after 2", grown.State, grown.Attempts)
	}
}
