package main

import (
	"fmt"
	"os"
	"strconv"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
)

// launches gives the milliseconds that each way to start tasks takes.
func (s batchSystem) launches() (took []float64) {
	const runs = 20
	each := func(line string) float64 {
		s.shell(line)
		return medianOf(3, func() float64 {
			printed, _ := s.shell(line)
			return get(strconv.ParseFloat(printed, 64)) / 1e6 / runs
		})
	}
	timed := func(line string) string {
		return "before=$(date +%s%N); " + repeat(runs, line) + "; echo $(($(date +%s%N) - before))"
	}
	return []float64{
		each(timed("srun -n 8 /bin/true")), each(timed("srun -n 64 /bin/true")),
		each("salloc -Q -n 8 sh -ec '" + timed("srun /bin/true") + "'"),
		each("sbatch -W -n 8 -o took --wrap '" + timed("srun /bin/true") + "' > /dev/null; cat took"),
	}
}

func (b bench) steps() {
	slurm, done := b.slurm()
	theirs := slurm.launches()
	done()
	system, done := b.oneNode()
	defer done()
	ours := b.asSlurm(system).launches()
	heading("Starting tasks", "Slurm")
	for i, name := range []string{"`srun -n 8 true`", "`srun -n 64 true`", "A step of 8 under `salloc`", "A step of 8 in a batch script"} {
		ratio(name, "ms", ours[i], theirs[i], "")
	}
}

// linpack has one rank on each of two nodes, which share this machine.
func (b bench) linpack() {
	const (
		input = "sed '6s/^1000/1400/; 11s/^2/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt"
		// Both use TCP, as between machines, and leave the choice of cores to the kernel.
		mpirun  = "mpirun.openmpi --allow-run-as-root --bind-to none --mca btl tcp,self"
		verdict = " hpcc > /dev/null; grep -q ^Success=1 hpccoutf.txt; sed -n s/^HPL_Tflops=//p hpccoutf.txt; rm hpccoutf.txt"
	)
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, "", "--listen", lab.HeadAddress+":7170"), os.Mkdir(room.Path("work"), 0o755))
	var score, inside, outside float64
	for number := 1; number <= 2; number++ {
		_, _, err := room.JoinFromSwitch(b.ctx, number, "--cpus", "1")
		must(err)
		score += get(room.AwaitNode(b.ctx, fmt.Sprint("node", number), api.Ready)).Gflops
	}
	system := b.ours(room)
	system.shell(input)
	for range 3 {
		inside = max(inside, 1000*system.number("$NG run --nodes 2 "+mpirun+verdict))
		outside = max(outside, 1000*system.number(mpirun+" --oversubscribe -n 2"+verdict))
	}
	heading("HPL on two nodes", "Beside")
	ratio("A plain mpirun", "Gflop/s", inside, outside, "")
	ratio("The sum of the nodes' scores", "Gflop/s", inside, score, "")
}
