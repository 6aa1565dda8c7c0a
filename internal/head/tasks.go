package head

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

// taskList is an answer in the making.
type taskList struct {
	*Head
	api.TaskFilter
	who   caller
	now   time.Time
	state *journal.State // nil for a job from the history
	rooms map[job.NodeName]job.RoomName
	rows  []*api.Task
}

func (h *Head) listTasks(w http.ResponseWriter, r *http.Request, who caller) (err error) {
	query := r.URL.Query()
	l := &taskList{Head: h, who: who, now: h.options.JobClock(), TaskFilter: api.TaskFilter{Users: query["user"], Names: query["name"], Brief: flag(r, "brief")}}
	if since := query.Get("since"); since != "" {
		if l.Since, err = time.Parse(time.RFC3339, since); err != nil {
			return badRequest(fmt.Errorf("%.40q is not a time; write it like 2027-01-31T18:00:00Z", since))
		}
	}
	for _, text := range query["job"] {
		ref, err := job.ParseRef(text)
		if err != nil {
			return badRequest(err)
		}
		l.Jobs = append(l.Jobs, ref)
	}
	if l.Jobs != nil {
		err = l.addNamed()
	} else {
		err = l.addAll()
	}
	if err == nil {
		slices.SortStableFunc(l.rows, func(a, b *api.Task) int { return cmp.Compare(a.Job, b.Job) })
		api.WriteList(w, l.rows)
	}
	return err
}

func (l *taskList) see(state *journal.State) {
	if l.state, l.rooms = state, map[job.NodeName]job.RoomName{}; l.Since.IsZero() {
		return
	}
	p := l.planner(state)
	for name, machine := range state.Machines {
		l.rooms[name] = p.roomOf(machine)
	}
}

func (l *taskList) addNamed() (err error) {
	listed := map[string]bool{}
	l.journal.View(func(state *journal.State) {
		l.see(state)
		for _, ref := range l.Jobs {
			ref = l.resolve(state, ref)
			if listed[ref.String()] || listed[job.Ref{Job: ref.Job}.String()] {
				continue
			}
			j, failure := l.find(state, l.who, ref)
			if listed[ref.String()] = true; failure == nil {
				l.add(j, ref)
			} else if _, refused := errors.AsType[*api.Error](failure); !refused {
				err = failure
			}
		}
	})
	return err
}

func (l *taskList) addAll() error {
	queued, archived := map[job.ID]bool{}, !l.Since.IsZero() && l.now.Sub(l.Since) > l.options.ArchiveAfter
	l.journal.View(func(state *journal.State) {
		l.see(state)
		for j := range state.Queue.Jobs() {
			if l.add(j, job.Ref{Job: j.ID}); archived {
				queued[j.ID] = true
			}
		}
	})
	if l.state = nil; !archived {
		return nil
	}
	return l.history.EachSince(l.Since, func(j *scheduler.Job) {
		if !queued[j.ID] {
			l.add(j, job.Ref{Job: j.ID})
		}
	})
}

func (l *taskList) add(j *scheduler.Job, ref job.Ref) {
	passes := func(list []string, word string) bool { return list == nil || slices.Contains(list, word) }
	if !l.who.owns(j) || !passes(l.Users, j.Spec.Owner.Name) || !passes(l.Names, j.Spec.Name) {
		return
	}
	if !j.Array.IsArray() {
		l.addRow(j, 0, "")
		return
	}
	for _, number := range j.Numbers(ref) {
		l.addRow(j, number, strconv.Itoa(number))
	}
	if rest := j.Unstarted(); ref.Task == nil && rest.IsArray() {
		l.addRow(j, rest.At(0), rest.String())
	}
}

