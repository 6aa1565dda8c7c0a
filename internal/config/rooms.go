package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"nightgrid/internal/calendar"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
	"nightgrid/internal/tomlfile"
	"nightgrid/scheduler"
)

const defaultNotice = "This PC is doing research while the room is free.\nPress any key to get it back."

// Room is one room's settings.
type Room struct {
	Name job.RoomName
	room.Timetable
	AlwaysFree bool
	Calendar   calendar.Source
	Location   string
	Refresh    time.Duration

	IdleOff      time.Duration // zero: never
	LeaveOff     bool          // for lessons
	PowerCommand []string
	Notice       string

	Desktop         job.Image // "" is LocalDesktop
	Guests, Harvest bool

	IdleWatts, BusyWatts float64
	Bandwidth            quantity.Bytes // in a second; zero: no limit
}

// Room gives a room's settings, and whether the file has a table for it.
func (c *Config) Room(name job.RoomName) (*Room, bool) {
	if at := slices.IndexFunc(c.Rooms, func(r *Room) bool { return r.Name == name }); at >= 0 {
		return c.Rooms[at], true
	}
	return &Room{Name: name, Timetable: room.Timetable{Zone: time.Local}, Notice: defaultNotice, IdleWatts: 25, BusyWatts: 75, Bandwidth: scheduler.Gigabit}, false
}

type roomTable struct {
	Name         string         `toml:"name" example:"'Lab 1'"`
	Zone         string         `toml:"zone" example:"'Europe/Berlin'"`
	Hours        tomlfile.Texts `toml:"hours" example:"['Mon-Fri 07:30-18:00']"`
	Holidays     tomlfile.Texts `toml:"holidays" example:"['2027-02-15 to 2027-02-19']"`
	Calendar     string         `toml:"calendar" example:"'/srv/timetable.ics'"`
	Location     string         `toml:"location" example:"'Lab 1'"`
	Refresh      string         `toml:"refresh" example:"'15m'"`
	AlwaysFree   bool           `toml:"always_free" example:"true"`
	Margin       string         `toml:"margin" example:"'15m'"`
	ShortestGap  string         `toml:"shortest_gap" example:"'1h'"`
	Maintenance  tomlfile.Texts `toml:"maintenance" example:"['Wed 02:00-04:00']"`
	IdleOff      string         `toml:"idle_off" example:"'10m'"`
	Morning      string         `toml:"morning" example:"'wake'"`
	PowerCommand []string       `toml:"power_command" example:"['/usr/local/bin/plug']"`
	Notice       string         `toml:"notice" example:"'Press any key to use this PC.'"`
	IdleWatts    *float64       `toml:"idle_watts" example:"25"`
	BusyWatts    *float64       `toml:"busy_watts" example:"75"`
	Bandwidth    string         `toml:"bandwidth" example:"'112M'"`
	Desktop      string         `toml:"desktop" example:"'school'" json:",omitzero"`
	Guests       bool           `toml:"guests" example:"true" json:",omitzero"`
	Harvest      bool           `toml:"harvest" example:"true" json:",omitzero"`
}

