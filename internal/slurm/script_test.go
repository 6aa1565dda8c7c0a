package slurm

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/samples"
	"nightgrid/internal/slurm/hostlist"
)

// Each line must take effect, be noted as ignored, or be refused by its name.
func TestDirectivesOfRealScripts(t *testing.T) {
	lines, err := os.ReadFile(samples.Path(t, "slurm/directives.txt"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(lines)) {
		var b batch
		err := obey(b.options(), "#!/bin/sh\n"+line, "#SBATCH")
		_, badArray := job.ParseArray(b.array)
		left := job.Names{}.Expand(b.output + b.errorOutput)
		switch name := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '=' })[1]; {
		case strings.Contains(line, "gpu") && name != "--qos":
			if err == nil || !strings.HasPrefix(err.Error(), name+" is not supported") {
				t.Errorf("%q gave %v, want a refusal by name", line, err)
			}
		case err != nil || reflect.ValueOf(b).IsZero() || b.array != "" && badArray != nil || strings.Contains(left, "%") || strings.Contains(fmt.Sprint(b), "comment"):
			t.Errorf("%q gave %+v, %v", line, b, err)
		}
	}
}

func TestDirectives(t *testing.T) {
	for script, want := range map[string][]string{
		"#!/bin/sh\n\n# x\n#SBATCH -J 'a b'\"#c\" # d\n#SBATCH\t-c 2\necho\n#SBATCH -H\n": {"-J", "a b#c", "-c", "2"},
		"##SBATCH -H\n# SBATCH -H\n#SBATCHED -H\n #SBATCH -H\n#SBATCH--mem=1\n":           {"--mem=1"},
		"#SBATCH\u00a0-J\u00a0a\\ b --comment=''\n":                                       {"-J", "a b", "--comment="},
		"#SBATCH -o caf\xe9": {"-o", "caf\xe9"},
	} {
		if got, err := directives(script, "#SBATCH"); err != nil || !slices.Equal(got, want) {
			t.Errorf("directives(%q) = %q, %v; want %q", script, got, err, want)
		}
	}
	for script, want := range map[string]string{"#SBATCH -J 'a\n": "line 1", "#SBATCH –time=5\n": "plain -", "#SBATCH --ntaks=5\n": "did you mean --ntasks"} {
		if err := obey(new(batch).options(), script, "#SBATCH"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("obey(%q) = %v, want %q in it", script, err, want)
		}
	}
}

func TestScriptsAsTheyAreSaved(t *testing.T) {
	const clean = "#!/bin/sh\n#SBATCH -H\necho é\n"
	for _, saved := range []string{"\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), strings.Replace(clean, "H\n", "H\r\n", 1)} {
		c := call{cmd: cli.Bare(t.Context(), "sbatch", strings.NewReader(saved), nil, nil)}
		if got, err := c.readScript(""); got != clean {
			t.Errorf("readScript(%q) = %q, %v", saved, got, err)
		}
	}
}

func TestTorquesResources(t *testing.T) {
	type asked struct {
		Shape  job.Shape
		CPUs   int
		Memory quantity.Bytes
		Limit  time.Duration
	}
	for list, want := range map[string]asked{
		"nodes=2:ppn=4,mem=8gb,walltime=90":  {job.Shape{Nodes: 2, TasksPerNode: 4, MemoryPerNode: true}, 8, 4 * quantity.GiB, 90 * time.Second},
		"procs=6,pmem=1GB,walltime=48:0:0":   {job.Shape{Tasks: 6}, 6, 6 * quantity.GiB, 48 * time.Hour},
		"select=2:ncpus=4:mpiprocs=2:mem=1g": {job.Shape{Nodes: 2, TasksPerNode: 2, CPUsPerTask: 2, MemoryPerNode: true}, 8, quantity.GiB, 0},
	} {
		var b batch
		var s api.Submission
		err := b.obeyScript(b.options(), "#PBS -l "+list)
		b.shape(&s)
		if diff := cmp.Diff(want, asked{s.Shape, s.CPUs, s.Memory, b.limit}); err != nil || diff != "" {
			t.Errorf("-l %s: %v %s", list, err, diff)
		}
	}
	if _, refused := errors.AsType[*refusal]((&torque{batch: new(batch)}).setResources("nodes=1:gpus=1")); !refused {
		t.Error("a GPU was not refused")
	}
}

func TestMoments(t *testing.T) {
	now := time.Date(2027, 1, 31, 12, 30, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"now": "01-31 12:30", "now+1hour": "01-31 13:30", "NOW-2days": "01-29 12:30", "now+120": "01-31 12:32", "18:00": "01-31 18:00", "8:15": "02-01 08:15",
		"6pm": "01-31 18:00", "midnight": "02-01 00:00", "tomorrow": "02-01 00:00", "2027-02-03": "02-03 00:00", "2027-02-03T04:05:06": "02-03 04:05",
		"2027-2-3 04:05": "02-03 04:05", "02/03/27": "02-03 00:00", "0203": "02-03 00:00", "now+": "", "now+1year": "", "25:00": "", "2027-02-30": "",
	} {
		got, err := parseMoment(text, now, future)
		if (err != nil) != (want == "") || err == nil && got.Format("2006-01-02 15:04") != "2027-"+want {
			t.Errorf("parseMoment(%q) = %v, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzScript(f *testing.F) {
	f.Add("#SBATCH -t 1-2 --mem=1G -N 1-2 -b now+1h -w n[1-2] -J 'a b'\n")
	f.Add("#PBS -l nodes=2:ppn=4,walltime=1:0:0,mem=1gb -a 1800 -m abe -W depend=afterok:1[2].x\n")
	f.Fuzz(func(t *testing.T, script string) {
		var b batch
		var s api.Submission
		if b.obeyScript(b.options(), script) == nil && (b.limit < 0 || b.nodes > b.maxNodes) {
			t.Errorf("%q gave %+v", script, b)
		}
		_ = b.await(&s)
		if names, _ := hostlist.Expand(b.nodeList); len(names) > api.MaxNamedNodes {
			t.Errorf("%q names %d nodes", script, len(names))
		}
	})
}

func FuzzFormat(f *testing.F) {
	f.Add("%.18i %9P|%t", "JobID:.4|,state", "12_[1-3],4.batch")
	f.Fuzz(func(t *testing.T, format, list, ids string) {
		var printed strings.Builder
		rows := []*api.Task{{Job: 1, Name: "é", State: job.Running, More: &api.TaskMore{}}}
		if l, err := chooseLayout(queueFields(), list, format); err == nil && (l.print(&printed, true, rows) != nil || strings.Count(printed.String(), "\n") < 2) {
			t.Errorf("%q and %q printed %q", format, list, &printed)
		}
		var s selection
		if _ = s.addJobs(ids); len(s.Jobs) > job.MaxTasks {
			t.Errorf("%q names %d tasks", ids, len(s.Jobs))
		}
	})
}

// A brief list has no More, which would be a nil pointer.
func TestBriefFieldsNeedNoMore(t *testing.T) {
	l, err := parseFormat(queueFields(), "%"+strings.Join(strings.Split(briefLetters, ""), " %"))
	var printed strings.Builder
	if err != nil || !l.isBrief() || l.print(&printed, false, []*api.Task{{Job: 7, OwnID: 9, Numbers: "2", State: job.Sleeping, Limit: 3600, Elapsed: 61}}) != nil {
		t.Fatal(err)
	}
	if got, want := printed.String(), "7_2 9 7 2    PD PENDING 1:01 1:00:00 58:59 1  (Sleeping) Sleeping n/a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
