package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"

	"nightgrid/scheduler/simulator"
)

func (b bench) simulate(args ...string) (result simulator.Result) {
	must(json.Unmarshal(get(exec.CommandContext(b.ctx, b.program, append([]string{"simulate", "--json"}, args...)...).Output()), &result))
	return result
}

func samples(dir string) []string {
	return get(filepath.Glob(filepath.Join(os.Getenv("NIGHTGRID_SAMPLES"), dir, "*")))
}

func (b bench) schedules() {
	if b.schedulersParts(); len(samples("traces")) == 0 {
		fmt.Fprintln(os.Stderr, "The other schedules are left out; set NIGHTGRID_SAMPLES to the directory with traces, task-matrices and workflows.")
		return
	}
	b.logs()
	b.matrices()
	b.workflows()
	b.nights()
}

func (b bench) logs() {
	heading("Logs", "EASY")
	for _, log := range samples("traces") {
		ours, easy := b.simulate(log), b.simulate(log, "--policy", "easy")
		ratio(filepath.Base(log)+": mean bounded slowdown", "", ours.Slowdown, easy.Slowdown, "0.5 x")
		ratio("Its longest wait", "h", ours.MaxWait/3600, easy.MaxWait/3600, "2 x")
	}
}

func (b bench) matrices() {
	// As Gogos et al. published them in 2016.
	bestKnown := map[string]float64{"u_c_hihi.0": 7358943, "u_i_hihi.0": 2924720, "u_i_hilo.0": 73202, "u_s_lohi.0": 121001}
	heading("Makespans of independent tasks", "Beside")
	for _, matrix := range samples("task-matrices") {
		ours, name := b.simulate(matrix).Makespan, filepath.Base(matrix)
		ratio(name+", beside Min-Min", "s", ours, b.simulate(matrix, "--policy", "min-min").Makespan, "1 x")
		if best, known := bestKnown[name]; known {
			ratio("That, beside the best known", "s", ours, best, "1.05 x on average")
		}
	}
}

func (b bench) workflows() {
	const seeds = 20
	fmt.Print("\n| Workflows, over HEFT's makespan | Nightgrid | HEFT with no trouble | Target |\n|---|---|---|---|\n")
	for _, machines := range []string{"5@3.5+5@2+10", "4@3.5+6", "10", "10x4+10x4@2"} {
		var ours, untroubled, runs float64 // sums of logarithms
		for _, workflow := range samples("workflows") {
			calm := b.simulate(workflow, "--machines", machines, "--policy", "heft").Makespan
			for seed := range seeds {
				trouble := []string{workflow, "--machines", machines, "--error", "2", "--lose", "10%", "--seed", fmt.Sprint(seed)}
				heft := b.simulate(append(trouble, "--policy", "heft")...).Makespan
				ours, untroubled, runs = ours+math.Log(b.simulate(trouble...).Makespan/heft), untroubled+math.Log(calm/heft), runs+1
			}
		}
		fmt.Printf("| `%s` | %.2f | %.2f | 0.8 |\n", machines, math.Exp(ours/runs), math.Exp(untroubled/runs))
	}
}

func (b bench) nights() {
	fmt.Print("\n| Nights | PCs | Finished (target 90 %) | Thrown away (1 %) | Requeueing alone: finished | Thrown away |\n|---|---|---|---|---|---|\n")
	for _, log := range samples("traces") {
		for _, machines := range []string{"4x4", "40x4"} {
			night := []string{log, "--machines", machines, "--hours", "Mon-Fri 07:00-19:00", "--single-node", "--full-queue"}
			ours, awake := b.simulate(night...), b.simulate(append(night, "--without", "sleep")...)
			fmt.Printf("| %s | %s | %.1f %% | %.1f %% | %.1f %% | %.1f %% |\n", filepath.Base(log), machines, 100*ours.Utilisation, 100*ours.ThrownAway, 100*awake.Utilisation, 100*awake.ThrownAway)
		}
	}
}

func (b bench) schedulersParts() {
	const seeds = 3
	fmt.Print("\n| The scheduler without | Load | Mean response | Utilisation | Balance |\n|---|---|---|---|---|\n")
	for _, load := range []string{"1", "1.5"} {
		for _, without := range []string{"", "rooms", "io", "replanning", "rooms,io,replanning"} {
			var response, utilisation, balance float64
			for seed := range seeds {
				r := b.simulate("--sample", "--fail-every", "3d", "--load", load, "--seed", fmt.Sprint(seed), "--without", without)
				response, utilisation, balance = response+r.MeanResponse/seeds, utilisation+r.Utilisation/seeds, balance+r.Balance/seeds
			}
			fmt.Printf("| %s | %s | %.1f min | %.1f %% | %.3f |\n", cmp.Or(without, "nothing"), load, response/60, 100*utilisation, balance)
		}
	}
}
