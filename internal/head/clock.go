package head

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/journal"
)

// clockSlack is well inside the usual margin before a lesson.
const clockSlack = time.Minute

// Clock is the time of day, and whether a time server vouches for it.
type Clock interface {
	Now() time.Time
	Synchronised() bool
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now().Round(0) }

// Synchronised turns false when the clock is set by hand, and after some nine
// hours without a time server.
func (systemClock) Synchronised() bool {
	const unknownError = 16_000_000 // microseconds; systemd goes by the same
	var status unix.Timex
	_, err := unix.Adjtimex(&status)
	return err == nil && status.Maxerror < unknownError
}

// origin is what the clock would have read at boot. Only a step moves it.
func origin(now time.Time) time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every kernel has it
	return now.Add(-time.Duration(uptime.Nano()))
}

// doubtClock says why the clock cannot be trusted, or gives "".
func (h *Head) doubtClock(state *journal.State, now time.Time) string {
	switch confirmed, compared := state.Clock.Boot == h.bootID, h.compared.Load(); {
	case state.Clock.Latest.Sub(now) > clockSlack:
		return "it is behind the journal, which was written at " + state.Clock.Latest.Format(time.RFC3339)
	case h.options.Clock.Synchronised(), confirmed && origin(now).Sub(state.Clock.Origin).Abs() < clockSlack:
		return ""
	case compared != nil && origin(now).Sub(*compared).Abs() < clockSlack:
		return ""
	case confirmed:
		return "it has been stepped since it was confirmed"
	}
	return "no time server has set it"
}

func (h *Head) confirmClock(context.Context, caller, api.None) (time.Time, error) {
	now := h.options.Clock.Now()
	return now, h.journal.Update(func(tx *journal.Tx) error {
		tx.Do(journal.Change{Clock: &journal.Clock{Latest: now, Boot: h.bootID, Origin: origin(now)}})
		return nil
	})
}

// trustedNow is zero if the clock cannot be trusted.
func (h *Head) trustedNow() (now time.Time) {
	h.journal.View(func(state *journal.State) {
		if now = h.options.Clock.Now(); h.doubtClock(state, now) != "" {
			now = time.Time{}
		}
	})
	return now
}

// compareClock lets the leader vouch for this clock, as a time server or a person has for its own.
func (h *Head) compareClock(leaders time.Time) {
	if now := h.options.Clock.Now(); now.Sub(leaders).Abs() < clockSlack/4 {
		h.compared.Store(new(origin(now)))
	}
}
