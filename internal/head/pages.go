package head

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

const (
	pageSize = 50
	// maxSearched bounds the finished jobs that one page reads from the disk.
	maxSearched = 5000
)

// jobFilter picks the jobs of a page.
type jobFilter struct {
	shows  func(job.State) bool
	search string
	before job.ID
	node   job.NodeName
}

func parseJobFilter(r *http.Request) (f jobFilter, err error) {
	before, err := strconv.ParseUint(cmp.Or(r.FormValue("before"), strconv.Itoa(math.MaxInt64)), 10, 63)
	f = jobFilter{search: strings.ToLower(strings.TrimSpace(r.FormValue("search"))), before: job.ID(before), node: job.NodeName(r.FormValue("node"))}
	f.shows = map[string]func(job.State) bool{
		"":        func(job.State) bool { return true },
		"running": func(s job.State) bool { return s == job.Running },
		"waiting": func(s job.State) bool { return s != job.Running && !s.Final() },
		"ended":   job.State.Final,
		"failed":  func(s job.State) bool { return s.Final() && s != job.Completed && s != job.Cancelled },
	}[r.FormValue("show")]
	if err != nil || f.shows == nil {
		return f, badRequest(errors.New("before is a job's id, and show is running, waiting, ended or failed"))
	}
	return f, nil
}

func (f jobFilter) matches(j *scheduler.Job, state job.State) bool {
	return j.ID < f.before && f.shows(state) && (f.search == "" || strings.Contains(strings.ToLower(j.Spec.Name), f.search) || strings.EqualFold(j.Spec.Owner.Name, f.search))
}

// searchHistory gives a page of finished jobs, and the id down to which it has looked, or zero for all.
func (h *Head) searchHistory(who caller, f jobFilter) (found []*scheduler.Job, floor job.ID, err error) {
	if !f.shows(job.Failed) || f.node != "" {
		return nil, 0, nil
	}
	searched := 0
	err = h.history.EachBefore(f.before, func(j *scheduler.Job) bool {
		if who.owns(j) && f.matches(j, j.State()) {
			found = append(found, j)
		}
		if searched++; len(found) > pageSize || searched == maxSearched {
			floor = j.ID
		}
		return floor == 0
	})
	return found, floor, err
}

func (h *Head) pageOfJobs(r *http.Request, who caller) (api.Page, error) {
	page := api.Page{Jobs: []api.Job{}, Unfinished: map[job.State]int{}}
	f, err := parseJobFilter(r)
	if err != nil {
		return page, err
	}
	found, floor, err := h.searchHistory(who, f)
	h.journal.View(func(state *journal.State) {
		found = slices.DeleteFunc(found, func(j *scheduler.Job) bool { return state.Queue.Job(j.ID) != nil })
		onNode := map[job.ID]bool{}
		for _, attempt := range state.Queue.Running(f.node) {
			onNode[attempt.Job] = true
		}
		trim := func() {
			slices.SortFunc(found, func(a, b *scheduler.Job) int { return cmp.Compare(b.ID, a.ID) })
			if len(found) > pageSize {
				found, floor = found[:pageSize], found[pageSize-1].ID
			}
		}
		for j := range state.Queue.Jobs() {
			if !who.owns(j) {
				continue
			}
			is := j.State()
			if !is.Final() {
				page.Unfinished[shownAs(j, is)]++
			}
			if j.ID >= floor && (f.node == "" || onNode[j.ID]) && f.matches(j, is) {
				if found = append(found, j); len(found) > 4*pageSize {
					trim()
				}
			}
		}
		trim()
		for _, j := range found {
			page.Jobs = append(page.Jobs, summarise(j, job.Ref{Job: j.ID}))
		}
	})
	page.Before = floor
	return page, err
}
