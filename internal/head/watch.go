package head

import (
	"sync"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

// watchers wakes whoever waits for a job's state, output or input.
type watchers struct {
	mu      sync.Mutex
	waiting map[job.ID]map[chan struct{}]struct{}
}

// watch misses no change that comes after it returns.
func (w *watchers) watch(id job.ID) (changed <-chan struct{}, stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting == nil {
		w.waiting = map[job.ID]map[chan struct{}]struct{}{}
	}
	if w.waiting[id] == nil {
		w.waiting[id] = map[chan struct{}]struct{}{}
	}
	signal := make(chan struct{}, 1)
	w.waiting[id][signal] = struct{}{}
	return signal, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.waiting[id], signal); len(w.waiting[id]) == 0 {
			delete(w.waiting, id)
		}
	}
}

func (w *watchers) notify(id job.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for signal := range w.waiting[id] {
		select {
		case signal <- struct{}{}:
		default:
		}
	}
}

// attachments knows the jobs that belong to a waiting `run`.
type attachments struct {
	mu   sync.Mutex
	jobs map[job.ID]*attachment
}

type attachment struct {
	followers int
	alone     time.Time // since when there has been none
	read      int64     // of its input
}

func (a *attachments) add(id job.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.jobs == nil {
		a.jobs = map[job.ID]*attachment{}
	}
	a.jobs[id] = &attachment{alone: time.Now()}
}

func (a *attachments) clear() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.jobs)
}

func (a *attachments) remove(id job.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.jobs, id)
}

func (a *attachments) with(id job.ID, use func(*attachment)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if entry := a.jobs[id]; entry != nil {
		use(entry)
	}
}

func (a *attachments) follow(id job.ID) (stop func()) {
	a.with(id, func(entry *attachment) { entry.followers++ })
	return func() {
		a.with(id, func(entry *attachment) { entry.followers, entry.alone = entry.followers-1, time.Now() })
	}
}

func (a *attachments) consumed(id job.ID, offset int64) {
	a.with(id, func(entry *attachment) { entry.read = max(entry.read, offset) })
}

// abandoned lists the jobs whose `run` was killed before it could cancel them.
func (a *attachments) abandoned() (ids []job.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, entry := range a.jobs {
		if entry.followers == 0 && time.Since(entry.alone) > api.DetachAfter {
			ids = append(ids, id)
		}
	}
	return ids
}
