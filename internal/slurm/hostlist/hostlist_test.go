package hostlist

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"n[01-03,7]": "n01,n02,n03,n7", "a1, b[9-10]": "a1,b9,b10", "r[1-2]c[1,3]x": "r1c1x,r1c3x,r2c1x,r2c3x", "": "",
		"n[3-1]": "!", "n[1": "!", "n]": "!", "n[]": "!", "n[a]": "!", "n[1-999999999999]": "!", "[1-200][1-200]": "!",
	} {
		names, err := Expand(list)
		if got := job.Join(names); (err != nil) != (want == "!") || err == nil && got != want {
			t.Errorf("Expand(%q) = %q, %v; want %q", list, got, err, want)
		}
	}
	if got, want := Compress([]job.NodeName{"n08", "n09", "n10", "n12", "gpu", "pc9", "pc10"}), "n[08-10,12],gpu,pc[9-10]"; got != want {
		t.Errorf("Compress = %q, want %q", got, want)
	}
}

func TestCompressLosesNoName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := api.Convert[job.NodeName](rapid.SliceOf(rapid.StringMatching(`(a|b-|a1x)[0189]{0,3}`)).Draw(t, "names"))
		if rapid.Bool().Draw(t, "sorted") {
			slices.SortFunc(names, Compare)
		}
		if got, err := Expand(Compress(names)); err != nil || !slices.Equal(got, names) {
			t.Fatalf("%q became %s, and then %q, %v", names, Compress(names), got, err)
		}
	})
}
