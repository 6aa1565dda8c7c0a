package qemutests

import (
	"os"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/job"
	"nightgrid/internal/lab/labtest"
)

// The jobs are root's, since CRIU needs CAP_SYS_RESOURCE for other users', and containers often withhold that.
func TestKitsImagesAndSavedJobsAreOnTheOtherHead(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	root := r.Root()
	_, err := images.DefaultCache().EnsureCRIU(t.Context(), images.Native, os.Stderr)
	r.Must(err)
	heads := newSite(r, "nightgrid", ownNetwork+"[heads]\nshared_storage = ['"+root.Home+"']\n")
	_, _, err = r.JoinFromSwitch(r.Context(), 1, "--cpus", "2")
	r.Must(err)
	root.Shell(buildHello)
	root.Run("image", "add", "small", "tree")

	// The second head has no kit, and no way to fetch one.
	second, witness := r.FurtherHead(2), r.FurtherHead(3)
	second.Env = []string{"NIGHTGRID_CACHE=" + second.Path("cache")}
	heads.join(second, ownNetwork)
	heads.join(witness, "", "--witness")
	heads.settle()
	_, err = images.Cache(second.Path("cache")).Open(images.Native)
	r.Must(err)

	// Members are restarted one at a time, as for an upgrade.
	const counter = `echo began >> log; echo up; until [ -e go ]; do sleep 0.1; done; echo ended >> log`
	id := root.Submit("sh", "-c", counter)
	root.UntilPrinted(id, "up")
	for _, m := range heads.members {
		r.Must(m.Head.Stop())
		m.start()
		heads.settle()
	}
	labtest.Equal(r, "the attempts after three restarts", root.Job(id).Attempts, 1)

	r.Until("the first head to lead again", func() bool { return heads.leader().Classroom == r.Classroom })
	root.Run("node", "drain", "node1")
	r.Until("the job to sleep", func() bool { return root.Job(id).State == job.Sleeping })
	heads.members[0].die()
	root = root.In(second)
	root.Write("go", "")
	root.Run("node", "resume", "node1")
	labtest.Equal(r, "the saved job", root.Wait(id).State, job.Completed)
	labtest.Equal(r, "what it wrote", root.Read("log"), "began\nended\n")
	labtest.Equal(r, "what it printed", root.Run("logs", id), "up\n")
	labtest.Equal(r, "why it might have started afresh", root.Job(id).Reason, "")
	labtest.Equal(r, "what a job in the image printed", root.Run("run", "--image", "small", "/hello"), "hello\n")
}
