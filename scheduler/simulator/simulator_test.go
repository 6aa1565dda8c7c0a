package simulator

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"nightgrid/internal/job"
	"nightgrid/internal/room"
	"nightgrid/internal/samples"
	"nightgrid/scheduler"
	"nightgrid/scheduler/workload"
)

func readFile(tb testing.TB, name string) *workload.Workload {
	tb.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		tb.Fatal(err)
	}
	return read(tb, string(text))
}

func read(tb testing.TB, text string) *workload.Workload {
	tb.Helper()
	work, err := workload.Read(strings.NewReader(text), "the input")
	if err != nil {
		tb.Fatal(err)
	}
	return work
}

func run(tb testing.TB, work *workload.Workload, options Options) Result {
	tb.Helper()
	result, err := Run(tb.Context(), work, options)
	if err != nil || result.Unfinished > 0 {
		tb.Fatalf("Run(%+v) = %+v, %v", options, result, err)
	}
	return result
}

func machines(tb testing.TB, text string) []workload.Room {
	tb.Helper()
	rooms, err := workload.ParseMachines(text)
	if err != nil {
		tb.Fatal(err)
	}
	return rooms
}

func TestTheDefaultHalvesEASYsSlowdownOnKTH(t *testing.T) {
	t.Parallel()
	work := readFile(t, samples.Path(t, "traces/KTH-SP2.easy.swf.gz"))
	easy, ours := run(t, work, Options{Policy: EASY}), run(t, work, Options{})
	if math.Abs(easy.Slowdown/92.58-1) > 0.01 || math.Round(easy.MaxWait/3600) != 73 {
		t.Errorf("EASY gives %+v, want the published slowdown of 92.58 and a longest wait of 73 h", easy)
	}
	if ours.Slowdown > easy.Slowdown/2 || ours.MaxWait > 2*easy.MaxWait {
		t.Errorf("the default gives %+v, and EASY %+v", ours, easy)
	}
}

func TestMatricesComeWithinFivePercentOfTheBestKnown(t *testing.T) {
	t.Parallel()
	for name, known := range map[string]struct{ minMin, best float64 }{"u_c_hihi.0": {8460675, 7358943}, "u_i_hihi.0": {3513919, 2924720}} {
		work := readFile(t, samples.Path(t, "task-matrices/"+name))
		if got := run(t, work, Options{Policy: MinMin}).Makespan; math.Abs(got-known.minMin) > 1 {
			t.Errorf("%s: Min-Min takes %v, want %v", name, got, known.minMin)
		}
		if got := run(t, work, Options{}).Makespan; got > 1.05*known.best {
			t.Errorf("%s: the default takes %v, and the best known %v", name, got, known.best)
		}
	}
}

func TestHEFTTakes80OnItsPapersExample(t *testing.T) {
	const example = "10 3;14 16 9;13 19 18;11 13 19;13 8 17;12 13 10;13 16 9;7 15 11;5 11 14;18 12 20;21 7 16;" +
		"1 2 18;1 3 12;1 4 9;1 5 11;1 6 14;2 8 19;2 9 16;3 7 23;4 8 27;4 9 23;5 9 13;6 8 15;7 10 17;8 10 11;9 10 13"
	if got := run(t, read(t, strings.ReplaceAll(example, ";", "\n")), Options{Policy: HEFT}).Makespan; got != 80 {
		t.Errorf("the makespan is %v, want 80", got)
	}
}

func TestFourEqualJobsSplitThreeToOne(t *testing.T) {
	for _, limit := range []string{"-1", "700", "7000"} {
		work := read(t, strings.Repeat("1 0 0 700 1 -1 -1 1 "+limit+" -1 1 1\n", 4))
		// The fast node ends its three after 200, 400 and 600 s, and the slow one its one after 700.
		if got := run(t, work, Options{Rooms: machines(t, "1@3.5+1")}); got.Makespan != 700 || got.MeanResponse != 475 {
			t.Errorf("with a limit of %s: %+v, want a makespan of 700 and a mean response of 475", limit, got)
		}
	}
}

func TestPlanningAgainBeatsHEFT(t *testing.T) {
	t.Parallel()
	const seeds = 3
	files, _ := filepath.Glob(filepath.Join(samples.Path(t, "workflows"), "*.json"))
	sum := 0.0
	for _, file := range files {
		work := readFile(t, file)
		for seed := range uint64(seeds) {
			makespan := func(policy Policy) float64 {
				return run(t, work, Options{Policy: policy, Error: 2, Lose: 0.1, Seed: seed}).Makespan
			}
			sum += math.Log(makespan(Default) / makespan(HEFT))
		}
	}
	if ratio := math.Exp(sum / float64(len(files)) / seeds); !(ratio < 0.95) {
		t.Errorf("the default takes %.3f of HEFT's time, want less than 0.95", ratio)
	}
}

func TestEveryPolicyEndsEveryJobAndRepeatsItself(t *testing.T) {
	t.Parallel()
	lessons, _ := room.ParseHours("Mon-Fri 08:00-18:00")
	rapid.Check(t, func(rt *rapid.T) {
		work := &workload.Workload{Rooms: machines(t, "2x2@0.5+1x4,3@2")}
		if rapid.Bool().Draw(rt, "lessons") {
			work.Rooms[0].Hours, work.Rooms[1].Hours = lessons, lessons
		}
		var at, longest time.Duration
		for range rapid.IntRange(1, 12).Draw(rt, "jobs") {
			takes := time.Duration(rapid.IntRange(1, 180).Draw(rt, "minutes")) * time.Minute
			at, longest = at+rapid.SampledFrom([]time.Duration{0, 1, 3, 400}).Draw(rt, "pause")*time.Hour, max(longest, takes)
			spec := &job.Spec{CPUs: rapid.IntRange(1, 4).Draw(rt, "cpus"), Divisible: rapid.Bool().Draw(rt, "divisible"), Time: takes * time.Duration(rapid.IntRange(0, 2).Draw(rt, "limit"))}
			work.Jobs = append(work.Jobs, workload.Submission{At: at, Job: &scheduler.Job{Spec: spec}, Runs: []time.Duration{takes}})
		}
		options := Options{Policy: rapid.SampledFrom([]Policy{Default, FCFS, EASY}).Draw(rt, "policy"), FailEvery: 48 * time.Hour, Seed: rapid.Uint64().Draw(rt, "seed")}
		first, err := Run(t.Context(), work, options)
		if again, _ := Run(t.Context(), work, options); err != nil || first != again {
			rt.Fatalf("Run() = %+v, %v, and then %+v", first, err, again)
		}
		if first.Tasks != len(work.Jobs) || first.TimedOut > 0 || first.Utilisation > 1 || first.Makespan < longest.Seconds()/2 {
			rt.Fatalf("Run() = %+v for %d jobs of up to %v", first, len(work.Jobs), longest)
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

func TestSleepFillsTheNights(t *testing.T) {
	t.Parallel()
	work := readFile(t, filepath.Join(samples.Path(t, "traces"), "SDSC-SP2.easy.swf.gz"))
	work.Jobs = work.Jobs[:3000]
	with, without := nights(t, work, "2x4", Options{}), nights(t, work, "2x4", Options{Without: scheduler.Sleeping})
	if with.Utilisation < 0.9 || with.ThrownAway > 0.01 || without.Utilisation > 0.8 {
		t.Errorf("with sleep %+v, and without %+v", with, without)
	}
}
