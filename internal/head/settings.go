package head

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"nightgrid/internal/account"
	"nightgrid/internal/api"
	"nightgrid/internal/config"
	"nightgrid/internal/files/export"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
)

// horizon is how far ahead timetables are worked out: more than a summer holiday.
const horizon = 120 * 24 * time.Hour

const configRefused = "config-refused"

// settings is one version of the config, and all that follows from it. It is
// replaced whole, and never changed.
type settings struct {
	*config.Config
	site      *export.Site
	adminGID  *uint32
	schedules map[job.RoomName]*room.Schedule
	findings  []api.Finding
}

// upkeep follows the config and the calendars. One goroutine owns it.
type upkeep struct {
	*Head
	accepted  settings
	first     *config.Config // as it was read at the start
	candidate *config.Config
	sites     *config.Config // as the journal has it
	trouble   error
	covers    room.Span
	feeds     map[feedKey]*feed
}

func (h *Head) settings() *settings { return h.current.Load() }

func (u *upkeep) start(ctx context.Context) (err error) {
	if u.first, err = u.readConfig(); err == nil {
		err = u.accept(ctx, u.first)
	}
	u.refresh(true)
	return err
}

func (u *upkeep) accept(ctx context.Context, c *config.Config) (err error) {
	next := settings{Config: c}
	if !u.is(journal.Head) { // it has neither users nor their files
		u.accepted = settings{Config: c, site: new(export.Site)}
		return nil
	}
	if c.AdminGroup != "" {
		gid, err := account.GroupID(ctx, c.AdminGroup)
		if err != nil {
			return fmt.Errorf("admin_group: %w", err)
		}
		next.adminGID = &gid
	}
	if next.site, err = export.NewSite(withOwnCommands(c.Software), c.Data, c.HomeReadable, []string{u.dir.path}); err == nil {
		if len(c.Shared) > 0 {
			next.site.Hidden = append(next.site.Hidden, filepath.Join(c.Shared[0], recordsName))
		}
		u.accepted = next
	}
	return err
}

// reload takes a changed config once it has read it twice, since an editor may
// be half way through saving it.
func (u *upkeep) reload() (changed bool, err error) {
	c, err := u.readConfig()
	settled := err == nil && u.candidate != nil && u.candidate.Text == c.Text
	switch u.candidate = c; {
	case !settled || c.Text == u.accepted.Text:
		return false, err
	case c.Listen != u.first.Listen || !reflect.DeepEqual(c.Networks, u.first.Networks) || u.is(journal.Head) && (!slices.Equal(c.Software, u.first.Software) || !reflect.DeepEqual(c.Heads, u.first.Heads)):
		return false, errors.New("it changes listen, a [[network]], [heads] or the software trees; restart the head for that, which no job notices")
	case len(c.Rooms) == 0 && len(u.accepted.Rooms) > 0 && !u.isSites(c):
		return false, errors.New("it has lost every [[room]], which could free them all; restart the head if that is meant")
	}
	err = u.accept(u.ctx, c)
	return err == nil, err
}

func (u *upkeep) tick() {
	changed, err := u.reload()
	if changed {
		u.log.Info("the config is reloaded")
	}
	troubled := fmt.Sprint(err) != fmt.Sprint(u.trouble)
	u.trouble = err
	u.refresh(changed || troubled)
}

// refresh publishes new settings if anything that they rest on has changed.
func (u *upkeep) refresh(changed bool) {
	if u.accepted.Config == nil {
		return
	}
	const past = 8 * 24 * time.Hour
	now := u.options.Clock.Now()
	if age := now.Sub(u.covers.Start) - past; age < 0 || age > time.Hour {
		u.covers, changed = room.Span{Start: now.Add(-past), End: now.Add(horizon)}, true
	}
	if !u.pollFeeds() && !changed {
		return
	}
	next := u.accepted
	next.schedules = map[job.RoomName]*room.Schedule{}
	if u.trouble != nil {
		cause, fix := splitAdvice(u.trouble.Error())
		next.findings = append(next.findings, api.Finding{Code: configRefused, Severity: api.Problem, Subject: "the config", Cause: "the head keeps the last good one: " + cause, Next: fix})
	}
	for _, r := range next.Rooms {
		var lessons *room.Calendar
		if f := u.feeds[keyOf(r)]; f != nil {
			lessons, next.findings = &f.good.Calendar, append(next.findings, f.findings(r, now)...)
		}
		if !r.AlwaysFree || len(r.Maintenance) > 0 {
			next.schedules[r.Name] = r.Schedule(lessons, u.covers)
		}
	}
	old := u.current.Swap(&next)
	for _, finding := range next.findings {
		if old == nil || !slices.Contains(old.findings, finding) {
			u.log.Warn(finding.Subject+": "+finding.Cause, "next", finding.Next)
		}
	}
}
