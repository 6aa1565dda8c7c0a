package room

import "time"

// Traffic is a kind of data that passes between the head and a room.
type Traffic string

// The kinds.
const (
	BootTraffic  Traffic = "boot"
	ImageTraffic Traffic = "images"
	FileTraffic  Traffic = "files"
	SaveTraffic  Traffic = "saves"
)

// LastNight is the free time around the last three o'clock in the morning: so on a Monday, the
// weekend. Where that is more than four days, or the schedule is nil, it is from 18:00 to 08:00.
func LastNight(s *Schedule, zone *time.Location, now time.Time) Span {
	year, month, date := now.In(zone).Add(-3 * time.Hour).Date()
	at := func(days, hour int) time.Time { return time.Date(year, month, date+days, hour, 0, 0, 0, zone) }
	if s != nil {
		if free, found := spanAt(s.Free, at(0, 3)); found && free.End.Sub(free.Start) <= 4*day {
			return free
		}
	}
	return Span{at(-1, 18), at(0, 8)}
}
