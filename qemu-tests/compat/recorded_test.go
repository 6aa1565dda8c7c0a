package compat

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/samples"
	"nightgrid/qemu-tests/peers"
)

// recordedCluster is the one of the recordings, but for ids that no other number looks like.
const recordedCluster = `SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
FirstJobId=70001
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=node1 NodeAddr=127.0.0.1 CPUs=64 RealMemory=16000
PartitionName=batch Nodes=node1 Default=YES MaxTime=INFINITE State=UP
`

// exchange is a command, and what came of it.
type exchange struct {
	file, command string
	labtest.Result
}

func recordings(t *testing.T) (all []exchange) {
	for _, file := range []string{"inputs", "sbatch", "time", "mem", "squeue", "sinfo", "scontrol", "scancel", "env", "srun"} {
		text, err := os.ReadFile(samples.Path(t, "slurm/"+file+".txt"))
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			if command, found := strings.CutPrefix(line, "$ "); found {
				all = append(all, exchange{file: file, command: strings.TrimSpace(command)})
			} else if status, found := strings.CutPrefix(line, "exit "); found {
				all[len(all)-1].Status, _ = strconv.Atoi(strings.TrimSpace(status))
			} else if printed, found := strings.CutPrefix(line, "out|"); found {
				all[len(all)-1].Stdout += printed
			}
		}
	}
	return all
}

// system is one of the two, with the id that it has given each recorded job.
type system struct {
	labtest.User
	prefix string
	ids    map[string]string
}

func (s *system) run(line string) labtest.Result { return s.Exec("/bin/sh", "-c", s.prefix+line) }

// settle waits until no job starts or ends any more. Those that run on are asleep for long.
func (s *system) settle() {
	last, since := "", time.Now()
	s.Until("the queue to settle", func() bool {
		if now := s.run("squeue -h -o '%i %t %r %j'").Stdout; now != last || regexp.MustCompile(`PD None| CG | R None .*\.sh`).MatchString(now) {
			last, since = now, time.Now()
		}
		return time.Since(since) > 1500*time.Millisecond
	})
}

func (s *system) replay(recorded []exchange) (results []labtest.Result) {
	named := regexp.MustCompile(`(afterok:|slurm-|-j |job |scancel (?:-v )?'?)(\d+)`)
	for i, e := range recorded {
		switch before := recorded[max(0, i-1)]; {
		case before.file != e.file && (e.file == "squeue" || e.file == "env"):
			s.run("scancel -u alice")
			s.settle()
		case strings.HasPrefix(before.command, "sbatch") && (e.command == "squeue" || strings.HasPrefix(e.command, "ls ")):
			s.settle()
		}
		result := s.run(named.ReplaceAllStringFunc(e.command, func(match string) string {
			parts := named.FindStringSubmatch(match)
			if id, known := s.ids[parts[2]]; known {
				return parts[1] + id
			}
			return match
		}))
		if id := regexp.MustCompile(`^(?:Submitted batch job )?(\d+)\n$`); strings.HasPrefix(e.command, "sbatch") && id.MatchString(e.Stdout) && id.MatchString(result.Stdout) {
			s.ids[id.FindStringSubmatch(e.Stdout)[1]] = id.FindStringSubmatch(result.Stdout)[1]
		}
		result.Stdout, result.Stderr = s.timeless(result.Stdout), s.timeless(result.Stderr)
		if strings.HasPrefix(e.command, "srun") { // whose tasks and daemons race to print
			result.Stdout, result.Stderr = sorted(result.Stdout), sorted(result.Stderr)
		}
		results = append(results, result)
	}
	return results
}

// timeless takes out what would differ between two runs of one Slurm too.
func (s *system) timeless(text string) string {
	text = regexp.MustCompile(`\d+`).ReplaceAllStringFunc(strings.ReplaceAll(text, s.Home, "HOME"), func(id string) string {
		if len(id) != 5 || id[0] != '7' {
			return id
		}
		for recorded, own := range s.ids {
			if own == id {
				return fmt.Sprintf("#%04s", recorded)
			}
		}
		return "#other"
	})
	for pattern, constant := range map[string]string{
		`\d{4}-\d\d-\d\dT[\d:]{8}`: "TIME", `\w{3} \w{3} \d\d [\d:]{8} \d{4}`: "DATE", `RunTime=00:00:\d\d`: "RunTime=SHORT", ` 0:\d\d `: " 0:00 ",
	} {
		text = regexp.MustCompile(pattern).ReplaceAllString(text, constant)
	}
	return text
}

func TestRecordedCommandsDifferOnlyAsTheDocsSay(t *testing.T) {
	recorded := recordings(t)
	their, our := labtest.New(t, programs), labtest.New(t, programs)
	slurm, err := peers.StartSlurm(their.Context(), their.Classroom, recordedCluster)
	their.Must(err)
	theirs := system{their.AddUser("alice"), "export " + slurm.Env[0] + "; ", map[string]string{}}
	their.Must(slurm.StartNode(their.Context(), "node1"))
	ours := system{our.AddUser("alice"), withOurNames(), map[string]string{}}
	our.Serve("[[room]]\nname = 'batch'\nalways_free = true\n")
	our.Agent("node1", "--cpus", "64", "--mem", "16000M")
	our.Root().Run("node", "approve", "node1", "--room", "batch")
	our.Root().Shell(withOurNames() + "scancel $(sbatch --parsable --hold --array 1-70000 --wrap true)")

	var want, got []labtest.Result
	var both sync.WaitGroup
	both.Go(func() { want = theirs.replay(recorded) })
	both.Go(func() { got = ours.replay(recorded) })
	both.Wait()

	docs, err := os.ReadFile("../../docs/slurm.md")
	our.Must(err)
	listed, needed, same := differences(), map[string]bool{}, 0
	for i, e := range recorded {
		if want[i].Status != e.Status {
			t.Errorf("%s\nended with %d under the real Slurm, and with %d in the recording: %+v", e.command, want[i].Status, e.Status, want[i])
		} else if got[i] == want[i] {
			same++
			continue
		}
		for _, d := range listed {
			if before := [2]labtest.Result{want[i], got[i]}; regexp.MustCompile(d.commands).MatchString(e.command) {
				d.excuse(&want[i], &got[i])
				needed[d.docs] = needed[d.docs] || before != [2]labtest.Result{want[i], got[i]}
			}
		}
		if got[i] != want[i] {
			t.Errorf("%s\nSlurm (exit %d):\n%.2000s%sNightgrid (exit %d):\n%.2000s%s", e.command, want[i].Status, want[i].Stdout, want[i].Stderr, got[i].Status, got[i].Stdout, got[i].Stderr)
		}
	}
	for _, d := range listed {
		if !needed[d.docs] || !slices.ContainsFunc(strings.Split(string(docs), "\n"), func(line string) bool { return strings.Contains(line, d.docs) }) {
			t.Errorf("the difference %q must occur, and stand in docs/slurm.md", d.docs)
		}
	}
	t.Logf("%d of %d commands gave the same bytes and status", same, len(recorded))
}
