package job

import (
	"slices"
	"strings"
	"testing"
)

func TestParseArray(t *testing.T) {
	for text, want := range map[string][]int{"3": {3}, "1-3%2": {1, 2, 3}, "9, 0-7:3": {0, 3, 6, 9}, " 1 - 2 ": {1, 2}} {
		array, err := ParseArray(text)
		var got []int
		for position := range array.Len() {
			got = append(got, array.At(position))
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("ParseArray(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"": "not a number", "5-1": "backwards", "1-5,5": "overlap", "1-5%0": "no task", "0-1000000": "more than", "1-5:0": "step"} {
		if _, err := ParseArray(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseArray(%q) = %v, want an error with %q", text, err, want)
		}
	}
}

func FuzzParseArray(f *testing.F) {
	f.Add("0-90:10,95%4")
	f.Fuzz(func(t *testing.T, text string) {
		array, err := ParseArray(text)
		if err != nil {
			return
		}
		again, err := ParseArray(array.String())
		position, found := again.Position(array.At(array.Len() - 1))
		if err != nil || !found || position != array.Len()-1 || again.Limit != array.Limit {
			t.Errorf("%q is shown as %q, which reads differently (%v)", text, array, err)
		}
	})
}

func FuzzParseRef(f *testing.F) {
	f.Add("12_3")
	f.Fuzz(func(t *testing.T, text string) {
		if ref, err := ParseRef(text); err == nil {
			if again, err := ParseRef(ref.String()); err != nil || again.String() != ref.String() {
				t.Errorf("%q is shown as %q, which reads as %q, %v", text, ref, again, err)
			}
		}
	})
}
