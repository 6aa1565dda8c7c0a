package head

import (
	"fmt"
	"net/http"
	"slices"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/scheduler"
)

const lastSignal = 64

func (h *Head) runningRoutes() map[string]handler {
	return map[string]handler{
		"GET /v1/tasks": h.listTasks,
		"POST /v1/jobs/{job}/signal": onJob(func(r *http.Request, who caller, ref job.Ref) (api.Reached, error) {
			signal, err := decode[api.Signal](r)
			if err != nil {
				return api.Reached{}, err
			}
			return h.signalJob(who, ref, signal)
		}),
		"POST /v1/jobs/{job}/requeue": onJob(func(_ *http.Request, who caller, ref job.Ref) (api.Reached, error) { return h.requeueJob(who, ref) }),
	}
}

// findRunning gives the tasks of a job that run now.
func (h *Head) findRunning(state *journal.State, who caller, ref job.Ref) (j *scheduler.Job, running []*scheduler.Task, err error) {
	ref = state.Queue.Resolve(ref)
	if j, err = h.find(state, who, ref); err != nil {
		return nil, nil, err
	}
	for _, number := range j.Numbers(ref) {
		if task := j.Tasks[number]; task != nil && task.State == job.Running {
			running = append(running, task)
		}
	}
	return j, running, nil
}

// signalJob sends to all nodes or to none, so that the caller can ask again.
func (h *Head) signalJob(who caller, ref job.Ref, signal api.Signal) (reached api.Reached, err error) {
	if signal.Number < 1 || signal.Number > lastSignal || !slices.Contains([]job.Audience{job.Everyone, job.Script, job.Steps}, signal.To) {
		return reached, badRequest(fmt.Errorf("a signal has a number from 1 to %d, and goes to all, script or steps", lastSignal))
	}
	orders := map[*peer][]link.SignalOrder{}
	h.journal.View(func(state *journal.State) {
		var j *scheduler.Job
		var running []*scheduler.Task
		j, running, err = h.findRunning(state, who, ref)
		for _, task := range running {
			order, parts := link.SignalOrder{Attempt: task.Grant.Attempt, Signal: signal.Number, To: signal.To}, partsOf(state, j, task.Grant)
			if j.Spec.Through == job.Srun {
				order.To = job.Everyone
			} else if signal.To == job.Script {
				parts = parts[:1]
			}
			for _, part := range parts {
				p := h.roster.presence(part.Node).peer
				orders[p] = append(orders[p], order)
			}
		}
		reached.Tasks = len(running)
	})
	if orders[nil] != nil {
		return reached, errNodeAway
	}
	for p, signals := range orders {
		p.send(link.FromHead{Signals: signals})
	}
	return reached, err
}

var errNodeAway = &api.Error{Status: http.StatusServiceUnavailable, Message: "a node of the job is not connected; ask again"}

func (h *Head) requeueJob(who caller, ref job.Ref) (reached api.Reached, err error) {
	err = h.journal.Update(func(tx *journal.Tx) error {
		_, running, err := h.findRunning(tx.State, who, ref)
		for _, task := range running {
			if !task.Stopping {
				reached.Tasks++
				tx.DoQueue(scheduler.Change{Requeue: &task.Grant.Attempt})
				h.stopAttempt(tx, task)
			}
		}
		return err
	})
	return reached, err
}
