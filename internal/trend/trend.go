// Package trend remembers each node's vitals in a fixed amount of memory:
// closely for half an hour, and coarsely for a day.
package trend

import (
	"maps"
	"sync"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

// The seconds that one point stands for, and the points that are kept.
const (
	fineStep, finePoints     = 10, 180
	coarseStep, coarsePoints = 300, 288
)

// point is the mean of the readings in one step of time.
type point struct {
	step, readings uint32
	mean           link.Vitals
}

type series struct {
	fine   [finePoints]point
	coarse [coarsePoints]point
	heard  time.Time
	latest link.Vitals
}

// Store is ready to use when it is zero.
type Store struct {
	mu    sync.Mutex
	nodes map[job.NodeName]*series
}

// Add takes no number that a sane node would not send.
func (s *Store) Add(node job.NodeName, now time.Time, v link.Vitals) {
	if v == (link.Vitals{}) {
		return
	}
	v = link.Vitals{CPU: sane(v.CPU, 1), Memory: sane(v.Memory, 1), Received: sane(v.Received, 1e12), Sent: sane(v.Sent, 1e12), Celsius: sane(v.Celsius, 200)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes == nil {
		s.nodes = map[job.NodeName]*series{}
	}
	if s.nodes[node] == nil {
		maps.DeleteFunc(s.nodes, func(_ job.NodeName, old *series) bool {
			return now.Sub(old.heard) > coarseStep*coarsePoints*time.Second
		})
		s.nodes[node] = new(series)
	}
	kept := s.nodes[node]
	kept.heard, kept.latest = now, v
	add(kept.fine[:], now.Unix()/fineStep, v)
	add(kept.coarse[:], now.Unix()/coarseStep, v)
}

func sane(value, most float32) float32 {
	if value > 0 {
		return min(value, most)
	}
	return 0
}

func add(ring []point, step int64, v link.Vitals) {
	p := &ring[int(uint32(step))%len(ring)]
	if p.step != uint32(step) {
		*p = point{step: uint32(step)}
	}
	p.readings++
	for mean, value := range map[*float32]float32{&p.mean.CPU: v.CPU, &p.mean.Memory: v.Memory, &p.mean.Received: v.Received, &p.mean.Sent: v.Sent, &p.mean.Celsius: v.Celsius} {
		*mean += (value - *mean) / float32(p.readings)
	}
}

// Latest is a node's last reading.
func (s *Store) Latest(node job.NodeName) (v link.Vitals) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kept := s.nodes[node]; kept != nil {
		v = kept.latest
	}
	return v
}

// Get gives the last half hour, or the last day. A time at which the node was silent has no point.
func (s *Store) Get(node job.NodeName, now time.Time, day bool) api.Trend {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := s.nodes[node]
	if kept == nil {
		kept = new(series)
	}
	ring, seconds := kept.fine[:], int64(fineStep)
	if day {
		ring, seconds = kept.coarse[:], coarseStep
	}
	last := now.Unix() / seconds
	first := last - int64(len(ring)) + 1
	trend := api.Trend{Start: time.Unix(first*seconds, 0).UTC(), End: time.Unix(last*seconds, 0).UTC(), Step: seconds, Points: []api.Point{}}
	for step := first; step <= last; step++ {
		if p := ring[int(uint32(step))%len(ring)]; p.step == uint32(step) && p.readings > 0 {
			trend.Points = append(trend.Points, api.Point{Time: time.Unix(step*seconds, 0).UTC(), Vitals: p.mean})
		}
	}
	return trend
}
