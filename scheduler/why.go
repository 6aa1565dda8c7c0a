package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/job"
)

// Explanation is why a task waits.
type Explanation struct {
	// Waits is empty if it is for nothing but a node.
	Waits   string
	Refused map[job.NodeName]Refusal
	// Ahead counts the tasks that come first and could use the same nodes.
	Ahead int
	// Start is a forecast, and zero if there can be none.
	Start   time.Time
	Run     time.Duration // on the reference machine
	Overdue bool
}

// FirstPending gives the task of a job that is nearest to its start.
func (j *Job) FirstPending(ref job.Ref) (number int, found bool) {
	if ref.Task != nil {
		return *ref.Task, j.stateOf(*ref.Task) == job.Pending
	}
	if j.hasUnstoredLane() && !j.Cancelled && j.next < j.Array.Len() {
		return j.Array.At(j.next), true
	}
	for position := 0; position < j.Array.Len() && j.Count(job.Pending) > 0; position++ {
		if at := j.Array.At(position); j.isReady(at) {
			return at, true
		} else if !found && j.stateOf(at) == job.Pending {
			number, found = at, true
		}
	}
	return number, found
}

// Obstacle says what a pending task waits for besides a node, or gives "".
func (q *Queue) Obstacle(j *Job, number int, policy Policy) string {
	const shown = 10
	var awaited []string
	switch {
	case j.OnHold && j.Reason != "":
		return fmt.Sprintf("it was put on hold because %s; check that, then run `nightgrid release %d`", j.Reason, j.ID)
	case j.OnHold:
		return fmt.Sprintf("it is on hold until `nightgrid release %d`", j.ID)
	case !j.NotBefore.IsZero():
		return "it may not start before " + j.NotBefore.Format("2006-01-02 15:04:05 -0700")
	case len(j.Awaits) > 0:
		for _, d := range j.Awaits {
			awaited = append(awaited, fmt.Sprintf("job %v to %s", d.Ref, map[job.Condition]string{job.AfterOK: "complete", job.AfterFailed: "fail", job.AfterAny: "end"}[d.On]))
		}
	case j.flow != nil && !j.isReady(number):
		for _, edge := range j.Workflow[number-1].After {
			if j.stateOf(edge.From+1) != job.Completed {
				awaited = append(awaited, "the task "+j.Workflow[edge.From].Name)
			}
		}
	default:
		return string(policy.LimitsOf(j.Spec.Owner.Name).reached(j, 0, j.SpecOf(number).CPUs, q.userOf(j)))
	}
	if len(awaited) > shown {
		awaited = append(awaited[:shown], fmt.Sprint(len(awaited)-shown, " more"))
	}
	return "it waits for " + strings.Join(awaited, " and ")
}

// Explain goes by all the nodes that work now or may later. It changes nothing.
func (q *Queue) Explain(j *Job, number int, now time.Time, nodes []Node, policy Policy) Explanation {
	r := q.trial(now, nodes, policy)
	w := r.want(j, number)
	e := Explanation{Waits: q.Obstacle(j, number, policy), Run: span(w.run), Refused: map[job.NodeName]Refusal{}}
	var ahead backlog
	if j.isReady(number) {
		ahead = r.backlogOf(w)
	}
	for _, h := range r.hosts {
		if isDivided(w.spec) {
			e.Refused[h.Name] = r.refusalOfShare(h, w)
		} else if _, e.Refused[h.Name] = r.offerOn(h, w); e.Refused[h.Name] != "" {
			continue
		} else if e.Waits != "" {
			delete(e.Refused, h.Name)
		} else if e.Refused[h.Name] = Reserved; h.Speed < r.fastest && h.hold.round != r.rounds {
			e.Refused[h.Name] = Slower
		}
	}
	e.Ahead, e.Overdue = ahead.tasks, w.overdue
	if start := r.forecast(w, ahead); e.Waits == "" && start != never() {
		e.Start = instant(start)
	}
	return e
}

type backlog struct {
	tasks, cpus int
	work        float64 // CPU seconds on the reference machine
}

func (b *backlog) add(tasks, cpus int, run float64) {
	b.tasks, b.cpus, b.work = b.tasks+tasks, b.cpus+tasks*cpus, b.work+float64(tasks*cpus)*run
}

// backlogOf sums what is ahead of a task, and leaves the holds that those have.
func (r *round) backlogOf(w *want) (ahead backlog) {
	own := r.queue.lanes[w.job.laneKey(w.number)]
	if w.job.hasUnstoredLane() && w.job.Tasks[w.number] == nil {
		position, _ := w.job.Array.Position(w.number)
		own = r.queue.lanes[w.job.laneKey(unstored)]
		ahead.add(position-w.job.next, w.spec.CPUs, w.run)
	} else {
		ahead.add(slices.Index(own.entries, entry{w.job, w.number}), w.spec.CPUs, w.run)
	}
	for _, c := range r.everyLane() {
		if c.lane == own {
			w.overdue = c.urgency == overdue
			break
		}
		j, number := c.first()
		spec := j.SpecOf(number)
		if spec.Room != "" && w.spec.Room != "" && spec.Room != w.spec.Room || r.users[c.user].reached(j, 0, spec.CPUs, c.user) != "" {
			continue
		}
		run, _ := r.queue.past.predict(spec, j.profileOf(number).kind)
		tasks := c.size()
		if c.user != own.user { // who then takes turns with this one
			tasks = min(tasks, ahead.tasks+1)
		}
		if ahead.add(tasks, spec.CPUs, run); r.reservations > 0 {
			other := r.want(j, number)
			other.overdue = c.urgency == overdue
			r.reserve(c, other)
		}
	}
	return ahead
}

// forecast lets the backlog take the CPUs in the order that they come free,
// wave after wave, for as long as their rooms are free.
func (r *round) forecast(w *want, ahead backlog) float64 {
	type slot struct {
		at   float64
		host *host
	}
	var slots []slot
	var power float64
	fits := never()
	for _, h := range r.hosts {
		opens, _ := h.opens(r.now, h.stretch(w.lasts))
		if w.refusalOn(h) != "" || opens == never() {
			continue
		}
		own := r.slotsOf(h)
		for _, at := range own {
			at, _ = h.opens(at, h.stretch(w.lasts))
			slots, power = append(slots, slot{at, h}), power+h.Speed
		}
		fits = min(fits, slots[len(slots)-len(own)+min(w.spec.CPUs, len(own))-1].at)
	}
	if len(slots) == 0 {
		return never()
	}
	slices.SortStableFunc(slots, func(a, b slot) int { return cmp.Compare(a.at, b.at) })
	place := ahead.cpus + w.spec.CPUs - 1
	mine, waves := slots[place%len(slots)], place/len(slots)
	start := mine.at
	if waves > 0 {
		start = mine.host.after(start, float64(waves)*ahead.work/float64(max(1, ahead.cpus))*float64(len(slots))/power)
	}
	start, _ = mine.host.opens(max(start, fits), mine.host.stretch(w.lasts))
	return start
}

// after is when the node will have been free for some seconds.
func (n *Node) after(from, work float64) float64 {
	for from != never() {
		opens, closes := n.opens(from, 0)
		if opens+work <= closes {
			return opens + work
		}
		from, work = closes, work-(closes-opens)
	}
	return from
}
