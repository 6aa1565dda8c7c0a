package workload

import (
	"bytes"
	"compress/gzip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	log = `; MaxProcs: 8
1 10 -1 100 2 -1 -1 4 200 -1 1 7 -1 -1 -1 -1 -1 -1
2 30 -1 50.5 3 -1 -1 -1 -1 -1 1 8 -1 -1 -1 -1 -1 -1
3 40 -1 -1 -1 -1 -1 1 60 -1 5 8 -1 -1 -1 -1 -1 -1
`
	matrix   = "2 2\n1 2\n3 4\n1 2 5\n"
	recorded = `{"workflow": {"specification": {"files": [{"id": "f", "sizeInBytes": 117440512}],
"tasks": [{"id": "a", "children": ["b"], "outputFiles": ["f"]}, {"id": "b", "inputFiles": ["f"]}]},
"execution": {"tasks": [{"id": "a", "runtimeInSeconds": 2}, {"id": "b", "runtimeInSeconds": 3}]}}}`
)

func read(text string) (*Workload, error) { return Read(strings.NewReader(text), "f") }

func zipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func TestALogReadsAlikeHoweverItWasSaved(t *testing.T) {
	want, err := read(log)
	if err != nil || len(want.Jobs) != 2 || want.Skipped != 1 || len(want.Rooms[0].Machines) != 8 {
		t.Fatalf("Read() = %+v, %v; want 2 jobs, 1 skipped and 8 processors", want, err)
	}
	if a, b := want.Jobs[0], want.Jobs[1]; a.Job.Spec.CPUs != 4 || a.Job.Spec.Time != 200*time.Second || b.Job.Spec.CPUs != 3 || b.At != 20*time.Second || b.Runs[0] != 50500*time.Millisecond {
		t.Errorf("the jobs are %+v with %+v, and %+v with %+v", a, a.Job.Spec, b, b.Job.Spec)
	}
	for _, text := range []string{
		zipped(log), "\ufeff" + log, "Our jobs\n\n" + log, strings.ToLower(log), strings.ReplaceAll(log, "\n", "\r\n\r\n"),
		strings.ReplaceAll(log, " ", "\t"), strings.ReplaceAll(log, " ", ","), strings.ReplaceAll(log, " ", ";"),
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Read(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestGraphsHaveTheirTimesAndTransfers(t *testing.T) {
	for text, want := range map[string][]time.Duration{matrix: {1, 3, 5}, recorded: {2, 3, 1}} {
		work, err := read(text)
		if err != nil {
			t.Fatal(err)
		}
		runs, edge := work.Jobs[0].Runs, work.Jobs[0].Job.Workflow[1].After[0]
		if got := []time.Duration{runs[0] / time.Second, runs[1] / time.Second, edge.Transfer / time.Second}; !slices.Equal(got, want) {
			t.Errorf("Read(%q) gives runs and a transfer of %d s, want %d", text, got, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "it is no log",
		zipped(log)[:40]:                        "cut short",
		log + "4 50 -1":                         "line 5 has 3 fields",
		strings.Replace(log, "50.5", "50,5", 1): `line 3: field 4 is "50,5"`,
		strings.Replace(log, "100", "1e300", 1): "line 2: field 4",
		"2 2\n1 2 3":                            "need 4 times, and it has 3",
		"999999 999999":                         "line 1: a task matrix starts with",
		matrix + "2 1 5":                        `wait for one another: "1" after "2" after "1"`,
		recorded[:100]:                          "line 2: ",
		strings.Replace(recorded, `{"id": "b", "i`, `{"id": "b", "parents": ["z"], "i`, 1): `comes after "z", and there is no such task`,
		strings.Replace(recorded, `["b"]`, `["z"]`, 1):                                     `comes before "z", and there is no such task`,
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read(%q) = %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{log, matrix, recorded} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		work, err := read(text)
		if err != nil {
			return
		}
		for _, s := range work.Jobs {
			if _, err := s.Job.Workflow.Order(); err != nil || s.At < 0 || s.Job.Spec.CPUs < 1 || len(s.Runs) != s.Job.Array.Len() || slices.Min(s.Runs) < 0 {
				t.Fatalf("Read(%q) gave a job that cannot run: %+v, %v", text, s, err)
			}
		}
	})
}

func FuzzParseMachines(f *testing.F) {
	f.Add("20x4@1.5+10x2,30")
	f.Fuzz(func(t *testing.T, text string) {
		rooms, _ := ParseMachines(text)
		for _, r := range rooms {
			if len(r.Machines) == 0 || slices.ContainsFunc(r.Machines, func(m Machine) bool { return m.CPUs < 1 || !(m.Speed > 0) }) {
				t.Fatalf("ParseMachines(%q) gave %+v", text, r)
			}
		}
	})
}
