package room

import (
	"testing"
	"time"
)

func TestLastNight(t *testing.T) {
	zone := time.FixedZone("", 3600)
	at := func(date, hour int) time.Time { return time.Date(2027, 1, date, hour, 0, 0, 0, zone) }
	weekend, monday := Span{at(8, 16), at(11, 7)}, Span{at(11, 16), at(12, 7)}
	term := &Schedule{Free: []Span{weekend, monday, {at(12, 16), at(25, 7)}}}
	for _, c := range []struct {
		schedule *Schedule
		now      time.Time
		want     Span
	}{
		{term, at(11, 9), weekend},
		{term, at(12, 2), weekend},
		{term, at(12, 3), monday},
		{term, at(15, 9), Span{at(14, 18), at(15, 8)}},
		{nil, at(12, 23), Span{at(11, 18), at(12, 8)}},
	} {
		if got := LastNight(c.schedule, zone, c.now.UTC()); !got.Start.Equal(c.want.Start) || !got.End.Equal(c.want.End) {
			t.Errorf("at %v: got %v, want %v", c.now, got, c.want)
		}
	}
}
