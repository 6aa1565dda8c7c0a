package journal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/room"
)

const (
	// HoursKept covers this week and the last.
	HoursKept = 15 * 24 * time.Hour
	// What one hour names at most.
	maxShares, maxNeverWoke = 4, 200
)

// Hour is what a room has done in one hour. Its maps and slices never change.
type Hour struct {
	Room  job.RoomName `cbor:"1,keyasint"`
	Start time.Time    `cbor:"2,keyasint"`
	// Usage counts the CPUs that jobs have held, whatever came of that.
	Usage     Usage                  `cbor:"3,keyasint,omitzero"`
	Completed int                    `cbor:"4,keyasint,omitempty"`
	Failed    int                    `cbor:"5,keyasint,omitempty"`
	Traffic   map[room.Traffic]int64 `cbor:"6,keyasint,omitempty"`
	NeverWoke []job.NodeName         `cbor:"7,keyasint,omitempty"`
	Shares    []Share                `cbor:"8,keyasint,omitempty"` // the largest
}

// Share is one job's part of an hour.
type Share struct {
	Job       job.ID    `cbor:"1,keyasint"`
	UID       uint32    `cbor:"2,keyasint"`
	Name      string    `cbor:"3,keyasint"`
	First     time.Time `cbor:"4,keyasint"`
	Last      time.Time `cbor:"5,keyasint"`
	CoreHours float64   `cbor:"6,keyasint"`
}

// Plus adds what came later, and takes its room and start.
func (h Hour) Plus(later Hour) Hour {
	sum := Hour{
		Room: later.Room, Start: later.Start, Usage: h.Usage.Plus(later.Usage), Completed: h.Completed + later.Completed, Failed: h.Failed + later.Failed,
		Traffic: map[room.Traffic]int64{}, NeverWoke: slices.Concat(h.NeverWoke, later.NeverWoke), Shares: slices.Clone(later.Shares),
	}
	maps.Copy(sum.Traffic, h.Traffic)
	for kind, bytes := range later.Traffic {
		sum.Traffic[kind] += bytes
	}
	slices.Sort(sum.NeverWoke)
	sum.NeverWoke = slices.Compact(sum.NeverWoke)
	for _, share := range h.Shares {
		if at := slices.IndexFunc(sum.Shares, func(s Share) bool { return s.Job == share.Job }); at < 0 {
			sum.Shares = append(sum.Shares, share)
		} else {
			sum.Shares[at].First, sum.Shares[at].CoreHours = share.First, sum.Shares[at].CoreHours+share.CoreHours
		}
	}
	slices.SortFunc(sum.Shares, func(a, b Share) int { return cmp.Or(cmp.Compare(b.CoreHours, a.CoreHours), cmp.Compare(a.Job, b.Job)) })
	return sum
}

// Trimmed is small enough to keep.
func (h Hour) Trimmed() Hour {
	h.Shares, h.NeverWoke = slices.Clone(h.Shares[:min(len(h.Shares), maxShares)]), slices.Clone(h.NeverWoke[:min(len(h.NeverWoke), maxNeverWoke)])
	return h
}

// Hours holds each room's hours, the oldest first.
type Hours map[job.RoomName][]Hour

// Add adds to an hour.
func (all Hours) Add(more Hour) {
	hours := all[more.Room]
	at, found := slices.BinarySearchFunc(hours, more.Start, func(h Hour, start time.Time) int { return h.Start.Compare(start) })
	if !found {
		hours = slices.Insert(hours, at, Hour{})
	}
	hours[at] = hours[at].Plus(more)
	all[more.Room] = hours
}

// keep adds to an hour, and drops those that are too old beside it.
func (all Hours) keep(more Hour) {
	all.Add(more)
	for name, hours := range all {
		for len(hours) > 0 && more.Start.Sub(hours[0].Start) > HoursKept {
			hours = hours[1:]
		}
		if all[name] = hours; len(hours) == 0 {
			delete(all, name)
		}
	}
	for at, hour := range all[more.Room] {
		if hour.Start.Equal(more.Start) {
			all[more.Room][at] = hour.Trimmed()
		}
	}
}
