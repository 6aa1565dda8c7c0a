package nodeagent

import (
	"maps"
	"slices"
	"sync"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/system"
)

// shutdownPatience bounds the wait for killed jobs. One that is blocked on the
// image while the head is away dies only with the link process.
const shutdownPatience = time.Second

// runner holds the node's attempts from assignment until the head has
// acknowledged their ends.
type runner struct {
	*node
	tree      *cgroup.Tree
	sandboxes *sandboxes
	ended     chan struct{}
	running   sync.WaitGroup

	mu       sync.Mutex
	attempts map[job.Attempt]*attempt
	unsent   []link.Report
	cores    []int // free; always empty if the node offers more CPUs than it has
	closed   bool
}

func newRunner(n *node, tree *cgroup.Tree) *runner {
	r := &runner{node: n, tree: tree, sandboxes: newSandboxes(n), ended: make(chan struct{}, 1), attempts: map[job.Attempt]*attempt{}}
	if cores := system.Cores(); len(cores) >= n.hardware.CPUs {
		r.cores = cores
	}
	return r
}

func (r *runner) held() []job.Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.attempts))
}

func (r *runner) welcome(welcome link.Welcome) {
	r.sandboxes.configure(welcome)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stale := range welcome.Stale {
		r.abandon(stale)
	}
}

// abandon kills an attempt without a result.
func (r *runner) abandon(id job.Attempt) {
	if a := r.attempts[id]; a != nil {
		delete(r.attempts, id)
		a.kill()
	}
}

func (r *runner) obey(message link.FromHead) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range message.Acknowledged {
		delete(r.attempts, id)
	}
	for _, assignment := range message.Start {
		if r.attempts[assignment.Attempt] == nil && !r.closed {
			r.start(assignment)
		}
	}
	for _, order := range message.Save {
		if a := r.attempts[order.Attempt]; a != nil {
			a.orderSave(order.Final)
		}
	}
	for _, order := range message.Signals {
		if a := r.attempts[order.Attempt]; a != nil {
			a.orderSignal(order)
		}
	}
	for _, order := range message.Steps {
		if a := r.attempts[order.Attempt]; a != nil {
			go a.enter(order)
		}
	}
	for _, id := range message.Stop {
		if a := r.attempts[id]; a != nil {
			a.stop(job.Outcome{State: job.Cancelled, ExitCode: job.ExitCancelled})
		}
	}
}

func (r *runner) start(assignment link.Assignment) {
	a := newAttempt(r, assignment)
	if count := assignment.Spec.CPUs; count <= len(r.cores) {
		a.cores, r.cores = slices.Clone(r.cores[:count]), r.cores[count:]
	}
	r.attempts[assignment.Attempt] = a
	r.running.Go(func() {
		outcome := a.run()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.cores = append(r.cores, a.cores...)
		if r.attempts[assignment.Attempt] != a {
			return
		}
		a.report = &link.Report{Attempt: assignment.Attempt, Outcome: outcome}
		r.unsent = append(r.unsent, *a.report)
		select {
		case r.ended <- struct{}{}:
		default:
		}
	})
}

// reports returns the new results, or all that are not yet acknowledged.
func (r *runner) reports(all bool) (reports []link.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if reports, r.unsent = r.unsent, nil; !all {
		return reports
	}
	reports = reports[:0]
	for _, a := range r.attempts {
		if a.report != nil {
			reports = append(reports, *a.report)
		}
	}
	return reports
}

func (r *runner) sleepers() (sleepers []link.Sleeper) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.attempts {
		if sleeper := a.sleeper.Load(); sleeper != nil {
			sleepers = append(sleepers, *sleeper)
		}
	}
	return sleepers
}

// evict warns every running attempt, and counts them.
func (r *runner) evict() (running int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.attempts {
		if a.report == nil {
			running++
			a.stop(a.eviction())
		}
	}
	return running
}

// yield has every running attempt sleep, or else end.
func (r *runner) yield() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.attempts {
		if a.report == nil && !a.yielding.Swap(true) {
			a.stop(a.eviction())
		}
	}
}

// shutDown kills every running attempt. Results that are in are kept.
func (r *runner) shutDown() {
	r.mu.Lock()
	r.closed = true
	for id, a := range r.attempts {
		if a.report == nil {
			r.abandon(id)
		}
	}
	r.mu.Unlock()
	done := make(chan struct{})
	go func() { r.running.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(shutdownPatience):
	}
}
