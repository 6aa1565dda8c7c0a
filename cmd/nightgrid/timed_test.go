package main

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"nightgrid/internal/slurm"
	"nightgrid/qemu-tests/timed"
)

func leaves(group *cobra.Command) (names []string) {
	for _, cmd := range group.Commands() {
		if names = append(names, leaves(cmd)...); !cmd.HasSubCommands() {
			names = append(names, strings.TrimPrefix(cmd.CommandPath(), "nightgrid "))
		}
	}
	return names
}

func TestTheBenchmarkTimesEverything(t *testing.T) {
	var description struct{ Paths map[string]map[string]any }
	if err := json.Unmarshal([]byte(contentOf(t, checkout+"docs/openapi.json")), &description); err != nil {
		t.Fatal(err)
	}
	offered := slices.Concat(leaves(commands()), slurm.Names(), []string{"completion"})
	for path, methods := range description.Paths {
		for method := range methods {
			offered = append(offered, strings.ToUpper(method)+" "+path)
		}
	}
	pages := regexp.MustCompile(`const pages = .*\{(.*)\}`).FindStringSubmatch(contentOf(t, checkout+"internal/dashboard/assets/app.js"))
	for page := range strings.SplitSeq(pages[1], ", ") {
		offered = append(offered, "#/"+page)
	}

	covered := map[string]bool{}
	for _, c := range append(timed.Commands(), timed.Calls()...) {
		name, _, _ := strings.Cut(c.Name, " --")
		covered[name] = true
	}
	for _, address := range timed.Pages() {
		page, _, _ := strings.Cut(address, "?")
		covered["#/"+page] = true
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(offered)), slices.Sorted(maps.Keys(covered))); diff != "" {
		t.Errorf("qemu-tests/timed must have a case for each command, call and page (-lacking +unknown):\n%s", diff)
	}
}
