package api

import (
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
)

// Page is some jobs, the newest first.
type Page struct {
	Jobs []Job `json:"jobs"`
	// Unfinished counts the caller's jobs on all pages, whatever was searched for.
	Unfinished map[job.State]int `json:"unfinished"`
	// Before asks for the next page. A search through old jobs can give a short page that is not the last.
	Before job.ID `json:"before,omitempty"`
}

// Trend is a node's vitals over time.
type Trend struct {
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Step   int64     `json:"step_seconds"`
	Points []Point   `json:"points"`
}

// Point is the mean of one step.
type Point struct {
	Time time.Time `json:"time"`
	link.Vitals
}

// Totals is what a room has done in some time.
type Totals struct {
	// CoreHours counts the CPUs that jobs have held, whatever came of that.
	CoreHours     float64                         `json:"core_hours"`
	PoweredHours  float64                         `json:"powered_hours"`
	KilowattHours float64                         `json:"kilowatt_hours"` // an estimate
	Completed     int                             `json:"tasks_completed"`
	Failed        int                             `json:"tasks_failed"`
	Traffic       map[room.Traffic]quantity.Bytes `json:"traffic_bytes"`
}

// Hour is one hour's totals.
type Hour struct {
	Start time.Time `json:"start"`
	Totals
}

// Night is a room's report on its last night, or weekend.
type Night struct {
	Room job.RoomName `json:"room"`
	room.Span
	Ongoing bool `json:"ongoing,omitempty"`
	Totals
	NeverWoke []job.NodeName `json:"never_woke"`
	CPUs      int            `json:"cpus"`
	// Hours runs from the night's start to now, and leaves out those in which nothing happened.
	Hours []Hour    `json:"hours"`
	Now   time.Time `json:"now"`
}

// Week is a room's timetable and jobs from a Monday on. Its times are in the room's zone.
type Week struct {
	room.Span
	Now     time.Time   `json:"now"`
	Lessons []room.Span `json:"lessons"`
	// Reserved adds margins, maintenance and short gaps to the lessons.
	Reserved []room.Span `json:"reserved"`
	CPUs     int         `json:"cpus"`
	Hours    []Hour      `json:"hours"`
	// Jobs is the largest of each hour, and the next that are expected.
	Jobs []Stretch `json:"jobs"`
}

// Stretch is a time in which a job has run, or is expected to. Another user's has no id and no name.
type Stretch struct {
	ID   job.ID `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	room.Span
	Expected bool `json:"expected,omitempty"`
}

// GiveBack makes a room a desktop for at least some time, up to a day.
type GiveBack struct {
	Seconds float64 `json:"seconds"`
}
