package simulator

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

// Policy names a way to schedule.
type Policy string

// The policies. All but the first are from textbooks, to compare with.
const (
	Default Policy = "default"
	FCFS    Policy = "fcfs"
	EASY    Policy = "easy"
	MinMin  Policy = "min-min"
	HEFT    Policy = "heft"
)

// ParsePolicy takes any case, and minmin for min-min.
func ParsePolicy(text string) (Policy, error) {
	plain := strings.NewReplacer("-", "", "_", "", " ", "")
	for _, policy := range []Policy{Default, FCFS, EASY, MinMin, HEFT} {
		if strings.EqualFold(plain.Replace(text), plain.Replace(string(policy))) {
			return policy, nil
		}
	}
	return "", fmt.Errorf("there is no policy %.40q; write default, fcfs, easy, min-min or heft", text)
}

func (s *simulation) newDecider() (decider, error) {
	switch policy := s.Policy; {
	case policy == Default:
		return &live{simulation: s}, nil
	case s.Without != 0:
		return nil, errors.New("--without takes parts out of the default policy; leave out one of it and --policy")
	case policy == FCFS || policy == EASY:
		return &inOrder{simulation: s, backfills: policy == EASY}, nil
	case len(s.work.Jobs) > 1 || s.work.Jobs[0].Job.Workflow == nil:
		return nil, fmt.Errorf("%s plans one workflow or task matrix; for a log of jobs write --policy easy or fcfs", policy)
	}
	return &planned{simulation: s}, nil
}

type task struct {
	job    *scheduler.Job
	number int
}

// begin starts a task for a textbook policy.
func (s *simulation) begin(t task, shares []scheduler.Share) {
	first := s.named[shares[0].Node]
	grant := &scheduler.Start{
		Attempt: job.Attempt{Job: t.job.ID, Task: t.number, Number: t.job.Task(t.number).Attempts + 1},
		Node:    first.Name, Room: first.Room, Speed: first.Speed, IOLimit: t.job.Spec.IO,
	}
	for _, share := range shares {
		grant.Speed = min(grant.Speed, s.named[share.Node].Speed)
	}
	if len(shares) > 1 {
		grant.Shares, grant.Speed = shares, grant.Speed/scheduler.NetworkCost(len(shares), first.Bandwidth)
	}
	grant.Limit = duration(t.job.Spec.Time.Seconds() / min(1, grant.Speed))
	grant.Expected = duration(s.requested(t).Seconds() / min(1, grant.Speed))
	s.start(grant)
}

// requested is what EASY plans with. Where a log has no requests, it is given the true run time.
func (s *simulation) requested(t task) time.Duration {
	spec := t.job.SpecOf(t.number)
	if told := cmp.Or(spec.Time, spec.Estimate); told > 0 {
		return told
	}
	position, _ := t.job.Array.Position(t.number)
	return s.truths[t.job.ID].Runs[position]
}

func isReady(t task) bool {
	return t.job.Task(t.number).State == job.Pending && (t.job.Workflow == nil ||
		!slices.ContainsFunc(t.job.Workflow[t.number-1].After, func(e job.Edge) bool { return t.job.Task(e.From+1).State != job.Completed }))
}

// inOrder is first come, first served, in the first room that has the CPUs.
// With backfills it is EASY: a later task may start if, by the times that were
// requested, it does not delay the first.
type inOrder struct {
	*simulation
	backfills bool
	waiting   []task
	children  [][]int
}

func (*inOrder) resurvey() {}

func (o *inOrder) arrived(j *scheduler.Job) {
	o.children = j.Workflow.Children()
	for position := range j.Array.Len() {
		if t := (task{j, j.Array.At(position)}); isReady(t) {
			o.waiting = append(o.waiting, t)
		}
	}
}

func (o *inOrder) ended(j *scheduler.Job, number int) {
	if isReady(task{j, number}) {
		o.waiting = slices.Insert(o.waiting, 0, task{j, number})
	} else if j.Workflow != nil {
		for _, child := range o.children[number-1] {
			if isReady(task{j, child + 1}) {
				o.waiting = append(o.waiting, task{j, child + 1})
			}
		}
	}
}

func (o *inOrder) decide() {
	var held *simRoom
	var shadow time.Duration
	var extra, allFree int
	free := make([]int, len(o.rooms))
	for i, r := range o.rooms {
		for _, n := range r.nodes {
			free[i] += o.free(n)
		}
		allFree += free[i]
	}
	for blocked, at := false, 0; at < len(o.waiting) && allFree > 0 && (!blocked || o.backfills); at++ {
		t := o.waiting[at]
		cpus, started := t.job.SpecOf(t.number).CPUs, false
		for i, r := range o.rooms {
			if free[i] < cpus {
				continue
			}
			outlasts := r == held && o.now+o.requested(t) > shadow
			if started = (!outlasts || cpus <= extra) && o.take(t, r); started {
				if free[i], allFree = free[i]-cpus, allFree-cpus; outlasts {
					extra -= cpus
				}
				break
			}
		}
		switch {
		case started && at == 0:
			o.waiting, at = o.waiting[1:], at-1
		case started:
			o.waiting, at = slices.Delete(o.waiting, at, at+1), at-1
		case !blocked:
			blocked = true
			held, shadow, extra = o.reserve(cpus, free)
		}
	}
}

func (o *inOrder) take(t task, r *simRoom) bool {
	spec := t.job.SpecOf(t.number)
	var shares []scheduler.Share
	missing := spec.CPUs
	for _, n := range r.nodes {
		fits := r.windows == nil || len(r.windows) > 0 && o.clock().Add(duration(spec.Time.Seconds()/min(1, n.Speed))).Compare(r.windows[0].End) <= 0
		if cpus := min(missing, o.free(n)); cpus > 0 && fits && (spec.Divisible || cpus == missing) {
			shares, missing = append(shares, scheduler.Share{Node: n.Name, Resources: scheduler.Resources{CPUs: cpus}}), missing-cpus
		}
	}
	if missing == 0 {
		o.begin(t, shares)
	}
	return missing == 0
}

// reserve finds the room that has the CPUs first, when that is, and how many more it then has.
func (o *inOrder) reserve(cpus int, free []int) (held *simRoom, shadow time.Duration, extra int) {
	ends := func(a *attempt) time.Duration { return a.began + a.Expected }
	running := slices.SortedFunc(maps.Values(o.running), func(a, b *attempt) int { return cmp.Compare(ends(a), ends(b)) })
	for i, r := range o.rooms {
		at, available := o.now, free[i]
		for _, a := range running {
			if a.room == r && (available < cpus || ends(a) <= at) {
				at, available = max(at, ends(a)), available+o.queue.Job(a.Attempt.Job).SpecOf(a.Attempt.Task).CPUs
			}
		}
		if available >= cpus && (held == nil || at < shadow) {
			held, shadow, extra = r, at, available-cpus
		}
	}
	return held, shadow, extra
}
