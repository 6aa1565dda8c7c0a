package compat

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

func TestAPCIsLentWithTheSitesFiles(t *testing.T) {
	_, err := images.DefaultCache().Ensure(t.Context(), images.AMD64, os.Stderr)
	r := labtest.New(t, programs)
	r.Must(err, os.Mkdir(r.Path("pool"), 0o700))
	slurm, bob := slurmPool(r)
	server, err := r.ServeNFS(r.Context(), r.Path("home"))
	r.Must(err)
	defer server.Kill()
	lessonIn(r, time.Hour)
	config := func(more string) string {
		return lab.Alone + fmt.Sprintf("[[nfs]]\npath = %q\nsource = %q\n", r.Path("home"), lab.NFSSource) + lending(r, fmt.Sprintf("to = 'slurm'\npaths = %q\n%s", r.Path("home"), more))
	}
	r.Serve(config(""), lab.OwnNetwork("--enrol", "1h")...)
	r.Root().Run("room", "confirm-clock")
	pc := r.Boot(lab.Model{Firmware: lab.UEFI})
	name := r.Node(pc, api.Ready).Name
	r.Contains(r.Root().Try("doctor").Stdout, "have no pinned TPM")
	labtest.Equal(r, "the pilots without trust_network", r.Root().Run("jobs", "--all", "--json"), "[]\n")

	r.Must(r.Configure(config("trust_network = true\n")))
	carol := r.AddUser("carol")
	carol.Write("secret", "hers")
	slurm.submit("#!/bin/sh\ncat " + carol.Home + "/secret > " + bob.Home + "/read; hostname > " + bob.Home + "/ran; exec sleep 3000\n")
	r.Until("a guest to write at home", func() bool { return bob.Read("ran") == string(name)+"\n" })
	labtest.Equal(r, "what it read of another home", bob.Read("read"), "")

	lesson := lessonIn(r, 40*time.Second)
	r.Until("the pool to give the PC back", func() bool { time.Sleep(time.Second); return slurm.state(1) == "waiting" && slurm.nodes() == "" })
	r.Until("the PC to leave", func() bool { return strings.Contains(r.NodeLog(pc), "gone it left") })
	if late := time.Since(lesson); late > 0 {
		t.Errorf("the PC came back %v after the lesson's start", late)
	}
}
