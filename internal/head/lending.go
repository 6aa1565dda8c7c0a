package head

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/account"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/pilot"
	"nightgrid/scheduler"
)

const (
	// lendAgain is the pause after a pilot that has failed.
	lendAgain = 10 * time.Minute
	// leavingTime is how long past its time to drain a pilot may take before it is cancelled.
	leavingTime = 30 * time.Second
)

// lender keeps a pilot on each idle node of a lent room, while this head leads. The next leader finds the pilots in the queue.
type lender struct {
	*Head
	term  journal.Term
	loans map[job.NodeName]*loan
}

type loan struct {
	pilot job.ID // zero: there is none
	// pool is nil for a pilot of an earlier term.
	pool     *pilot.Pool
	idle     time.Time // since when our own jobs have left the node alone
	recalled time.Time
	failed   time.Time
}

// lending is what one round has decided.
type lending struct {
	lend   map[job.NodeName]*job.Spec
	drain  map[job.NodeName]job.Attempt
	cancel []job.ID
}

func (l *lender) round() {
	term := l.journal.Leads()
	if term == 0 || term == l.term && len(l.loans)+len(l.settings().Pools) == 0 {
		return
	}
	next := lending{lend: map[job.NodeName]*job.Spec{}, drain: map[job.NodeName]job.Attempt{}}
	l.journal.View(func(state *journal.State) {
		if term != l.term {
			l.term, l.loans = term, findLoans(state)
		}
		l.decide(l.planner(state).kinds(), &next)
	})
	for node, attempt := range next.drain {
		l.roster.send(node, link.FromHead{Signals: []link.SignalOrder{{Attempt: attempt, Signal: pilot.DrainSignal, To: job.Script}}})
	}
	if len(next.lend)+len(next.cancel) > 0 {
		l.commit(next)
	}
}

func findLoans(state *journal.State) map[job.NodeName]*loan {
	loans := map[job.NodeName]*loan{}
	for j := range state.Queue.Jobs() {
		if j.Spec.Pilot && !j.State().Final() {
			loans[j.Spec.Only[0]] = &loan{pilot: j.ID}
		}
	}
	return loans
}

// mayLend leaves out a PC that anyone on its network could pose as, since a pilot brings the pool's keys.
func mayLend(pool *pilot.Pool, machine journal.Machine) bool {
	return pool.TrustNetwork || !isBooted(machine) || isPinned(machine)
}

// poolFor is nil for a machine that is not to be lent now.
func (k kinds) poolFor(name job.NodeName) *pilot.Pool {
	machine, known := k.state.Machines[name]
	if pool := k.PoolOf(k.roomOf(machine)); known && pool != nil && !machine.Drained && machine.Hardware.CPUs > 0 && k.forJobs(machine) >= 0 && mayLend(pool, machine) {
		return pool
	}
	return nil
}

func (l *lender) decide(k kinds, next *lending) {
	for name := range k.state.Machines {
		if l.loans[name] == nil && k.poolFor(name) != nil {
			l.loans[name] = &loan{idle: time.Now()}
		}
	}
	wanted := l.wanted(k)
	for name, loan := range l.loans {
		pool, j := k.poolFor(name), l.pilotOf(k.state, name, loan)
		if loan.pool == nil && j != nil {
			loan.pool = pool
		}
		used, due := k.state.Queue.Used(name).CPUs > 0, wanted[name] || !reflect.DeepEqual(pool, loan.pool) || pool == nil
		switch left := k.forJobs(k.state.Machines[name]); {
		case j == nil && pool == nil:
			delete(l.loans, name)
		case j == nil && (used || wanted[name]):
			loan.idle = time.Now()
		case j == nil:
			if time.Since(loan.idle) >= pool.After && time.Since(loan.failed) > lendAgain && (left == 0 || left > 2*pool.Drain+link.EvictLead) {
				machine := k.state.Machines[name]
				loan.pool, next.lend[name] = pool, pool.Spec(job.Owner{}, name, k.roomOf(machine), machine.Hardware.CPUs)
			}
		case j.Cancelled:
		case j.State() != job.Running:
			if due || used || j.Spec.CPUs != k.state.Machines[name].Hardware.CPUs {
				next.cancel = append(next.cancel, j.ID)
			}
		case !loan.recalled.IsZero() && time.Since(loan.recalled) > j.Spec.Warning.Lead+leavingTime:
			next.cancel = append(next.cancel, j.ID)
		case due || !loan.recalled.IsZero():
			loan.recalled, next.drain[name] = cmp.Or(loan.recalled, time.Now()), j.Task(0).Grant.Attempt
		}
	}
}

