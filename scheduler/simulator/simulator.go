// Package simulator runs a workload on made-up machines, under the live
// scheduler or a textbook policy. The same input and seed give the same result.
package simulator

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
	"nightgrid/scheduler/workload"
)

// Options are the conditions of one simulation.
type Options struct {
	Policy  Policy
	Without scheduler.Ability
	// Rooms replace the workload's own.
	Rooms []workload.Room
	// Lose is the share of the nodes that die for good, each at a random time.
	Lose float64
	// FailEvery is a node's mean time between failures, from which it comes back.
	FailEvery time.Duration
	// Error makes each estimate wrong by a random factor of up to so much.
	Error float64
	// Load divides the times between submissions.
	Load float64
	// FullQueue keeps the queue full whatever the log's times. Utilisation is then of the time until the log runs out.
	FullQueue bool
	// Memory is what a job holds for each of its CPUs. Zero is 1 GiB.
	Memory quantity.Bytes
	Seed   uint64
	// Progress, if set, is told how many of the tasks have ended.
	Progress func(ended, all int)
}

// decider is a policy at work.
type decider interface {
	// resurvey follows a change of the nodes that are up.
	resurvey()
	// arrived follows a submission, and ended the end of an attempt.
	arrived(*scheduler.Job)
	ended(*scheduler.Job, int)
	decide()
}

type simulation struct {
	Options
	decider
	work   *workload.Workload
	queue  *scheduler.Queue
	now    time.Duration // from the start
	events events
	rooms  []*simRoom
	nodes  []*node
	named  map[job.NodeName]*node
	// truths are the submissions of the jobs in the queue.
	truths    map[job.ID]*workload.Submission
	running   map[job.Attempt]*attempt
	changed   bool // some node has come or gone
	everyNode []scheduler.Node
	noise     *rand.Rand
	full      *fullQueue
	link      headLink
	// progress is the reference seconds that each task has in its save.
	progress map[job.Attempt]float64
	tally
}

// epoch is a Monday's midnight.
func epoch() time.Time { return time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC) }

func (s *simulation) clock() time.Time { return epoch().Add(s.now) }

// Run simulates until every task has ended, or none can.
func Run(ctx context.Context, work *workload.Workload, options Options) (Result, error) {
	s := &simulation{
		Options: options, work: work, queue: scheduler.NewQueue(0), named: map[job.NodeName]*node{},
		truths: map[job.ID]*workload.Submission{}, running: map[job.Attempt]*attempt{}, progress: map[job.Attempt]float64{},
		noise: rand.New(rand.NewPCG(options.Seed, 0)), //nolint:gosec // seeded on purpose
	}
	s.Policy, s.Load = cmp.Or(options.Policy, Default), cmp.Or(s.Load, 1)
	if s.Rooms == nil {
		s.Rooms = work.Rooms
	}
	s.build()
	var err error
	if s.decider, err = s.newDecider(); err != nil {
		return Result{}, err
	}
	s.planFaults()
	for i := range work.Jobs {
		s.all += work.Jobs[i].Job.Array.Len()
	}
	if s.FullQueue {
		s.at(0, func() {})
	} else {
		s.submitFrom(0)
	}
	for rounds := 0; len(s.events.heap) > 0 && s.done+s.sums.Refused < s.all && !s.isStuck(); rounds++ {
		if s.now = s.events.heap[0].at; s.now > workload.MaxSpan {
			return Result{}, fmt.Errorf("the work takes more than %d years; give it more or faster --machines", workload.MaxSpan/(365*24*time.Hour))
		}
		if s.step(); ctx.Err() != nil {
			return Result{}, context.Cause(ctx)
		}
		if rounds%256 == 0 && s.Progress != nil {
			s.Progress(s.done+s.sums.Refused, s.all)
		}
	}
	return s.result(), nil
}

// step takes all that happens at one moment, and then the policy's answer.
func (s *simulation) step() {
	for len(s.events.heap) > 0 && s.events.heap[0].at <= s.now {
		s.events.next().happen()
	}
	if s.changed {
		s.changed = false
		s.resurvey()
	}
	if s.FullQueue && s.full == nil {
		s.fillQueue()
	}
	s.decide()
}

// isStuck is true once lessons and failures have gone on for months with no
// other event: what is left never fits between them.
func (s *simulation) isStuck() bool {
	const patience = 60 * 24 * time.Hour
	return (s.FullQueue || s.submitted == len(s.work.Jobs)) && s.now-s.lastProgress > patience+2*s.longest
}

