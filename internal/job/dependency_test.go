package job

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseDependencies(t *testing.T) {
	for text, want := range map[string]string{
		"12": "[ok:12]", "Failed:12, 13_2,any:14": "[failed:12 failed:13_2 any:14]", "afternotok:1:2": "[failed:1 failed:2]",
		"ok:": "lacks a job's id", "": "lacks a job's id", "done:12": `"done" is neither`,
	} {
		if got := fmt.Sprint(ParseDependencies(text)); !strings.Contains(got, want) {
			t.Errorf("ParseDependencies(%q) = %s, want %s", text, got, want)
		}
	}
}

func FuzzParseDependencies(f *testing.F) {
	f.Add("failed:12,13_2,any:14")
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := ParseDependencies(text)
		for _, d := range list {
			if again, err := ParseDependencies(d.String()); err != nil || again[0].String() != d.String() {
				t.Errorf("ParseDependencies(%q) = %v, %v", d, again, err)
			}
		}
	})
}
