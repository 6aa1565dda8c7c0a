package head

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"nightgrid/internal/api"
	"nightgrid/internal/calendar"
	"nightgrid/internal/config"
	"nightgrid/internal/room"
)

const (
	// settleTime lets a file be written to its end.
	settleTime = time.Second
	retryFetch = time.Minute
	warnAhead  = 14 * 24 * time.Hour
)

type feedKey struct {
	source         calendar.Source
	location, zone string
}

func keyOf(r *config.Room) feedKey { return feedKey{r.Calendar, r.Location, r.Zone.String()} }

// feed is one room's calendar. Only a text that could be read replaces the last
// good one, which is also kept on disk.
type feed struct {
	copy    string
	text    string
	good    calendar.Result
	covers  room.Span
	failure error

	version  string // of a file
	due      time.Time
	fetching chan fetched
}

type fetched struct {
	text string
	err  error
}

func (h *Head) calendarCopy(r *config.Room) string {
	return filepath.Join(h.dir.private("calendars"), fmt.Sprintf("%x", sha256.Sum256([]byte(string(r.Calendar)+"\n"+r.Location))))
}

func (u *upkeep) pollFeeds() (changed bool) {
	feeds := map[feedKey]*feed{}
	for _, r := range u.accepted.Rooms {
		if r.Calendar == "" || feeds[keyOf(r)] != nil {
			continue
		}
		f := u.feeds[keyOf(r)]
		if f == nil {
			f = &feed{copy: u.calendarCopy(r)}
			stored, _ := os.ReadFile(f.copy) // there may be none yet
			f.text = string(stored)
		}
		if feeds[keyOf(r)] = f; f.covers != u.covers && f.text != "" {
			// If this fails, the lessons are not known, and the room stays a desktop.
			var err error
			f.good, err = u.read(r, f.text)
			f.failure, f.covers, changed = cmp.Or(f.failure, err), u.covers, true
		}
		if changed = u.shareCalendar(r, f) || changed; !u.readsCalendar(r) {
			continue
		}
		if news, arrived := u.poll(r, f); arrived {
			f.failure, f.due, changed = u.take(r, f, news), time.Now().Add(r.Refresh), true
			if f.failure != nil {
				f.due = time.Now().Add(min(r.Refresh, retryFetch))
			}
		}
	}
	u.feeds = feeds
	return changed
}

func (u *upkeep) read(r *config.Room, text string) (calendar.Result, error) {
	// A lesson just past the horizon may have its margin inside it.
	return calendar.Read(u.ctx, text, calendar.Query{Zone: r.Zone, Location: r.Location, Within: room.Span{Start: u.covers.Start, End: u.covers.End.AddDate(0, 0, 2)}})
}

// poll never waits for a server.
func (u *upkeep) poll(r *config.Room, f *feed) (news fetched, arrived bool) {
	if !r.Calendar.IsURL() {
		info, err := os.Stat(string(r.Calendar))
		version := fmt.Sprint(err)
		if err == nil {
			version = fmt.Sprint(info.ModTime(), info.Size(), info.Mode())
		}
		if version == f.version && (f.failure == nil || time.Now().Before(f.due)) || err == nil && time.Since(info.ModTime()).Abs() < settleTime {
			return news, false
		}
		f.version = version
		news.text, news.err = r.Calendar.Fetch(u.ctx)
		return news, true
	}
	select {
	case news = <-f.fetching:
		f.fetching = nil
		return news, true
	default:
	}
	if f.fetching == nil && time.Now().After(f.due) {
		result := make(chan fetched, 1)
		f.fetching = result
		u.tasks.Go(func() {
			text, err := r.Calendar.Fetch(u.ctx)
			result <- fetched{text, err}
		})
	}
	return news, false
}

func (u *upkeep) take(r *config.Room, f *feed, news fetched) error {
	if news.err != nil || news.text == f.text && !f.good.Last.IsZero() {
		return news.err
	}
	result, err := u.read(r, news.text)
	if err != nil {
		return err
	}
	// Next term's export must not free the rest of this term.
	now, begins := u.options.Clock.Now(), result.First.Add(-r.Margin-time.Hour)
	if slices.ContainsFunc(f.good.Lessons, func(lesson room.Span) bool { return lesson.End.After(now) && lesson.End.Before(begins) }) {
		return fmt.Errorf("it now starts on %s, and is put off until the lessons before that are over; if those are cancelled, export it with the past weeks",
			result.First.In(r.Zone).Format(time.DateOnly))
	}
	u.keep(f, news.text, result)
	return nil
}

func (u *upkeep) keep(f *feed, text string, good calendar.Result) {
	f.text, f.good, f.covers = text, good, u.covers
	if err := errors.Join(os.MkdirAll(filepath.Dir(f.copy), 0o700), renameio.WriteFile(f.copy, []byte(f.text), 0o600)); err != nil {
		// After a restart, an older copy would lack the new lessons.
		u.warn("keep a copy of the calendar", errors.Join(err, os.RemoveAll(f.copy)))
	}
}

func (f *feed) findings(r *config.Room, now time.Time) (findings []api.Finding) {
	add := func(code string, severity api.Severity, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: severity, Subject: string(r.Name), Cause: printable(cause, maxReason), Next: printable(next, maxReason)})
	}
	switch last := f.good.Last; {
	case f.failure != nil:
		cause, next := splitAdvice(f.failure.Error())
		add("calendar-unread", api.Problem, fmt.Sprintf("%v: %s; %s", r.Calendar, cause,
			map[bool]string{false: "the last good one holds", true: "the room stays a desktop"}[last.IsZero()]), next)
	case !last.IsZero() && last.Sub(now) < warnAhead:
		add("calendar-ending", api.Warning, fmt.Sprintf("its calendar's last lesson ends at %s, and after that %s", last.In(r.Zone).Format("2006-01-02 15:04"),
			map[bool]string{false: "only the weekly hours hold", true: "the room stays a desktop"}[len(r.Hours) == 0]), "add the next term's lessons")
	}
	for _, warning := range f.good.Warnings {
		add("calendar-unclear", api.Warning, warning, fmt.Sprintf("check `nightgrid room plan %s`", r.Name))
	}
	return findings
}
