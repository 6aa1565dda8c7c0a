package compat

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/nodeagent/sandbox"
	"nightgrid/qemu-tests/peers"
)

// pool is a real batch system with no nodes of its own.
type pool struct {
	// submit queues a script as an ordinary user, state gives the state of the nth as running or waiting, and nodes lists the pool's.
	submit func(script string)
	state  func(n int) string
	nodes  func() string
}

// guest says who and where it is, and what it can reach of the pilot's, on a port of the head's machine.
const guest = `#!/usr/bin/python3
import glob, os, socket
def fails(attempt):
    try:
        return not attempt()
    except OSError:
        return True
def ask():
    head = socket.socket(socket.AF_UNIX)
    head.connect("` + sandbox.StateDir + `/head.sock")
    head.sendall(b"GET /v1/caller HTTP/1.0\r\n\r\n")
    return head.recv(100)
keys = [name for name in ["/tmp/pilot/munge.key", "/tmp/pilot/tokens/pool.token", "/dev/shm/.batch-script"] if not fails(lambda: open(name, "rb").read())]
socket.create_connection(("` + lab.HeadAddress + `", 9000)).sendall(f"{socket.gethostname()} root={os.getuid() == 0} keys={keys} head={not fails(ask)}".encode())
`

const listener = `import socket
server = socket.create_server(("", 9000))
print("listening", flush=True)
while True:
    print(server.accept()[0].recv(200).decode(), flush=True)
`

const onTheSwitch = "listen = '" + lab.HeadAddress + ":7170'\n"

func lending(r labtest.Room, lend string) string {
	return fmt.Sprintf("%s[[lend]]\nroom = 'lab'\ndirectory = %q\nafter = '1s'\ndrain = '6s'\n%s", timetabled, r.Path("pool"), lend)
}

func lendingRoom(t *testing.T) labtest.Room {
	t.Parallel()
	r := labtest.New(t, programs)
	lessonIn(r, time.Hour)
	r.Must(os.Mkdir(r.Path("pool"), 0o700), os.WriteFile(r.Path("listener.py"), []byte(listener), 0o644))
	r.Daemon(r.Host, "listener", "listening", "/usr/bin/python3 "+r.Path("listener.py"))
	r.Serve(onTheSwitch + timetabled)
	r.Root().Run("room", "confirm-clock")
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		for jobs, _ := r.Client.Jobs(ctx, true); t.Failed() && len(jobs) > 0; jobs = jobs[1:] {
			var printed []byte
			_, _ = r.Client.Output(ctx, jobs[0].Ref(), false, func(e api.Event) error { printed = slices.Concat(printed, e.Stdout, e.Stderr); return nil })
			t.Logf("job %d (%s) is %s: %s\n%s", jobs[0].ID, jobs[0].Name, jobs[0].State, jobs[0].Reason, printed[max(0, len(printed)-3000):])
		}
	})
	return r
}

func joinLab(r labtest.Room) {
	_, _, err := r.JoinFromSwitch(r.Context(), 1, "--cpus", "2", "--mem", "2G")
	r.Must(err)
	r.Root().Run("node", "approve", "node1", "--room", "lab")
}

