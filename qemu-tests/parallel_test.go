package qemutests

import (
	_ "embed"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
)

//go:embed testdata/sum.c
var sumProgram string

func TestTry(t *testing.T) {
	r := newRoom(t)
	alice := r.AddUser("alice")
	r.Serve(lab.Serial+lab.Alone, append(lab.OwnNetwork(), "--enrol", "1h")...)
	a, b := r.Boot(lab.Model{Firmware: lab.BIOS}), r.Boot(lab.Model{Firmware: lab.UEFI, CPUs: 2})
	alice.Write("sum.c", sumProgram)
	alice.Shell("mpicc.mpich -o mpich sum.c; mpicc.openmpi -o openmpi sum.c; sed '6s/1000/200/; 11s/2/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt")
	r.Node(a, api.Ready)
	r.Node(b, api.Ready)
	for _, line := range []string{"nightgrid nodes --json", "srun -n 3 hostname", "srun -n 3 ./mpich", "nightgrid run --nodes 2 mpirun.openmpi ./openmpi", "nightgrid run --nodes 2 mpirun.mpich ./mpich",
		"nightgrid run --nodes 2 mpirun.openmpi hpcc; grep -e ^HPL_T -e PASSED -e FAILED -e ^Succ -e ^CommW hpccoutf.txt"} {
		s := time.Now()
		res := alice.Exec("/bin/sh", "-c", "PATH="+programs+":"+programs+"/slurm:$PATH; timeout 70 "+line)
		t.Logf("%s: %v %+v", line, time.Since(s), res)
	}
}
