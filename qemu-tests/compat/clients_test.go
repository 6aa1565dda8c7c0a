package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/lab/labtest"
)

func withClients(t *testing.T) string {
	return fmt.Sprintf("[files]\nsoftware = [%q]\n", installed(t, "clients"))
}

// client is a user of a head with two nodes, who has the scripts in testdata.
func client(t *testing.T) labtest.User {
	t.Parallel()
	r := labtest.New(t, programs)
	alice := r.AddUser("alice")
	r.Serve(withClients(t))
	r.Agent("n1", "--cpus", "2", "--mem", "4G")
	r.Agent("n2", "--cpus", "2", "--mem", "4G")
	scripts, _ := filepath.Glob("testdata/*")
	for _, script := range scripts {
		text, err := os.ReadFile(script)
		r.Must(err)
		alice.Write("work/"+filepath.Base(script), string(text))
	}
	return alice
}

func inWork(line string) string {
	return withOurNames() + "export USER=alice; cd work; " + line
}

func python(t *testing.T, script string) string {
	return inWork("export PATH=" + installed(t, "clients") + "/bin:$PATH; python " + script)
}

func TestSubmitit(t *testing.T) {
	alice := client(t)
	labtest.Equal(alice.Room, "its results", alice.Shell(python(t, "with_submitit.py")), "[0, 1, 4, 9, 16]\n[(0, 2, 'n1'), (1, 2, 'n2')]\nFAILED\nCANCELLED\n")
}

func TestSubmititsJobOutlastsTheMorning(t *testing.T) {
	alice := client(t)
	lessonIn(alice.Room, time.Hour)
	alice.Must(alice.Configure(withClients(t) + timetabled))
	alice.Until("the room", func() bool { return strings.Contains(alice.Run("rooms"), "lab") })
	alice.Root().Shell(withOurNames() + "nightgrid room confirm-clock; nightgrid node approve n1 --room lab; nightgrid node drain n2")

	var printed strings.Builder
	script := alice.Cmd("/bin/sh", "-ec", python(t, "overnight.py"))
	script.Stdout, script.Stderr = &printed, &printed
	process, err := alice.Start(script)
	alice.Must(err)
	alice.Until("the job to count", func() bool { return alice.Read("work/counting") != "" })
	lessonIn(alice.Room, 45*time.Second)
	alice.Until("the lesson", func() bool { return strings.Contains(alice.Run("rooms"), "desktop") })
	labtest.Equal(alice.Room, "the queue in the lesson", alice.Shell(withOurNames()+"squeue -h -o '%i %T'"), "1 PENDING\n")
	alice.Write("work/evening", "")
	alice.Until("the script to end", func() bool {
		select {
		case <-process.Ended():
			return true
		default:
			return false
		}
	})
	labtest.Equal(alice.Room, "its result", printed.String(), "job 1 carried on from its checkpoint: True COMPLETED\n")
}

func TestDaskJobqueue(t *testing.T) {
	alice := client(t)
	labtest.Equal(alice.Room, "its results", alice.Shell(python(t, "with_dask.py")), "328350 ['n1', 'n2']\n")
	alice.Until("its workers to be cancelled", func() bool { return alice.Shell(withOurNames()+"squeue -h") == "" })
}

func TestParsl(t *testing.T) {
	alice := client(t)
	labtest.Equal(alice.Room, "its results", alice.Shell(python(t, "with_parsl.py")), "285 {'1'} ['RUNNING']\n")
	alice.Until("its block to be cancelled", func() bool { return alice.Shell(withOurNames()+"squeue -h") == "" })
}

func TestSnakemake(t *testing.T) {
	for name, options := range map[string]string{"cluster": "--cluster 'sbatch -c {threads} -t 5'", "slurm": "--slurm --default-resources runtime=5 \"slurm_extra='--qos high'\""} {
		t.Run(name, func(t *testing.T) {
			alice := client(t)
			alice.Shell(inWork("/usr/bin/snakemake --jobs 3 " + options))
			labtest.Equal(alice.Room, "its result", alice.Read("work/all.txt"), "a in a job\nb in a job\nc in a job\n")
			alice.Until("its four jobs to complete", func() bool {
				return alice.Shell(withOurNames()+"sacct -XnP -o state") == strings.Repeat("COMPLETED\n", 4)
			})
		})
	}
}
