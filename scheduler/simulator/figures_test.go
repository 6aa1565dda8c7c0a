package simulator

import (
	"cmp"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"nightgrid/internal/room"
	"nightgrid/internal/samples"
	"nightgrid/scheduler"
	"nightgrid/scheduler/workload"
)

// These benchmarks give the figures of docs/scheduling.md.

func eachSample(b *testing.B, dir string, measure func(*testing.B, *workload.Workload)) {
	files, _ := filepath.Glob(filepath.Join(samples.Path(b, dir), "*"))
	for _, file := range files {
		b.Run(filepath.Base(file), func(b *testing.B) {
			for work := readFile(b, file); b.Loop(); {
				measure(b, work)
			}
		})
	}
}

func BenchmarkLogs(b *testing.B) {
	eachSample(b, "traces", func(b *testing.B, work *workload.Workload) {
		for _, policy := range []Policy{EASY, Default} {
			result := run(b, work, Options{Policy: policy})
			b.ReportMetric(result.Slowdown, string(policy)+"-slowdown")
			b.ReportMetric(result.MaxWait/3600, string(policy)+"-longest-h")
		}
	})
}

// nights is a full queue of a log's single-node jobs, in a room that is free for 12 hours a night and at weekends.
func nights(t testing.TB, work *workload.Workload, site string, options Options) Result {
	t.Helper()
	hours, _ := room.ParseHours("Mon-Fri 07:00-19:00")
	options.Rooms, options.FullQueue = machines(t, site), true
	options.Rooms[0].Hours = hours
	work, err := work.SingleNode(options.Rooms)
	if err != nil {
		t.Fatal(err)
	}
	result, err := Run(t.Context(), work, options)
	if err != nil || result.Unfinished > 0 && options.Without == 0 {
		t.Fatalf("Run(%+v) = %+v, %v", options, result, err)
	}
	return result
}

func BenchmarkNights(b *testing.B) {
	eachSample(b, "traces", func(b *testing.B, work *workload.Workload) {
		for _, site := range []string{"4x4", "40x4"} {
			for name, without := range map[string]scheduler.Ability{"sleep": 0, "requeue": scheduler.Sleeping} {
				result := nights(b, work, site, Options{Without: without})
				b.ReportMetric(100*result.Utilisation, site+"-"+name+"-finished-%")
				b.ReportMetric(100*result.ThrownAway, site+"-"+name+"-thrown-%")
			}
		}
	})
}

func BenchmarkMatrices(b *testing.B) {
	eachSample(b, "task-matrices", func(b *testing.B, work *workload.Workload) {
		for _, policy := range []Policy{MinMin, Default} {
			b.ReportMetric(run(b, work, Options{Policy: policy}).Makespan, string(policy)+"-s")
		}
	})
}

func BenchmarkWorkflows(b *testing.B) {
	for _, site := range []string{"5@3.5+5@2+10", "4@3.5+6", "10", "10x4+10x4@2"} {
		b.Run(site, func(b *testing.B) {
			rooms := machines(b, site)
			rooms[0].Bandwidth = scheduler.Gigabit
			for b.Loop() {
				b.ReportMetric(againstHEFT(b, rooms, 20, byDefault), "default")
				b.ReportMetric(againstHEFT(b, rooms, 20, func(Options) Options { return Options{Policy: HEFT, Rooms: rooms} }), "untroubled")
			}
		})
	}
}

func BenchmarkParts(b *testing.B) {
	const seeds, replanning = 3, scheduler.Waiting | scheduler.Moving
	for _, load := range []float64{1, 1.5} {
		for _, part := range []struct {
			name    string
			without scheduler.Ability
		}{{"", 0}, {"rooms", scheduler.RoomChoice}, {"io", scheduler.IOAwareness}, {"replanning", replanning}, {"all", scheduler.RoomChoice | scheduler.IOAwareness | replanning}} {
			b.Run(fmt.Sprintf("load=%v/without=%s", load, cmp.Or(part.name, "nothing")), func(b *testing.B) {
				for b.Loop() {
					var response, utilisation, balance float64
					for seed := range uint64(seeds) {
						r := run(b, workload.Sample(seed), Options{Without: part.without, Load: load, FailEvery: 72 * time.Hour, Seed: seed})
						response, utilisation, balance = response+r.MeanResponse, utilisation+r.Utilisation, balance+r.Balance
					}
					b.ReportMetric(response/seeds/60, "response-min")
					b.ReportMetric(utilisation/seeds, "utilisation")
					b.ReportMetric(balance/seeds, "balance")
				}
			})
		}
	}
}
