package head

import (
	"context"
	"net"
	"slices"
	"time"

	"nightgrid/images"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/saves"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

// heardOfWithin is when a node's heartbeat must show a save that was ordered.
const heardOfWithin = link.Heartbeat + time.Second/2

// saveOrder is an attempt's latest. The journal's goroutine owns them.
type saveOrder struct {
	at    time.Time
	ended bool
}

// orderSaves has the scheduler plan with what the nodes have last reported.
func (h *Head) orderSaves(tx *journal.Tx) {
	var sleepers []scheduler.Sleeper
	p, current := h.planner(tx.State), map[job.Attempt]saveOrder{}
	for _, name := range tx.Queue.BusyNodes() {
		machine, present := tx.Machines[name], h.roster.presence(name)
		if !present.live() || len(present.sleepers) == 0 || p.isTaken(machine) { // its jobs are frozen, or leave by themselves
			continue
		}
		var leaves time.Time
		if left := p.orders(machine).Left; left != 0 {
			leaves = tx.Now.Add(left)
		}
		for _, reported := range present.sleepers {
			if !tx.Queue.Current(name, reported.Attempt) {
				continue
			}
			last := h.saveOrders[reported.Attempt]
			current[reported.Attempt] = last
			sleepers = append(sleepers, scheduler.Sleeper{
				Attempt: reported.Attempt, Memory: reported.Memory, Left: reported.Left, Bandwidth: p.settingsOf(machine).Bandwidth, Leaves: leaves, Drained: machine.Drained || p.timeToSave(machine) > 0,
				Ordered: last.at, Saving: !last.ended && (reported.Saving || tx.Now.Sub(last.at) < heardOfWithin),
			})
		}
	}
	if h.saveOrders = current; len(sleepers) == 0 {
		return
	}
	orders, _ := h.scheduler(tx).PlanSaves(tx.Now, sleepers) // the tick comes often enough
	for _, order := range orders {
		if h.hasCRIU(images.Arch(tx.Machines[order.Node].Hardware.Arch)) {
			h.saveOrders[order.Attempt] = saveOrder{at: tx.Now}
			tx.After(func() {
				h.roster.send(order.Node, link.FromHead{Save: []link.SaveOrder{{Attempt: order.Attempt, Final: order.Final}}})
			})
		} else if task := tx.Queue.Job(order.Attempt.Job).Tasks[order.Attempt.Task]; task.Slept().Trouble.Reason != noCRIU {
			tx.DoQueue(tx.Queue.Troubled(order.Attempt, job.Trouble{Reason: noCRIU}))
		}
	}
}

const noCRIU = "the head does not have CRIU yet, as `nightgrid doctor` explains"

func (h *Head) serveSaves(ctx context.Context, p *peer, stream net.Conn, uid uint32, attempt job.Attempt) {
	stored, buffer := h.saves.Task(uid, attempt.Job, attempt.Task), make([]byte, link.MaxBlock+maxOpen)
	defer h.tidySaves(refOf(attempt)) // a block may have come after the attempt's end
	for {
		request, data, err := wire.ReceiveInto[link.SaveRequest](stream, buffer)
		if err != nil || ctx.Err() != nil {
			return
		}
		var reply link.SaveReply
		switch request.Op {
		case link.Put:
			request.Pack.Save.Attempt = attempt.Number // no attempt can spoil the save that it woke from
			data, err = nil, stored.Put(request.Pack, request.Offset, data)
		case link.Get:
			if !stored.Has(request.Pack) && h.mayLackFiles() {
				return // the node asks again
			}
			data, err = stored.Get(request.Pack, request.Offset, buffer[:max(0, min(request.Size, link.MaxBlock))])
		default:
			data, err = nil, h.concludeSave(p, stored, attempt, request)
		}
		if err != nil {
			data, reply.Refusal = nil, err.Error()
		}
		if h.ctx.Err() != nil || wire.Send(stream, reply, data) != nil {
			return // the node asks the next head
		}
	}
}

// concludeSave answers a Commit or a GiveUp.
func (h *Head) concludeSave(p *peer, stored saves.Task, attempt job.Attempt, request link.SaveRequest) error {
	save := request.Save
	if save != nil {
		if err := stored.Sync(save.Packs); err != nil {
			return err
		}
	} else {
		// First, since on a full disk the journal may need the room.
		h.pruneSaves(refOf(attempt), request.Pack.Save)
	}
	return h.journal.Update(func(tx *journal.Tx) error {
		if p.check(tx.State) != nil || !tx.Queue.Current(p.name, attempt) {
			return errAttemptOver
		}
		if save != nil {
			tx.DoQueue(tx.Queue.Committed(attempt, save, tx.Now))
		} else {
			tx.DoQueue(tx.Queue.Troubled(attempt, job.Trouble{Reason: printable(request.Trouble.Reason, maxReason), Own: request.Trouble.Own}))
		}
		if last, ordered := h.saveOrders[attempt]; ordered {
			h.saveOrders[attempt] = saveOrder{at: last.at, ended: true}
		}
		tx.After(func() { h.tidySaves(refOf(attempt)) })
		h.orderSaves(tx)
		return nil
	})
}

func refOf(attempt job.Attempt) job.Ref { return job.Ref{Job: attempt.Job, Task: &attempt.Task} }

// tidySaves deletes what a job or a task no longer needs, without holding up the journal.
func (h *Head) tidySaves(ref job.Ref) {
	if h.saves.Has(ref.Job) && h.ctx.Err() == nil {
		h.tasks.Go(func() { h.pruneSaves(ref, job.SaveID{}) })
	}
}

// pruneSaves keeps each task's save, and any later one that its attempt is writing and has not given up.
func (h *Head) pruneSaves(ref job.Ref, givenUp job.SaveID) {
	h.warn("delete saved states", h.saves.Prune(ref, func(number int, pack job.Pack) (needed bool) {
		h.journal.View(func(state *journal.State) {
			j := state.Queue.Job(ref.Job)
			if j == nil {
				return
			}
			task := j.Task(number)
			save := task.Slept().Save
			writing := task.State == job.Running && pack.Save.Attempt == task.Attempts && (save == nil || save.ID.Compare(pack.Save) < 0)
			needed = save != nil && slices.Contains(save.Packs, pack) || writing && pack.Save != givenUp
		})
		return needed
	}))
}

// cutOutput drops what a task has printed since its save. It must be called after a commit.
func (h *Head) cutOutput(uid uint32, id job.ID, number int, task scheduler.Task) {
	if save := task.Slept().Save; save != nil {
		h.warn("cut a job's output back to its save", h.spool.Job(uid, id).Cut(job.Attempt{Task: number, Number: task.Began()}, save.Output))
	}
}
