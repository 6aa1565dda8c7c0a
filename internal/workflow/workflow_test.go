package workflow

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

const example = `
[[task]]
name = "count"
command = """
sort words |
  uniq -c"""
after = "fetch, fetch"
mem = "2G"
features = "AVX2"
estimate_on = { "Lab 1" = "5m" }

[[Task]]
Name = " fetch "
command = ["curl", "-O"]
time = "1h"
`

func TestAFileReadsAlikeWithAnyLineEnds(t *testing.T) {
	want := []api.Step{
		{
			Name: "count", Command: []api.Text{"/bin/sh", "-ec", "sort words |\n  uniq -c"}, After: []string{"fetch", "fetch"},
			Memory: 2 * quantity.GiB, Features: []job.Feature{"avx2"}, EstimateOn: map[string]float64{"lab-1": 300},
		},
		{Name: "fetch", Command: []api.Text{"curl", "-O"}, Seconds: 3600},
	}
	for _, end := range []string{"\n", "\r\n", "\r"} {
		got, err := parse("f", strings.ReplaceAll(example, "\n", end))
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("with lines that end in %q: %v\n%s", end, err, diff)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	task := func(name, more string) string {
		return "[[task]]\nname = '" + name + "'\ncommand = 'true'\n" + more + "\n"
	}
	for text, want := range map[string]string{
		"":                            "it has 0 tasks",
		task("a", "") + task("a", ""): `two tasks are called "a"`,
		task("a", "after = 'a'"):      `"a" after "a"`,
		task("z", "after = 'a'") + task("a", "after = 'b'") + task("b", "after = 'c'") + task("c", "after = 'a'"): `another: "a" after "b" after "c" after "a";`,
		task("align", "") + task("b", "after = ['alignn']"):                                                       `"b" comes after "alignn", and there is no such task; did you mean "align"?`,
		task("a", "") + task("b", "mem = '2'"):                                                                    `f:8: mem: "2" is not a size`,
		task("a", "cpus =\u00a02"):                                                                                "f:4: there is a no-break space",
		task("a", "cpu = 2"):                                                                                      "f:4: unknown key task.cpu; did you mean cpus?",
		task("a", "time = 60"):                                                                                    `f:4: task.time has the wrong kind of value; write it like time = "90m"`,
		task("a", "") + "[[task]]\nname = 'b'":                                                                    "f:5: command: each [[task]] needs one",
		task("a", "after = "+strings.Repeat("[", 1<<20)):                                                          "f:4: ",
	} {
		if _, err := parse("f", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("parse(%.200q) = %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(example)
	f.Fuzz(func(t *testing.T, text string) {
		steps, err := parse("f", text)
		if err != nil {
			return
		}
		graph, _ := Graph(steps)
		if order, err := graph.Order(); err != nil || len(order) != len(steps) {
			t.Errorf("parse(%q) gave a graph that cannot run: %v", text, err)
		}
	})
}
