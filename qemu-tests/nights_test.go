package qemutests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/room"
)

// thirds passes on a third of its input each night. The programs before and
// after it wait in the middle of their work, and need no more CPU than a test has.
const thirds = `for night in 1 2; do
	dd bs=$1 count=1 iflag=fullblock status=none
	touch $2-$night
	until [ -e night-$((night + 1)) ]; do sleep 1; done
done
cat
`

// The threads compute all the time, so a save meets them with their registers full.
const numpyScript = `import hashlib, os, threading
import numpy
def work(seed, night, results):
    matrix = numpy.random.default_rng(seed).random((60, 60))
    results[seed] = numpy.linalg.solve(matrix, matrix.T @ matrix)
    open(f"numpy-{night}", "w").close()
    while night < 3 and not os.path.exists(f"night-{night + 1}"):
        assert (numpy.linalg.solve(matrix, matrix.T @ matrix) == results[seed]).all()
        threading.Event().wait(0.05)
with open("numpy.out", "a") as out:
    for night in 1, 2, 3:
        results = {}
        threads = [threading.Thread(target=work, args=(10 * night + n, night, results)) for n in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        for seed in sorted(results):
            print(seed, results[seed].round(6).sum().round(3), file=out, flush=True)
`

// asleep gives a room a morning that leaves time to plan, and cuts it short once the jobs sleep.
func (s *school) asleep(ids ...string) room.Span {
	s.T.Helper()
	s.morningIn(65 * time.Second)
	for _, id := range ids {
		s.Until("job "+id+" to sleep", func() bool { return s.alice.Job(id).State != job.Running })
		if end := s.alice.Job(id); end.State != job.Sleeping || end.Reason != "" && strings.Contains(end.Reason, "ended because") {
			s.T.Fatalf("job %s is %s: %s", id, end.State, end.Reason)
		}
		s.T.Logf("job %s sleeps: %+v", id, s.alice.Job(id).Saved)
	}
	return s.morningIn(8 * time.Second)
}

// It runs alone: its saves race a real deadline, which emulated PCs miss if they share their cores.
func TestJobsSleepThroughTwoDays(t *testing.T) {
	long(t)
	s := newSchool(t, lab.Serial+ownNetwork, "")
	s.open()
	plain, secure := s.addPC(lab.Model{}), s.addPC(lab.Model{Firmware: lab.SecureBoot})
	s.alice.Write("thirds", thirds)
	s.alice.Write("threads.py", numpyScript)
	s.alice.Write("first", fmt.Sprintf(`seq 300000 | sh thirds 600000 shell | awk '{ sum += $1; print sum }' | sort -r > shell.out &
sh thirds 3000 go < ~/log.swf | %s simulate --json /dev/stdin > go.out &
xz -1 -c ~/large | sh thirds 500000 xz > xz.out
echo private >> ~/.note; wait; cat ~/.note > note.out
`, "~/nightgrid"))
	s.alice.Write("second", "OPENBLAS_CORETYPE=Nehalem exec python3 threads.py")
	s.alice.Shell(fmt.Sprintf(`cp %s .; seq 9000000 | head -c 30M > large
seq 300 | awk '{ print $1, 10 * $1, 0, $1 * 7 %% 100, 2, -1, -1, 2, 100, -1, 1, $1 %% 5, 1, 1, 1, 1, -1, -1 }' > log.swf
mkdir straight; cp thirds threads.py first second straight; cd straight; touch night-2 night-3; sh first; sh second; rm ~/.note`, s.Program))
	ids := []string{s.alice.Submit("--feature", "first", "--hold", "sh", "first"), s.alice.Submit("--feature", "second", "--hold", "sh", "second")}
	for night, pcs := range [][]*lab.PC{{plain, secure}, {secure, plain}, {plain, secure}} {
		s.Must(s.Configure(fmt.Sprintf("%s[[node]]\nname = '%s'\nfeatures = 'first'\n[[node]]\nname = '%s'\nfeatures = 'second'\n", s.config, pcs[0].Name, pcs[1].Name)))
		s.Until("the config", func() bool { return strings.Count(s.Log("head"), "reloaded") > night })
		s.alice.Write(fmt.Sprint("night-", night+1), "")
		s.lessons()
		s.Until("grid mode", func() bool { return s.room().Mode == room.Grid })
		s.Must(plain.PowerOn(), secure.PowerOn())
		s.alice.Run("release", ids[0], ids[1])
		if night == 2 {
			break
		}
		s.Until("the night's work", func() bool {
			return s.alice.Exec("/bin/sh", "-c", fmt.Sprintf("ls shell-%d go-%[1]d xz-%[1]d numpy-%[1]d", night+1)).Status == 0 || strings.Contains(s.alice.Job(ids[0]).Reason+s.alice.Job(ids[1]).Reason, "because")
		})
		for i, id := range ids {
			labtest.Equal(s.Room, "where job "+id+" runs", string(s.alice.Job(id).Node)+s.alice.Job(id).Reason, pcs[i].Name)
		}
		labtest.Equal(s.Room, "Secure Boot", s.Node(secure, api.Busy).Lockdown, true)
		s.backBefore(s.asleep(ids...), night+1, plain)
		s.Node(secure, api.Desktop)
		plain.CutPower()
		secure.CutPower()
	}
	for _, id := range ids {
		if end := s.alice.Wait(id); end.State != job.Completed || end.Attempts != 3 || end.Reason != "" {
			t.Errorf("job %s is %s after %d attempts: %s\n%s", id, end.State, end.Attempts, end.Reason, s.alice.Try("logs", id).Stderr)
		}
	}
	s.alice.Shell("for name in shell go xz numpy note; do test -s $name.out; cmp $name.out straight/$name.out; done")
}
