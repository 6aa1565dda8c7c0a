// Package speed measures how fast a node computes.
package speed

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/lapack/gonum"
)

const (
	// order is below the size at which gonum would use more than one CPU.
	order = 64
	// budget is all that a first boot spends on it.
	budget = 30 * time.Millisecond
)

// Measure gives one CPU's floating-point operations a second in HPL's kernel:
// it solves a dense system by LU factorisation with partial pivoting. The best
// of many short runs, by the thread's own clock, is the same on a busy machine.
func Measure() float64 {
	const operations = 2*order*order*order/3 + 2*order*order
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	best, matrix, right := budget, make([]float64, order*order), make([]float64, order)
	for first, runs := threadTime(), 0; runs < 2 || threadTime()-first < budget; runs++ {
		fill(matrix, right)
		began := threadTime()
		solve(matrix, right)
		if took := threadTime() - began; took > 0 && (runs == 0 || took < best) {
			best = took
		}
	}
	return operations / best.Seconds()
}

// fill makes a system whose solution is all ones.
func fill(matrix, right []float64) {
	clear(right)
	state := uint32(1)
	for i := range matrix {
		state = state*1664525 + 1013904223
		matrix[i] = float64(state)/(1<<32) - 0.5
		right[i/order] += matrix[i]
	}
}

// solve leaves the solution in right.
func solve(matrix, right []float64) {
	var pivots [order]int
	lapack := gonum.Implementation{}
	lapack.Dgetf2(order, order, matrix, order, pivots[:])
	lapack.Dgetrs(blas.NoTrans, order, 1, matrix, order, pivots[:], right, 1)
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // every kernel has it
	return time.Duration(now.Nano())
}