// lendAndTakeBack has the pool run a job, give way to one of ours, and leave before a lesson.
func lendAndTakeBack(r labtest.Room, p pool) {
	const patience = 50 * time.Second
	alice := r.AddUser("alice")
	until := func(what string, done func() bool) {
		r.T.Helper()
		began := time.Now()
		r.Until(what, func() bool {
			time.Sleep(200 * time.Millisecond)
			if time.Since(began) > patience {
				r.T.Fatalf("it never came true that %s", what)
			}
			for _, j := range labtest.JSON[[]api.Job](r.Root(), "jobs", "--all") {
				if j.State == job.Failed {
					r.T.Fatalf("job %d has failed: %s", j.ID, j.Reason)
				}
			}
			return done()
		})
		r.T.Logf("%s after %.1f s", what, time.Since(began).Seconds())
	}
	p.submit(guest)
	until("a guest has run", func() bool { return strings.Contains(r.Log("listener"), "head=") })
	r.Contains(r.Log("listener"), "node1 root=False keys=[] head=False")

	p.submit("#!/bin/sh\nexec sleep 3000\n")
	until("a long guest runs", func() bool { return p.state(2) == "running" })
	own := alice.Submit("sh", "-c", "touch ours; until test -e go; do sleep 0.1; done")
	until("our own job has the node", func() bool { _, err := os.Stat(alice.Home + "/ours"); return err == nil })
	until("the guest is back in its queue", func() bool { return p.state(2) == "waiting" && p.nodes() == "" })
	alice.Write("go", "")
	labtest.Equal(r, "our own job", alice.Wait(own).State, job.Completed)
	until("the guest runs again", func() bool { return p.state(2) == "running" })

	lesson := lessonIn(r, 35*time.Second)
	until("the pool has given the node back", func() bool {
		return p.state(2) == "waiting" && p.nodes() == "" && len(labtest.JSON[[]api.Job](r.Root(), "jobs")) == 0
	})
	if early := time.Until(lesson); early < 0 || early > 25*time.Second {
		r.T.Errorf("the node came back %v before the lesson, want from 0 to 25 s", early)
	} else {
		r.T.Logf("that was %.1f s before the lesson", early.Seconds())
	}
}

func slurmPool(r labtest.Room) (pool, labtest.User) {
	slurm, err := peers.StartSlurm(r.Context(), r.Classroom, "MaxNodeCount=10\nTreeWidth=65533\nSelectTypeParameters=CR_CPU\nSchedulerParameters=batch_sched_delay=0,sched_interval=1\n"+
		"NodeSet=lent Feature=nightgrid\nPartitionName=rooms Nodes=lent Default=YES State=UP\n")
	r.Must(err, os.Symlink("../slurm.conf", r.Path("pool/slurm.conf")), os.Symlink("../munge.key", r.Path("pool/munge.key")))
	bob := r.AddUser("bob")
	run := func(line string) string { return strings.TrimSpace(bob.Shell("export " + slurm.Env[0] + "; " + line)) }
	return pool{
		submit: func(script string) { bob.Write("script", script); run("sbatch -D /tmp -o /dev/null ./script") },
		state: func(n int) string {
			// Slurm keeps a requeued job back for two minutes.
			return map[string]string{"R": "running", "PD": "waiting"}[run(fmt.Sprintf("scontrol update JobId=%d StartTime=now 2> /dev/null || :; squeue -h -j %[1]d -o %%t", n))]
		},
		nodes: func() string { return run("sinfo -h -N -o %N") },
	}, bob
}

func TestARoomIsLentToSlurm(t *testing.T) {
	r := lendingRoom(t)
	slurm, _ := slurmPool(r)
	r.Must(r.Configure(onTheSwitch + lending(r, "to = 'slurm'\n")))
	joinLab(r)
	lendAndTakeBack(r, slurm)
}

func TestARoomIsLentToHTCondor(t *testing.T) {
	r := lendingRoom(t)
	r.Root().Run("image", "add", "htcondor", installed(t, "htcondor"))
	condor, err := peers.StartHTCondor(r.Context(), r.Classroom, installed(t, "htcondor"))
	r.Must(err)
	token, err := condor.Token()
	r.Must(err, os.WriteFile(r.Path("pool/pool.token"), []byte(token), 0o600), os.WriteFile(r.Path("pool/condor_config"), []byte(peers.CondorPool), 0o600))
	r.Must(r.Configure(onTheSwitch + lending(r, "to = 'HTCondor'\nimage = 'htcondor'\n")))
	joinLab(r)
	run := func(line string) string {
		printed, err := condor.Run(line)
		r.Must(err)
		return printed
	}
	submitted := 0
	lendAndTakeBack(r, pool{
		submit: func(script string) {
			submitted++
			r.Must(os.WriteFile(fmt.Sprint(condor.Dir, "/script", submitted), []byte(script), 0o755))
			run(fmt.Sprintf("echo queue | condor_submit executable=script%d should_transfer_files=yes request_memory=100 request_disk=1000", submitted))
		},
		state: func(n int) string {
			return map[string]string{"2": "running", "1": "waiting"}[run(fmt.Sprintf("condor_q %d -af JobStatus", n))]
		},
		nodes: func() string { return run("condor_status -af Name") },
	})
}
