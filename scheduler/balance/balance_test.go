package balance

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func makespan(costs [][]float64, free []float64, plan []int) (last float64) {
	loads := slices.Clone(free)
	for task, machine := range plan {
		loads[machine] += costs[task][machine]
		last = max(last, loads[machine])
	}
	return last
}

func TestImproveNeverMakesMinMinsPlanLonger(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		machines := rapid.IntRange(1, 5).Draw(t, "machines")
		row := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 1000), func(n int) float64 { return float64(n) }), machines, machines)
		costs, free := rapid.SliceOfN(row, 1, 30).Draw(t, "costs"), row.Draw(t, "free")
		plan, _ := MinMin(costs, free)
		before := makespan(costs, free, plan)
		if Improve(costs, free, plan); makespan(costs, free, plan) > before {
			t.Fatalf("the plan %v takes %v, and took %v", plan, makespan(costs, free, plan), before)
		}
	})
}
