package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

// find looks in the queue, then in the history.
func (h *Head) find(state *journal.State, who caller, ref job.Ref) (j *scheduler.Job, err error) {
	if j = state.Queue.Job(ref.Job); j == nil {
		if j, err = h.history.Get(ref.Job); err != nil {
			return nil, err
		}
	}
	switch {
	case j == nil:
		return nil, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no job %d; `nightgrid jobs --all` lists yours", ref.Job)}
	case !who.owns(j):
		return nil, &api.Error{Status: http.StatusForbidden, Message: fmt.Sprintf("job %d is another user's; ask its owner or an administrator", ref.Job)}
	case ref.Task == nil:
		return j, nil
	case !j.Array.IsArray():
		return nil, badRequest(fmt.Errorf("job %d is not an array; write just %[1]d", ref.Job))
	}
	if _, exists := j.Array.Position(*ref.Task); !exists {
		return nil, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("job %d has no task %d; its tasks are %.100s", ref.Job, *ref.Task, j.Array)}
	}
	return j, nil
}

// jobReader reads one job again and again, and loads it from the history only once.
type jobReader struct {
	*Head
	who      caller
	ref      job.Ref
	archived *scheduler.Job
}

func (r *jobReader) read(use func(*journal.State, *scheduler.Job)) (err error) {
	r.journal.View(func(state *journal.State) {
		j := r.archived
		if j == nil {
			if j, err = r.find(state, r.who, r.ref); err != nil {
				return
			}
			if state.Queue.Job(j.ID) == nil {
				r.archived = j
			}
		}
		use(state, j)
	})
	return err
}

// atRest is true when nothing more happens without the user.
func atRest(state job.State) bool { return state.Final() || state == job.Held }

func (h *Head) getJob(ctx context.Context, who caller, ref job.Ref, wait bool) (detail api.Detail, err error) {
	changed, stop := h.watchers.watch(ref.Job)
	defer stop()
	for reader := (&jobReader{Head: h, who: who, ref: ref}); ; {
		err := reader.read(func(state *journal.State, j *scheduler.Job) {
			if wait = wait && !atRest(j.StateOf(ref)); !wait {
				detail = h.detail(state, j, ref)
			}
		})
		if err != nil || !wait {
			return detail, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return detail, journal.ErrClosed
		}
	}
}

// eachJob visits the unfinished jobs that the caller may see, or all of those.
func (h *Head) eachJob(who caller, all bool, visit func(*scheduler.Job)) error {
	queued := map[job.ID]bool{}
	h.journal.View(func(state *journal.State) {
		for j := range state.Queue.Jobs() {
			if who.owns(j) && (all || !j.State().Final()) {
				visit(j)
			}
			if all {
				queued[j.ID] = true
			}
		}
	})
	if !all {
		return nil
	}
	return h.history.Each(func(j *scheduler.Job) {
		if who.owns(j) && !queued[j.ID] {
			visit(j)
		}
	})
}

func (h *Head) listJobs(w http.ResponseWriter, r *http.Request, who caller) error {
	// Each id stands beside its row, since to sort by what the pointers lead to misses the cache.
	type numbered struct {
		id  job.ID
		row *api.Job
	}
	var found []numbered
	if err := h.eachJob(who, flag(r, "all"), func(j *scheduler.Job) { found = append(found, numbered{j.ID, new(summarise(j, job.Ref{Job: j.ID}))}) }); err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b numbered) int { return cmp.Compare(a.id, b.id) })
	list := make([]*api.Job, len(found))
	for i := range found {
		list[i] = found[i].row
	}
	api.WriteList(w, list)
	return nil
}

func (h *Head) holdJob(who caller, ref job.Ref, hold bool) error {
	return h.journal.Update(func(tx *journal.Tx) error {
		j, err := h.find(tx.State, who, ref)
		switch {
		case err != nil:
			return err
		case ref.Task != nil:
			return badRequest(fmt.Errorf("a job's tasks are held and released together; write just %d", ref.Job))
		case hold && j.Count(job.Pending) == 0:
			return badRequest(fmt.Errorf("job %d is %s, with no task that waits; to stop it, cancel it", j.ID, j.State()))
		case !hold && !j.OnHold && j.Count(job.Held) > 0:
			return badRequest(fmt.Errorf("job %d was stopped for a reason that `nightgrid job %[1]d` shows; check that, then run `nightgrid retry %[1]d`", j.ID))
		case hold == j.OnHold || tx.Queue.Job(j.ID) == nil:
			return nil
		case hold:
			tx.DoQueue(scheduler.Change{Hold: j.ID})
		default:
			tx.DoQueue(scheduler.Change{Release: j.ID})
		}
		h.changed(tx, j)
		return nil
	})
}

func (h *Head) cancelJob(who caller, ref job.Ref) (detail api.Detail, err error) {
	err = h.journal.Update(func(tx *journal.Tx) error {
		ref = h.resolve(tx.State, ref)
		j, err := h.find(tx.State, who, ref)
		if err != nil {
			return err
		}
		if !j.StateOf(ref).Final() {
			h.cancel(tx, ref)
		}
		detail = h.detail(tx.State, j, ref)
		return nil
	})
	return detail, err
}

func (h *Head) retryJob(who caller, ref job.Ref, afresh bool) (retried api.Retried, err error) {
	err = h.journal.Update(func(tx *journal.Tx) error {
		j, err := h.find(tx.State, who, ref)
		if err != nil {
			return err
		}
		switch retried.Tasks = j.Retryable(ref) + j.Rousable(ref, afresh); {
		case retried.Tasks == 0:
			return badRequest(fmt.Errorf("job %v is %s, with nothing to retry; to run it again, submit it again", ref, j.StateOf(ref)))
		case j.Spec.Stdin && j.State().Final():
			return badRequest(errors.New("the job read the input of `nightgrid run`, which is gone; run it again"))
		}
		revived := *j
		if err := h.checkRetry(tx, who, &revived, ref); err != nil {
			return err
		}
		if tx.Queue.Job(j.ID) == nil {
			tx.DoQueue(scheduler.Change{Add: &revived})
		}
		tx.DoQueue(scheduler.Change{Retry: &ref, Afresh: afresh})
		tx.After(func() {
			h.attached.remove(ref.Job)
			h.tidySaves(ref)
		})
		h.changed(tx, tx.Queue.Job(j.ID))
		return nil
	})
	return retried, err
}