func (s *simulation) submitFrom(next int) {
	if s.submitted = next; next == len(s.work.Jobs) {
		return
	}
	truth := &s.work.Jobs[next]
	s.at(time.Duration(min(float64(truth.At)/s.Load, float64(2*workload.MaxSpan))), func() {
		s.submit(truth)
		s.submitFrom(next + 1)
	})
}

func (s *simulation) submit(truth *workload.Submission) {
	j, work := s.misjudge(truth), 0.0
	if s.lastProgress = s.now; s.sleeps(j.Spec) {
		j.Spec = new(*j.Spec)
		j.Spec.Sleeps = true
	}
	for _, run := range truth.Runs {
		work += run.Seconds() * float64(j.Spec.CPUs)
	}
	if s.offered += work; !s.isFeasible(j) {
		s.sums.Refused, s.sums.RefusedWork = s.sums.Refused+j.Array.Len(), s.sums.RefusedWork+work
		return
	}
	j.ID, j.Submitted = s.queue.LastID()+1, s.clock()
	s.truths[j.ID], s.queued = truth, s.queued+j.Array.Len()
	s.queue.Apply(scheduler.Change{Add: j}, s.clock())
	s.arrived(s.queue.Job(j.ID))
}

func (s *simulation) isFeasible(j *scheduler.Job) bool {
	return scheduler.Feasible(j.Spec, s.describe(), s.clock()) == nil
}

// live is the scheduler that the head runs.
type live struct {
	*simulation
	again time.Duration
}

func (l *live) resurvey() {
	l.queue.Planner().Survey(l.working(), scheduler.Policy{Without: l.Without})
}
func (*live) arrived(*scheduler.Job)    {}
func (*live) ended(*scheduler.Job, int) {}

func (l *live) decide() {
	again := l.queue.Planner().Decide(l.clock(), func(change scheduler.Change) {
		if change.Start != nil {
			l.start(change.Start)
			return
		}
		if l.queue.Apply(change, l.clock()); change.Move != nil {
			l.sums.Moved++
			l.at(l.now, func() { l.end(l.running[*change.Move], job.Outcome{State: job.Cancelled}) })
		}
	})
	if len(l.Rooms[0].Hours) > 0 {
		l.comeBack(l.orderSaves())
	}
	l.comeBack(again)
}

func (l *live) comeBack(again time.Time) {
	if at := again.Sub(epoch()); !again.IsZero() && at > l.now && (l.again <= l.now || at < l.again) {
		l.again = at
		l.at(at, func() {})
	}
}

// attempt is one that runs.
type attempt struct {
	*scheduler.Start
	room  *simRoom
	began time.Duration
	// left is the time that it needed at the moment since, at full pace.
	left, since time.Duration
	pace        float64
	demand      float64 // bytes a second
	traffic     quantity.Bytes
	timings     int // so that an end which was put off is known

	// It began with from reference seconds done, and had needed for rest more, at full pace. Of those it has saved some.
	from, rest, saved float64
	needed            time.Duration
	still, waking     bool
	stood             time.Duration
	saves             int
	ordered           time.Time
}

func (a *attempt) advance(now time.Duration) {
	if !a.still {
		a.left -= duration((now - a.since).Seconds() * a.pace)
	}
	a.since = now
}

// work is the reference seconds that it had done when it last advanced.
func (a *attempt) work() float64 {
	return a.rest * (1 - a.left.Seconds()/max(a.needed.Seconds(), 1e-9))
}

type event struct {
	at     time.Duration
	serial int
	happen func()
}

type events struct {
	heap   []event
	serial int
}

func (s *simulation) at(at time.Duration, happen func()) {
	s.events.serial++
	s.events.heap = append(s.events.heap, event{at, s.events.serial, happen})
	heap.Fix(&s.events, len(s.events.heap)-1)
}

func (e *events) next() event {
	first := e.heap[0]
	heap.Pop(e)
	return first
}

func (e *events) Len() int      { return len(e.heap) }
func (e *events) Swap(i, j int) { e.heap[i], e.heap[j] = e.heap[j], e.heap[i] }
func (e *events) Push(any)      { panic("events are added by at") }

func (e *events) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(e.heap[i].at, e.heap[j].at), cmp.Compare(e.heap[i].serial, e.heap[j].serial)) < 0
}

func (e *events) Pop() any {
	e.heap = e.heap[:len(e.heap)-1]
	return nil
}
