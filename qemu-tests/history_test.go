package qemutests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

// breach is a way to break promise 4 or 5.
type breach string

const (
	jobLost     breach = "lost"
	jobDoubled  breach = "doubled"
	overlapping breach = "overlapping"
	wrongResult breach = "result"
)

// sign is a job's own word that it runs.
type sign struct {
	name    string
	id      job.ID
	attempt int
	at      float64
	last    bool
}

// life is from an attempt's first sign to its latest.
type life struct {
	id          job.ID
	first, last float64
	finished    bool
}

// history is what users and jobs have seen, without asking a head what is true.
type history struct {
	mu           sync.Mutex
	acknowledged map[string]job.ID
	lives        map[string]map[int]life
	// told are results that users were given while the faults went on.
	told   map[string]api.Job
	latest life // of those that have run for about a second
}

func newHistory() *history {
	return &history{acknowledged: map[string]job.ID{}, lives: map[string]map[int]life{}, told: map[string]api.Job{}}
}

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) note(s sign) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lives[s.name] == nil {
		h.lives[s.name] = map[int]life{}
	}
	// A second run under the same number gets one of its own, and so is noticed.
	l, known := h.lives[s.name][s.attempt]
	for known && (l.id != s.id || l.finished) {
		s.attempt += 1000
		l, known = h.lives[s.name][s.attempt]
	}
	h.lives[s.name][s.attempt] = life{s.id, cmp.Or(l.first, s.at), s.at, s.last}
	if age := s.at - l.first; s.attempt == 1 && age > 1 && age < 2 && !s.last {
		h.latest = l
	}
}

// justBegun gives a long job that has most of its time ahead, or zero.
func (h *history) justBegun() (id job.ID) {
	h.locked(func() {
		if time.Since(time.Unix(int64(h.latest.first), 0)) < 6*time.Second {
			id = h.latest.id
		}
	})
	return id
}

func (h *history) counts() (acknowledged, begun int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.acknowledged), len(h.lives)
}

// check compares the history with the results that the site gives in the end.
func (h *history) check(result func(job.ID) (api.Job, string, error)) (breaches map[breach][]string, reruns int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	breaches = map[breach][]string{}
	for name, id := range h.acknowledged {
		note := func(kind breach, format string, args ...any) {
			breaches[kind] = append(breaches[kind], fmt.Sprintf("%s, job %d: ", name, id)+fmt.Sprintf(format, args...))
		}
		end, output, err := result(id)
		if err != nil || end.Name != name {
			note(jobLost, "in the end its name is %q (%v)", end.Name, err)
			continue
		}
		lives := h.lives[name]
		attempts := slices.Sorted(maps.Keys(lives))
		reruns += max(0, len(attempts)-1)
		for i, attempt := range attempts {
			if lives[attempt].id != id || attempt > end.Attempts {
				note(jobDoubled, "it also ran as attempt %d of job %d", attempt, lives[attempt].id)
			} else if i > 0 && lives[attempts[i-1]].last > lives[attempt].first {
				note(overlapping, "attempt %d ran %.1f s into the next", attempts[i-1], lives[attempts[i-1]].last-lives[attempt].first)
			}
		}
		completed := end.State == job.Completed && lives[end.Attempts].finished && output == printedBy(name, end.Attempts)
		if givenUp := end.State == job.Held && end.Attempts >= 3; !completed && !givenUp {
			note(wrongResult, "it is %s after %d attempts (%s), printed %q, and lived %v", end.State, end.Attempts, end.Reason, output, lives)
		}
		if told, was := h.told[name]; was && (told.State != end.State || told.Attempts != end.Attempts || told.Node != end.Node) {
			note(wrongResult, "a user was told %+v, and in the end %+v", told, end)
		}
	}
	return breaches, reruns
}

// printedBy has every tenth job print, since a log costs more than the rest of a job.
func printedBy(name string, attempt int) string {
	if !strings.HasSuffix(name, "1") {
		return ""
	}
	return fmt.Sprintln(name, attempt)
}
