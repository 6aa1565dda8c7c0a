package api

import (
	"context"
	"net/url"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/room"
)

// Room is a room now, and what it has given so far.
type Room struct {
	Name     job.RoomName `json:"name"`
	Mode     room.Mode    `json:"mode"`
	Why      string       `json:"why"`
	Until    time.Time    `json:"until,omitzero"`
	Machines int          `json:"machines"`
	Running  int          `json:"running"`
	// CoreHours counts only attempts that ended with a result.
	CoreHours     float64  `json:"core_hours"`
	PoweredHours  float64  `json:"powered_hours"`
	KilowattHours float64  `json:"kilowatt_hours"` // an estimate
	Warnings      []string `json:"warnings,omitempty"`
}

// Auto lifts an override.
const Auto room.Mode = "auto"

// RoomChange overrides a timetable.
type RoomChange struct {
	Mode    room.Mode `json:"mode"`
	Seconds float64   `json:"seconds,omitempty"`
	Force   bool      `json:"force,omitempty"`
}

// Rooms lists the rooms.
func (c *Client) Rooms(ctx context.Context) ([]Room, error) { return get[[]Room](ctx, c, "/rooms") }

// SetRoom returns before the machines have followed.
func (c *Client) SetRoom(ctx context.Context, name string, change RoomChange) (Room, error) {
	return post[Room](ctx, c, "/rooms/"+url.PathEscape(name), change)
}

// Lessons gives a room's lessons between two days, which may be left empty.
func (c *Client) Lessons(ctx context.Context, name, from, to string) ([]room.Span, error) {
	return get[[]room.Span](ctx, c, "/rooms/"+url.PathEscape(name)+"/lessons?"+url.Values{"from": {from}, "to": {to}}.Encode())
}

// ConfirmClock vouches for the head's clock, and gives its reading.
func (c *Client) ConfirmClock(ctx context.Context) (time.Time, error) {
	return post[time.Time](ctx, c, "/clock", None{})
}
