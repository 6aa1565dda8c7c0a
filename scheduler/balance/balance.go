// Package balance shares independent tasks among unequal machines, so that the
// last one ends early. costs[task][machine] is a run time, free[machine] is when
// a machine can begin, and a plan gives each task's machine.
package balance

import (
	"cmp"
	"slices"
)

// Unfit is the cost of a task on a machine that cannot run it.
const Unfit = 1e12

// MinMin places the task that can end soonest, again and again. It also gives
// the order in which it took them.
func MinMin(costs [][]float64, free []float64) (plan, order []int) {
	loads, cheapest := slices.Clone(free), make([][]int, len(free))
	for machine := range cheapest {
		for task := range costs {
			cheapest[machine] = append(cheapest[machine], task)
		}
		slices.SortStableFunc(cheapest[machine], func(a, b int) int { return cmp.Compare(costs[a][machine], costs[b][machine]) })
	}
	plan = slices.Repeat([]int{-1}, len(costs))
	for range costs {
		best, end := -1, 0.0
		for machine := range cheapest {
			for plan[cheapest[machine][0]] >= 0 {
				cheapest[machine] = cheapest[machine][1:]
			}
			if here := loads[machine] + costs[cheapest[machine][0]][machine]; best < 0 || here < end {
				best, end = machine, here
			}
		}
		plan[cheapest[best][0]], loads[best], order = best, end, append(order, cheapest[best][0])
	}
	return plan, order
}

// Improve moves and swaps tasks for as long as that relieves the machine whose
// tasks end last. It never makes the plan longer.
func Improve(costs [][]float64, free []float64, plan []int) {
	loads, counts := slices.Clone(free), make([]int, len(free))
	shift := func(task, sign int) {
		loads[plan[task]] += float64(sign) * costs[task][plan[task]]
		counts[plan[task]] += sign
	}
	move := func(task, machine int) {
		shift(task, -1)
		plan[task] = machine
		shift(task, 1)
	}
	for task := range plan {
		shift(task, 1)
	}
	for range 4 * len(plan) {
		last := plan[0]
		for machine, load := range loads {
			if counts[machine] > 0 && load > loads[last] {
				last = machine
			}
		}
		task, machine, other := relief(costs, loads, plan, last)
		if task < 0 {
			return
		}
		if move(task, machine); other >= 0 {
			move(other, last)
		}
	}
}

// relief finds a task to take off the last machine, where it goes, and maybe one
// that comes back. It pays the least added work for each second gained.
func relief(costs [][]float64, loads []float64, plan []int, last int) (bestTask, bestMachine, bestOther int) {
	bestTask = -1
	var least float64
	weigh := func(task, machine, other int, left, grown float64) {
		gain := loads[last] - max(left, grown)
		if gain <= loads[last]*1e-9 {
			return
		}
		if price := (grown - loads[machine]) / (loads[last] - left); bestTask < 0 || price < least {
			bestTask, bestMachine, bestOther, least = task, machine, other, price
		}
	}
	for task, on := range plan {
		if on != last {
			continue
		}
		row := costs[task]
		without := loads[last] - row[last]
		for machine, load := range loads {
			if machine != last {
				weigh(task, machine, -1, without, load+row[machine])
			}
		}
		for other, machine := range plan {
			if machine != last && costs[other][last] < row[last] {
				weigh(task, machine, other, without+costs[other][last], loads[machine]+row[machine]-costs[other][machine])
			}
		}
	}
	return bestTask, bestMachine, bestOther
}
