package api

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestAListComesWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := []*[]string{}
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 5000, listPiece}), 0, 5).Draw(t, "sizes") {
			want = append(want, &[]string{strings.Repeat("]", size+i), "two\nlines"})
		}
		var written bytes.Buffer
		WriteList(&written, slices.Clone(want))
		got, err := readList[[]string](bytes.NewReader(written.Bytes()))
		if err != nil || !cmp.Equal(got, want) {
			t.Fatalf("readList gave %d rows and %v, want the %d that were written", len(got), err, len(want))
		}
		for _, lost := range []int{1, 2, rapid.IntRange(1, written.Len()).Draw(t, "lost")} {
			if got, err := readList[[]string](bytes.NewReader(written.Bytes()[:written.Len()-lost])); err == nil {
				t.Fatalf("without its last %d bytes, readList gave %d rows and no error", lost, len(got))
			}
		}
	})
}
