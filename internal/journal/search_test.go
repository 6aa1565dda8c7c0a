package journal

import (
	"slices"
	"testing"
	"time"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

func TestSearchingTheHistory(t *testing.T) {
	h, err := OpenHistory(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	for id, ended := range map[job.ID]int64{3: 30, 10: 10, 20: 20} {
		if err := h.Put([]*scheduler.Job{{ID: id, Spec: &job.Spec{}, Summary: scheduler.Summary{Changed: time.Unix(ended, 0)}}}); err != nil {
			t.Fatal(err)
		}
	}
	for id, want := range map[job.ID]job.ID{2: 0, 3: 3, 9: 3, 10: 10, 19: 10, 20: 20, 99: 20} {
		if j, err := h.Latest(id); err != nil || (j == nil) != (want == 0) || j != nil && j.ID != want {
			t.Errorf("Latest(%d) = %+v, %v; want job %d", id, j, err, want)
		}
	}
	var got []job.ID
	if err := h.EachSince(time.Unix(20, 0), func(j *scheduler.Job) { got = append(got, j.ID) }); err != nil || !slices.Equal(got, []job.ID{3, 20}) {
		t.Errorf("EachSince gave %v, %v; want 3 and 20", got, err)
	}
}
