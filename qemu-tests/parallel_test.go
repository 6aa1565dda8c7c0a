package qemutests

import (
	_ "embed"
	"flag"
	"os"
	"strings"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

var withMPI = flag.Bool("mpi", false, "run TestMPI, which takes minutes")

//go:embed testdata/sum.c
var sumProgram string

func withCommands(script string) string {
	return "PATH=" + programs + ":" + programs + "/slurm:$PATH; " + script
}

// steps has each PC give a job's tasks their share of it, and a terminal.
func steps(c classroom) {
	labtest.Equal(c.Room, "the tasks' nodes and CPUs", c.alice.Shell(withCommands(`srun -n 3 sh -c 'echo $(hostname) $(nproc)' | sort`)), "pc-000001 1\nteacher 2\nteacher 2\n")
	c.Contains(c.alice.Run("run", "--pty", "tty"), "/dev/pts/0")
}

func TestMPI(t *testing.T) {
	if !*withMPI {
		t.Skip("`make mpi-test` runs it")
	}
	r := newRoom(t)
	c := classroom{Room: r, alice: r.AddUser("alice"), root: r.Root()}
	_, err := images.DefaultCache().EnsureCRIU(t.Context(), images.AMD64, os.Stderr)
	r.Must(err)
	r.Serve(lab.Serial+lab.Alone, append(lab.OwnNetwork(), "--enrol", "1h")...)
	c.bios, c.uefi = r.Boot(lab.Model{Firmware: lab.BIOS}), r.Boot(lab.Model{Firmware: lab.UEFI, CPUs: 2})
	c.alice.Write("sum.c", sumProgram)
	c.alice.Shell("mpicc.mpich -o mpich sum.c; mpicc.openmpi -o openmpi sum.c")
	r.Node(c.bios, api.Ready)
	r.Node(c.uefi, api.Ready)
	c.run(t, "MPICH", func(c classroom) {
		sums(c, "srun -n 3 ./mpich met-by-srun", "3")
		sums(c, "nightgrid run --nodes 2 mpirun.mpich ./mpich met-by-mpirun", "2")
	})
	c.run(t, "OpenMPI", func(c classroom) {
		sums(c, "sbatch -W -n 3 -o sum.out --wrap 'mpirun.openmpi ./openmpi' > id; cat sum.out", "3")
	})
	c.run(t, "HPL", linpack)
	c.run(t, "StepSleeps", stepSleeps)
	c.run(t, "Promise6OutOfMemory", func(c classroom) {
		end := c.alice.Wait(c.alice.Submit("--nodes", "2", "--mem", "80M", "srun", "sh", "-c", "[ $SLURM_NODEID = 0 ] && sleep 600 || tail /dev/zero"))
		labtest.Equal(c.Room, "the state of a job that outgrew its second node", end.State, job.OutOfMemory)
	})
	c.run(t, "Promise5CablePulled", rankCutOff)
}

func sums(c classroom, line, ranks string) {
	labtest.Equal(c.Room, line, c.alice.Shell(withCommands(line)), ranks+" ranks on 2 machines: 500500\n")
}

func linpack(c classroom) {
	c.alice.Shell("sed '6s/^1000/400/; 11s/^2/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt")
	// If OpenBLAS is installed, it takes QEMU's CPU for an Opteron, and uses instructions that it lacks.
	c.alice.Shell("OPENBLAS_CORETYPE=Nehalem " + c.Program + " run --nodes 2 mpirun.openmpi hpcc")
	c.Contains(c.alice.Read("hpccoutf.txt"), "\nCommWorldProcs=2\n", "\nSuccess=1\n")
	c.Contains(c.alice.Shell("grep '^||Ax-b||_oo/' hpccoutf.txt"), "PASSED")
	c.T.Logf("%s; the PCs' scores are %.3f and %.3f Gflop/s", strings.TrimSpace(c.alice.Shell("grep ^HPL_Tflops hpccoutf.txt")), c.Node(c.bios, api.Ready).Gflops, c.Node(c.uefi, api.Ready).Gflops)
}

// stepSleeps moves a job to the other PC in the middle of a step.
func stepSleeps(c classroom) {
	undo := c.only(c.bios)
	id := strings.TrimSpace(c.alice.Shell(withCommands(`sbatch --parsable -o slept --wrap "srun -l sh -c 'echo before \$NIGHTGRID_ATTEMPT; until [ -e go ]; do sleep 1; done; echo after'; srun printenv SLURM_STEP_ID"`)))
	c.Until("the step to start", func() bool { return c.alice.Read("slept") != "" })
	undo()
	defer c.only(c.uefi)()
	c.Until("the job to wake", func() bool { return c.alice.Job(id).Attempts == 2 })
	c.alice.Write("go", "")
	labtest.Equal(c.Room, "the job's state", c.alice.Wait(id).State, job.Completed)
	labtest.Equal(c.Room, "its output", c.alice.Read("slept"), "0: before 1\n0: after\n1\n")
}

// rankCutOff has the PC come back with its rank still frozen.
func rankCutOff(c classroom) {
	id := c.alice.Submit("--nodes", "2", "srun", "sh", "-c", "echo $NIGHTGRID_ATTEMPT >> log; echo up $SLURM_PROCID; while [ $NIGHTGRID_ATTEMPT = 1 ]; do sleep 1; echo more >> log; done")
	c.alice.UntilPrinted(id, "up 0")
	c.alice.UntilPrinted(id, "up 1")
	c.Must(c.bios.Unplug())
	c.Until("the job to be queued again", func() bool { return c.alice.Job(id).State != job.Running })
	c.Contains(c.alice.Job(id).Reason, "its node pc-000001 was lost")
	c.Must(c.bios.Plug())
	labtest.Equal(c.Room, "the job's state", c.alice.Wait(id).State, job.Completed)
	labtest.Equal(c.Room, "the file that both attempts appended to", c.alice.Read("log"), "2\n2\n")
}
