package nodeagent

import (
	"log/slog"
	"sync"
	"time"

	"nightgrid/internal/link"
)

type freezer interface{ Freeze(frozen bool) error }

// lease freezes the node's jobs when the head has not answered for so long
// that it may be about to run them elsewhere, and while someone is at the keyboard.
type lease struct {
	jobs    freezer
	log     *slog.Logger
	started time.Time
	timer   *time.Timer

	mu            sync.Mutex
	expires       time.Duration
	frozenAt      time.Duration // zero while jobs run
	frozenFor     time.Duration
	expired, held bool
}

func newLease(jobs freezer, log *slog.Logger) *lease {
	l := &lease{jobs: jobs, log: log, started: time.Now()}
	l.timer = time.AfterFunc(link.Lease, l.expire)
	return l
}

// clock is monotonic, and never zero.
func (l *lease) clock() time.Duration { return time.Since(l.started) + 1 }

// renew counts from when the answered message was sent, since the head counts
// from when it arrived, which cannot be earlier.
func (l *lease) renew(sent time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expires = max(l.expires, sent+link.Lease)
	left := l.expires - l.clock()
	if left <= 0 {
		return
	}
	l.timer.Reset(left)
	l.expired = false
	l.settle()
}

func (l *lease) hold(held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = held
	l.settle()
}

func (l *lease) settle() {
	switch frozen := l.expired || l.held; {
	case frozen == (l.frozenAt != 0):
	case l.expired:
		l.frozenAt = l.clock()
		l.log.Warn("jobs frozen until the head answers", "error", l.jobs.Freeze(true))
	case l.held:
		l.frozenAt = l.clock()
		l.log.Info("jobs frozen while someone is at the PC", "error", l.jobs.Freeze(true))
	default:
		l.frozenFor, l.frozenAt = l.frozenFor+l.clock()-l.frozenAt, 0
		l.log.Info("jobs thawed", "error", l.jobs.Freeze(false))
	}
}

func (l *lease) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expired = l.clock() >= l.expires
	l.settle()
}

// running is a clock that stands still while jobs are frozen, for time limits.
func (l *lease) running() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frozenAt != 0 {
		return l.frozenAt - l.frozenFor
	}
	return l.clock() - l.frozenFor
}