func (l *taskList) addRow(j *scheduler.Job, number int, numbers string) {
	task, spec := j.Task(number), j.SpecOf(number)
	if task.State.Final() {
		if task.Ended = cmp.Or(task.Ended, j.Summary.Changed); l.Since.IsZero() || task.Ended.Before(l.Since) {
			return
		}
	}
	row := &api.Task{
		Job: j.ID, Numbers: numbers, AtOnce: j.Array.Limit, Name: spec.Name, User: spec.Owner.Name, State: task.State, Stopping: task.Stopping,
		Room: spec.Room, Asked: spec.Shape.Nodes, Limit: int64(spec.Time.Seconds()),
	}
	if own := j.IDOf(number); own != j.ID && j.Tasks[number] != nil {
		row.OwnID = own
	}
	switch {
	case task.State == job.Held:
		row.Waits, task.Started, task.Ended = api.ForRetry, time.Time{}, time.Time{}
	case task.State == job.Pending:
		if row.Waits, task.Started, task.Ended = l.wait(j, number), (time.Time{}), (time.Time{}); task.IsAsleep() {
			row.State, row.Elapsed = job.Sleeping, int64(task.Sleep.Spent.Seconds())
		}
	case task.Grant != nil:
		row.Nodes, row.Room = append([]job.NodeName{task.Node}, task.Others...), task.Grant.Room
		row.Elapsed = int64((task.Earlier + max(0, l.now.Sub(task.Started))).Seconds())
	case task.Node != "":
		row.Nodes, row.Room = append([]job.NodeName{task.Node}, task.Others...), cmp.Or(row.Room, l.rooms[task.Node])
		row.Elapsed = int64((task.Earlier + task.Ended.Sub(task.Started)).Seconds())
	}
	if !l.Brief {
		row.More = moreOf(j, number, &task)
	}
	l.rows = append(l.rows, row)
}

func (l *taskList) wait(j *scheduler.Job, number int) api.Wait {
	switch {
	case j.OnHold:
		return api.ForRelease
	case !j.NotBefore.IsZero():
		return api.ForTime
	case j.AwaitsOthers(number):
		return api.ForOthers
	case j.Array.Limit > 0 && j.Count(job.Running) >= j.Array.Limit:
		return api.ForArrayLimit
	case l.state.Queue.Obstacle(j, number, l.settings().Policy) != "":
		return api.ForUserLimit
	}
	return api.ForNodes
}

func moreOf(j *scheduler.Job, number int, task *scheduler.Task) *api.TaskMore {
	spec, ref := j.SpecOf(number), job.Ref{Job: j.ID}
	more := &api.TaskMore{
		UID: spec.Owner.UID, GID: spec.Owner.GID, Through: spec.Through, CPUs: spec.CPUs, Shape: spec.Shape, Memory: spec.Memory, Granted: task.Memory,
		PeakMemory: task.PeakMemory, CPUSeconds: (task.EarlierCPU + task.CPUTime).Seconds(), Submitted: second(j.Submitted), NotBefore: second(j.NotBefore),
		Started: second(task.Started), Ended: second(task.Ended), ExitCode: task.ExitCode, Reason: printable(cmp.Or(task.Reason, j.Reason), maxReason),
		Restarts: int(task.Restarts), Priority: spec.Priority, Features: spec.Features, Dir: api.Text(spec.Dir),
		Placement: api.Placement{Only: spec.Only, Avoid: spec.Avoid, Exclusive: spec.Exclusive, NoRequeue: spec.Once},
	}
	if len(spec.Args) > 0 {
		more.Program = api.Text(spec.Args[0])
	}
	for _, dependency := range j.Awaits {
		more.Awaits = append(more.Awaits, dependency.String())
	}
	if j.Array.IsArray() {
		ref.Task = &number
	}
	absolute := func(name string) api.Text {
		if name != "" && !path.IsAbs(name) {
			name = path.Join(spec.Dir, name)
		}
		return api.Text(name)
	}
	input, output, errorOutput := spec.Streams(ref, j.IDOf(number), task.Node)
	if more.Output = absolute(output); spec.Batch != nil {
		more.Batch = api.Batch{Input: absolute(input), Error: absolute(errorOutput), Append: spec.Batch.Append, Comment: spec.Batch.Comment, Account: spec.Batch.Account}
	}
	return more
}