func (t roomTable) parse(s *tomlfile.Source, prefix string, c *Config) *Room {
	name, err := room.ParseName(job.RoomName(t.Name))
	r, twice := c.Room(name)
	if s.Reject(prefix+"name", err); twice {
		s.Reject(prefix+"name", fmt.Errorf("an earlier [[room]] is called %s too; join the two", name))
	}
	r.Margin, r.ShortestGap, r.Refresh, r.IdleOff = 15*time.Minute, time.Hour, 15*time.Minute, 10*time.Minute
	t.parseTimetable(s, prefix, r)
	tomlfile.Set(s, prefix+"idle_off", t.IdleOff, func(text string) (time.Duration, error) {
		if strings.EqualFold(text, "never") {
			return 0, nil
		}
		return quantity.ParseDuration(text)
	}, &r.IdleOff)
	tomlfile.Set(s, prefix+"morning", t.Morning, func(text string) (bool, error) {
		if !strings.EqualFold(text, "wake") && !strings.EqualFold(text, "off") {
			return false, errors.New(`write "wake" to have every PC on for lessons, or "off" to leave all off`)
		}
		return strings.EqualFold(text, "off"), nil
	}, &r.LeaveOff)
	tomlfile.Set(s, prefix+"bandwidth", t.Bandwidth, func(text string) (quantity.Bytes, error) {
		if strings.EqualFold(text, "unlimited") {
			return 0, nil
		}
		return quantity.ParseRate(text)
	}, &r.Bandwidth)
	tomlfile.Set(s, prefix+"desktop", t.Desktop, parseDesktop, &r.Desktop)
	r.Guests, r.Harvest = t.Guests, t.Harvest
	tomlfile.Set(s, prefix+"notice", t.Notice, parseNotice, &r.Notice)
	if r.PowerCommand = t.PowerCommand; len(r.PowerCommand) > 0 {
		_, err := parseAbsolute(r.PowerCommand[0])
		s.Reject(prefix+"power_command", err)
	}
	if r.IdleWatts, r.BusyWatts = *cmp.Or(t.IdleWatts, &r.IdleWatts), *cmp.Or(t.BusyWatts, &r.BusyWatts); !(0 <= r.IdleWatts && r.IdleWatts <= r.BusyWatts && r.BusyWatts <= 10_000) {
		s.Reject(prefix+"busy_watts", errors.New("write what one PC draws: from idle_watts, which is at least 0, up to 10000"))
	}
	return r
}

func (t roomTable) parseTimetable(s *tomlfile.Source, prefix string, r *Room) {
	hours := func(key string, lines []string) []room.Hours {
		var each [][]room.Hours
		tomlfile.SetEach(s, prefix+key, lines, room.ParseHours, &each)
		return slices.Concat(each...)
	}
	r.Hours, r.Maintenance, r.AlwaysFree, r.Location = hours("hours", t.Hours), hours("maintenance", t.Maintenance), t.AlwaysFree, strings.TrimSpace(t.Location)
	tomlfile.SetEach(s, prefix+"holidays", t.Holidays, room.ParseHoliday, &r.Holidays)
	tomlfile.Set(s, prefix+"zone", t.Zone, calendar.ParseZone, &r.Zone)
	tomlfile.Set(s, prefix+"margin", t.Margin, quantity.ParseDuration, &r.Margin)
	tomlfile.Set(s, prefix+"shortest_gap", t.ShortestGap, quantity.ParseDuration, &r.ShortestGap)
	tomlfile.Set(s, prefix+"refresh", t.Refresh, quantity.ParseDuration, &r.Refresh)
	if r.Calendar = calendar.Source(strings.TrimSpace(t.Calendar)); r.Calendar != "" && !r.Calendar.IsURL() && !filepath.IsAbs(string(r.Calendar)) {
		r.Calendar = calendar.Source(filepath.Join(filepath.Dir(s.Name), string(r.Calendar)))
	}
	switch hasLessons := len(r.Hours) > 0 || r.Calendar != ""; {
	case !hasLessons && !r.AlwaysFree:
		s.Reject(prefix+"hours", errors.New("a room needs hours or a calendar; if no class ever uses it, write always_free = true"))
	case hasLessons && r.AlwaysFree:
		s.Reject(prefix+"always_free", errors.New("this room has lessons; take out one or the other"))
	case t.Zone == "" && (hasLessons || len(r.Maintenance) > 0):
		// A server often runs in UTC, which would give the room back an hour late.
		s.Reject(prefix+"zone", errors.New(`a timetable needs one; write it like zone = "Europe/Berlin"`))
	case r.Margin > 24*time.Hour:
		s.Reject(prefix+"margin", errors.New("write at most 24h"))
	}
}

func parseNotice(text string) (string, error) {
	const longest = 1000
	if text = strings.ReplaceAll(text, "\r\n", "\n"); len(text) > longest || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
		return "", errors.New("write at most " + strconv.Itoa(longest) + " bytes of plain text")
	}
	return text, nil
}
