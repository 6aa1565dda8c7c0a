package trend

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/api"
	"nightgrid/internal/link"
)

func TestStore(t *testing.T) {
	var s Store
	start := time.Date(2027, 1, 5, 20, 0, 0, 0, time.UTC)
	s.Add("a", start, link.Vitals{CPU: 0.5, Celsius: 40})
	s.Add("a", start.Add(2*time.Second), link.Vitals{CPU: 7, Sent: float32(math.NaN()), Received: -1, Celsius: 60})
	s.Add("a", start.Add(time.Minute), link.Vitals{Celsius: 20})
	check := func(after time.Duration, day bool, want ...api.Point) {
		t.Helper()
		if diff := cmp.Diff(append([]api.Point{}, want...), s.Get("a", start.Add(after), day).Points); diff != "" {
			t.Errorf("after %v, with day %t: %s", after, day, diff)
		}
	}
	late := api.Point{Time: start.Add(time.Minute), Vitals: link.Vitals{Celsius: 20}}
	check(time.Minute, false, api.Point{Time: start, Vitals: link.Vitals{CPU: 0.75, Celsius: 50}}, late)
	check(30*time.Minute, false, late)
	check(23*time.Hour, true, api.Point{Time: start, Vitals: link.Vitals{CPU: 0.5, Celsius: 40}})
	check(24*time.Hour, true)
	if s.Add("b", start.Add(25*time.Hour), link.Vitals{CPU: 1}); len(s.nodes) != 1 {
		t.Error("a node that has been silent for a day is still kept")
	}
}