// pilotOf closes the loan if its pilot has ended.
func (l *lender) pilotOf(state *journal.State, name job.NodeName, open *loan) *scheduler.Job {
	j := state.Queue.Job(open.pilot)
	if open.pilot == 0 || j != nil && !j.State().Final() {
		return j
	}
	failed := j != nil && j.State() != job.Completed && j.State() != job.Cancelled && open.recalled.IsZero()
	if *open = (loan{idle: time.Now()}); failed {
		open.failed = time.Now()
		l.log.Warn("a node could not be lent; `nightgrid logs` of its pilot says why", "node", name, "job", j.ID)
	}
	return nil
}

// wanted is as few of the lent and idle nodes as our own waiting tasks need. Those that drain already come first.
func (l *lender) wanted(k kinds) map[job.NodeName]bool {
	wanted := map[job.NodeName]bool{}
	if !k.state.Queue.HasPending() {
		return wanted
	}
	var own, idle, draining, lent []scheduler.Node
	for _, node := range k.working() {
		loan := l.loans[node.Name]
		switch running := k.state.Queue.Running(node.Name); {
		case loan != nil && len(running) == 0:
			idle = append(idle, node)
		case loan == nil || running[0].Job != loan.pilot:
			own = append(own, node)
		case loan.recalled.IsZero():
			lent = append(lent, node)
		default:
			draining = append(draining, node)
		}
	}
	for _, name := range k.state.Queue.Recall(k.journalNow, own, slices.Concat(idle, draining, lent), k.Policy) {
		wanted[name] = true
	}
	return wanted
}

func (l *lender) commit(next lending) {
	root, err := l.accounts.Owner(l.ctx, account.Credentials{})
	added := map[job.NodeName]job.ID{}
	err = cmp.Or(err, l.journal.Update(func(tx *journal.Tx) error {
		for _, id := range next.cancel {
			if j := tx.Queue.Job(id); j != nil && !j.State().Final() {
				l.cancel(tx, job.Ref{Job: id})
			}
		}
		for _, name := range slices.Sorted(maps.Keys(next.lend)) {
			spec := next.lend[name]
			if spec.Owner, spec.Head = root, l.self(); err == nil && l.pinImage(caller{admin: true}, spec) == nil { // or else doctor says why not
				added[name] = tx.Queue.LastID() + 1
				tx.DoQueue(scheduler.Change{Add: &scheduler.Job{ID: added[name], Spec: spec, Submitted: tx.Now}})
			}
		}
		return nil
	}))
	if err != nil {
		l.term = 0 // so that the next round looks at the queue again
	}
	for name, id := range added {
		l.loans[name].pilot = id
	}
}

// equip gives a pilot what only its node may have: the pool's keys, and the file servers.
func (h *Head) equip(a *link.Assignment) {
	script, err := "", errors.New("its room is no longer lent")
	if pool := h.settings().PoolOf(a.Spec.Room); pool != nil {
		script, err = pool.Script(a.Spec.Room, a.Memory)
		a.Spec.Exports = pool.Paths
	}
	if err != nil {
		script, a.Variables = "#!/bin/sh\necho \"$TROUBLE\" >&2; exit 1\n", append(a.Variables, "TROUBLE="+err.Error())
	}
	a.Spec.Batch, a.Shares = &job.Batch{Script: script}, h.sharesFor(a.Spec)
}

func (p *planner) diagnoseLending() (findings []api.Finding) {
	add := func(code string, pool *pilot.Pool, cause, next string) {
		findings = append(findings, api.Finding{Code: code, Severity: api.Warning, Subject: "lending " + job.Join(pool.Rooms), Cause: cause, Next: next})
	}
	for _, pool := range p.Pools {
		_, err := pool.Script("", 0)
		if err = cmp.Or(err, p.pinImage(caller{admin: true}, &job.Spec{Image: pool.Image})); err != nil {
			add("cannot-lend", pool, err.Error(), "mend that, or take the [[lend]] out of the config")
		}
		var open []string
		for _, machine := range p.state.Machines {
			if slices.Contains(pool.Rooms, p.roomOf(machine)) && !mayLend(pool, machine) {
				open = append(open, string(machine.Name))
			}
		}
		if slices.Sort(open); open != nil {
			add("not-lent", pool, fmt.Sprintf("%.500s have no pinned TPM, so anyone on their network could pose as one and get the pool's keys", strings.Join(open, ", ")),
				"if only trusted machines are on that network, set trust_network = true")
		}
	}
	return findings
}
