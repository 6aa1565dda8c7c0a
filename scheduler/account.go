package scheduler

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"nightgrid/internal/job"
)

const (
	// halfLife is how fast fair share forgets.
	halfLife = 7 * day
	// ledgerDays is how long usage is kept.
	ledgerDays = 2 * 366
)

// Account is one user's standing.
type Account struct {
	// Used is CPU seconds on the reference machine, as they had decayed by At.
	Used float64 `cbor:"1,keyasint"`
	At   float64 `cbor:"2,keyasint"`
}

// user is what follows from one user's jobs.
type user struct {
	uid                        uint32
	name                       string
	cpus, tasks, queued, lanes int
	// power is the running CPUs times their speeds, in thousandths so that it sums exactly.
	power int64
}

func (q *Queue) userOf(j *Job) *user {
	at, found := q.findUser(j.Spec.Owner.UID)
	if !found {
		q.users = slices.Insert(q.users, at, &user{uid: j.Spec.Owner.UID, name: j.Spec.Owner.Name})
	}
	return q.users[at]
}

func (q *Queue) findUser(uid uint32) (int, bool) {
	return slices.BinarySearchFunc(q.users, uid, func(u *user, uid uint32) int { return cmp.Compare(u.uid, uid) })
}

// Queued counts a user's tasks that wait or run.
func (q *Queue) Queued(uid uint32) int {
	if at, found := q.findUser(uid); found {
		return q.users[at].queued
	}
	return 0
}

func (u *user) hold(cpus int, speed float64, sign int) {
	u.cpus += sign * cpus
	u.tasks += sign
	u.power += int64(sign*cpus) * int64(1000*speed)
}

// used counts running attempts up to now.
func (q *Queue) used(u *user, now float64) float64 {
	account := q.past.Accounts[u.uid]
	kept := math.Exp2(-max(0, now-account.At) / halfLife)
	return account.Used*kept + float64(u.power)/1000*(1-kept)*halfLife/math.Ln2
}

// charge must come before each change of what a user holds.
func (q *Queue) charge(j *Job, now time.Time) {
	u := q.userOf(j)
	q.past.Accounts[u.uid] = Account{q.used(u, seconds(now)), seconds(now)}
}

// Heading is what one row of the ledger is about.
type Heading struct {
	Day  int64        `cbor:"1,keyasint"` // since 1970 in UTC, on which the attempts ended
	UID  uint32       `cbor:"2,keyasint"`
	User string       `cbor:"3,keyasint"`
	Room job.RoomName `cbor:"4,keyasint"`
}

// Usage sums attempts. Times are in seconds, and memory in byte seconds.
type Usage struct {
	Attempts int `cbor:"1,keyasint"`
	// CPUAsked is CPUs times run time. CPUCharged weighs that by the node's
	// speed, and CPULost is the part that had to be done again.
	CPUAsked   float64 `cbor:"2,keyasint"`
	CPUUsed    float64 `cbor:"3,keyasint"`
	CPUCharged float64 `cbor:"4,keyasint"`
	CPULost    float64 `cbor:"5,keyasint"`
	// TimeAsked and TimeUsed are of the attempts with a limit.
	TimeAsked   float64 `cbor:"6,keyasint"`
	TimeUsed    float64 `cbor:"7,keyasint"`
	MemoryAsked float64 `cbor:"8,keyasint"`
	MemoryUsed  float64 `cbor:"9,keyasint"` // at its peak
	Traffic     float64 `cbor:"10,keyasint"`
}

// Plus adds two.
func (u Usage) Plus(v Usage) Usage {
	return Usage{
		u.Attempts + v.Attempts, u.CPUAsked + v.CPUAsked, u.CPUUsed + v.CPUUsed, u.CPUCharged + v.CPUCharged, u.CPULost + v.CPULost,
		u.TimeAsked + v.TimeAsked, u.TimeUsed + v.TimeUsed, u.MemoryAsked + v.MemoryAsked, u.MemoryUsed + v.MemoryUsed, u.Traffic + v.Traffic,
	}
}

// Ledger yields the usage of each day, user and room, in no order.
func (q *Queue) Ledger() iter.Seq2[Heading, Usage] { return maps.All(q.past.Ledger) }

// book enters an attempt that has just ended.
func (p *Past) book(j *Job, task *Task) {
	grant, ran := task.Grant, max(0, task.Ended.Sub(task.Started).Seconds())
	held := ran * float64(j.SpecOf(grant.Attempt.Task).CPUs)
	usage := Usage{
		Attempts: 1, CPUAsked: held, CPUUsed: task.CPUTime.Seconds(), CPUCharged: held * cmp.Or(grant.Speed, 1),
		MemoryAsked: ran * float64(grant.Memory), MemoryUsed: ran * float64(task.PeakMemory), Traffic: float64(task.Traffic),
	}
	if !task.State.Final() && task.Retried < task.Attempts {
		unsaved := max(0, min(ran, task.Ended.Sub(task.Slept().At).Seconds()))
		usage.CPULost = usage.CPUCharged * unsaved / max(ran, 1e-9)
	}
	if grant.Limit > 0 {
		usage.TimeAsked, usage.TimeUsed = grant.Limit.Seconds(), ran
	}
	heading := Heading{task.Ended.Unix() / day, j.Spec.Owner.UID, j.Spec.Owner.Name, grant.Room}
	// Pruned by the day before the latest, so that one wrong reading of the clock wipes nothing.
	if heading.Day != p.Day && heading.Day%30 == 0 {
		maps.DeleteFunc(p.Ledger, func(old Heading, _ Usage) bool { return old.Day < min(p.Day, heading.Day)-ledgerDays })
	}
	p.Day, p.Ledger[heading] = heading.Day, p.Ledger[heading].Plus(usage)
}
