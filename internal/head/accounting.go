package head

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/quantity"
	"nightgrid/scheduler"
)

// maxHistory bounds the tasks that a simulation is given.
const maxHistory = 200_000

func parseDay(text string, otherwise int64) (int64, error) {
	if text == "" {
		return otherwise, nil
	}
	day, err := time.Parse("2006-1-2", text)
	return day.Unix() / (24 * 3600), err
}

func (h *Head) listUsage(who caller, from, to string) ([]api.Usage, error) {
	first, firstErr := parseDay(from, math.MinInt64)
	end, err := parseDay(to, math.MaxInt64)
	if firstErr != nil || err != nil || end <= first {
		return nil, badRequest(errors.New("write --from and --to like 2027-01-11, with --to at least one day later"))
	}
	sums := map[scheduler.Heading]scheduler.Usage{}
	h.journal.View(func(state *journal.State) {
		for heading, usage := range state.Queue.Ledger() {
			if (who.admin || heading.UID == who.UID) && heading.Day >= first && heading.Day < end {
				heading.Day, heading.UID = 0, 0
				sums[heading] = sums[heading].Plus(usage)
			}
		}
	})
	const hour, gibHour = 3600, 3600 * float64(quantity.GiB)
	rows := []api.Usage{}
	for _, heading := range slices.SortedFunc(maps.Keys(sums), func(a, b scheduler.Heading) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Room, b.Room))
	}) {
		u := sums[heading]
		rows = append(rows, api.Usage{
			User: printable(heading.User, maxName), Room: heading.Room, Attempts: u.Attempts, Traffic: quantity.Bytes(u.Traffic),
			CPUAsked: u.CPUAsked / hour, CPUUsed: u.CPUUsed / hour, CPUCharged: u.CPUCharged / hour, CPULost: u.CPULost / hour,
			TimeAsked: u.TimeAsked / hour, TimeUsed: u.TimeUsed / hour, MemoryAsked: u.MemoryAsked / gibHour, MemoryUsed: u.MemoryUsed / gibHour,
		})
	}
	return rows, nil
}

// listHistory gives the latest tasks that have run to their end, oldest first.
func (h *Head) listHistory(who caller) ([]api.Ran, error) {
	tasks := []api.Ran{}
	trim := func() {
		slices.SortStableFunc(tasks, func(a, b api.Ran) int { return a.Submitted.Compare(b.Submitted) })
		tasks = slices.Delete(tasks, 0, max(0, len(tasks)-maxHistory))
	}
	err := h.eachJob(who, true, func(j *scheduler.Job) {
		for position := range j.Array.Len() {
			task, spec := j.Task(j.Array.At(position)), j.SpecOf(j.Array.At(position))
			if task.State.Final() && task.State != job.Cancelled {
				tasks = append(tasks, api.Ran{
					Submitted: j.Submitted, UID: spec.Owner.UID, Name: spec.Name, CPUs: spec.CPUs, Limit: spec.Time.Seconds(),
					Seconds: task.Earlier.Seconds() + max(0, task.Ended.Sub(task.Started).Seconds())*float64(task.Speed),
				})
			}
			if len(tasks) > 2*maxHistory {
				trim()
			}
		}
	})
	trim()
	return tasks, err
}
