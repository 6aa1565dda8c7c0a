package journal

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/job"
	"nightgrid/internal/room"
)

func TestHoursAddUpAndStayBounded(t *testing.T) {
	state, start := newState(0), time.Date(2027, 1, 5, 20, 0, 0, 0, time.UTC)
	state.apply(Change{Hour: &Hour{Room: "gone", Start: start.Add(-HoursKept - time.Hour)}}, start)
	for minute := range 10 {
		now := start.Add(time.Duration(minute) * time.Minute)
		state.apply(Change{Hour: &Hour{
			Room: "lab", Start: start, Usage: Usage{CoreHours: 2}, Failed: 1, Traffic: map[room.Traffic]int64{room.BootTraffic: 5}, NeverWoke: []job.NodeName{"pc"},
			Shares: []Share{{Job: 1, First: now, Last: now, CoreHours: 1}, {Job: job.ID(2 + minute), CoreHours: 1}},
		}}, now)
	}
	want := Hours{"lab": {{
		Room: "lab", Start: start, Usage: Usage{CoreHours: 20}, Failed: 10, Traffic: map[room.Traffic]int64{room.BootTraffic: 50}, NeverWoke: []job.NodeName{"pc"},
		Shares: []Share{{Job: 1, First: start, Last: start.Add(9 * time.Minute), CoreHours: 10}, {Job: 2, CoreHours: 1}, {Job: 3, CoreHours: 1}, {Job: 4, CoreHours: 1}},
	}}}
	if diff := cmp.Diff(want, state.image().state().Hours); diff != "" {
		t.Error(diff)
	}
}
