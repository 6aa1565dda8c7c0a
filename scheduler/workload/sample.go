package workload

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

// Sample makes up a week of a department with four unequal rooms. Of its twelve
// users, five run arrays that compute, four run arrays that read and write, and
// three run jobs across nodes. Nobody declares any traffic.
func Sample(seed uint64) *Workload {
	const (
		week = 7 * 24 * time.Hour
		jobs = 1000
	)
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // seeded on purpose
	work := &Workload{Rooms: []Room{
		{Name: "a", Machines: machines(16, 2, 0.6), Bandwidth: scheduler.Gigabit},
		{Name: "b", Machines: machines(12, 4, 1), Bandwidth: scheduler.Gigabit},
		{Name: "c", Machines: slices.Concat(machines(6, 4, 1), machines(4, 4, 1.5)), Bandwidth: scheduler.Gigabit},
		{Name: "d", Machines: machines(8, 4, 2.5), Bandwidth: scheduler.Gigabit},
	}}
	around := func(usual time.Duration, spread float64) time.Duration {
		return duration(usual.Seconds() * math.Exp(spread*random.NormFloat64()))
	}
	for range jobs {
		user := random.IntN(12)
		spec := &job.Spec{Owner: job.Owner{UID: uint32(user)}, Dir: strconv.Itoa(user), CPUs: 1}
		s := Submission{At: time.Duration(random.Int64N(int64(week))), Job: &scheduler.Job{Spec: spec}}
		usual, tasks := time.Duration(10+15*(user%5))*time.Minute, 1+random.IntN(64)
		switch {
		case user >= 9:
			spec.CPUs, spec.Divisible, tasks = 8<<random.IntN(3), true, 1
		case user >= 5:
			s.Rate, s.Input = 8*quantity.MiB, 2*quantity.GiB
		}
		if tasks > 1 {
			s.Job.Array = job.Array{Spans: []job.Span{{First: 1, Count: tasks, Step: 1}}}
		}
		for range tasks {
			s.Runs = append(s.Runs, around(usual, 0.3))
		}
		work.Jobs = append(work.Jobs, s)
	}
	slices.SortStableFunc(work.Jobs, func(a, b Submission) int { return cmp.Compare(a.At, b.At) })
	return work
}
