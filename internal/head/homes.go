package head

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"time"

	"nightgrid/internal/files"
	"nightgrid/internal/files/export"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
	"nightgrid/internal/wire"
)

// A job's home is the head whose disk has its files: the one where it was submitted, unless they are all on shared storage.

const exportsCall members.Call[*job.Spec, []string] = "exports"

// recordsName is where, on shared storage, all heads keep what each attempt has written there.
const recordsName = ".nightgrid"

// fileService is the helpers for this head's own disk, and those for shared storage.
type fileService struct {
	*export.Pool
	shared *export.Pool // nil if there is none
}

func (h *Head) openFileService() (err error) {
	if h.files.Pool, err = export.NewPool(h.dir.private("files")); err != nil {
		return err
	}
	h.closers = append(h.closers, func() error { h.files.Close(); return nil })
	if shared := h.settings().Shared; len(shared) > 0 && h.is(journal.Head) {
		if h.files.shared, err = export.NewPool(filepath.Join(shared[0], recordsName)); err == nil {
			h.closers = append(h.closers, func() error { h.files.shared.Close(); return nil })
		}
	}
	return err
}

// Forget does not wait for a file server.
func (f fileService) Forget(uid uint32, attempt job.Attempt) error {
	if f.shared != nil {
		go f.shared.Forget(uid, attempt) //nolint:errcheck // the next sweep does it
	}
	return f.Pool.Forget(uid, attempt)
}

// sweepOwnFiles is for the records of attempts whose end another head has seen to.
func (h *Head) sweepOwnFiles() {
	if len(h.roll()) == 0 || !h.leads() && !h.council.current.Load() {
		return
	}
	live := func(task job.Attempt) (live bool) {
		h.journal.View(func(state *journal.State) { live = task.Job > state.Queue.LastID() || isLive(state, task) })
		return live
	}
	err := h.files.Sweep(live)
	if h.files.shared != nil && h.leads() {
		err = errors.Join(err, h.files.shared.Sweep(live))
	}
	h.warn("delete finished tasks' private files", err)
}

func isLive(state *journal.State, task job.Attempt) bool {
	if task.Job == 0 {
		return isSessionOpen(state, task)
	}
	j := state.Queue.Job(task.Job)
	return j != nil && !j.Task(task.Task).State.Final()
}

// homeOf gives the oldest head in place of one that is no longer there.
func (h *Head) homeOf(roll []journal.Member, named job.HeadID) journal.Member {
	heads := fullHeads(slices.Clone(roll))
	if len(heads) == 0 || named == job.AnyHead {
		return h.council.Self
	}
	return heads[max(0, slices.IndexFunc(heads, func(m journal.Member) bool { return m.ID == named }))]
}

// headsAway lists the names under which jobs know a head that cannot serve its files now.
func (p *planner) headsAway() []job.HeadID {
	if p.away != nil || len(p.state.Members) == 0 {
		return p.away
	}
	p.away = []job.HeadID{}
	roll := p.state.Roll()
	for id := range p.state.Members {
		if home := p.homeOf(roll, id).ID; home != p.self() && !p.council.hearsay.of(home).hasFiles() {
			p.away = append(p.away, id)
		}
	}
	return p.away
}

// waitsForHead says so, or gives "".
func (p *planner) waitsForHead(spec *job.Spec) string {
	if !p.leads() {
		return "this head has no majority; " + noMajorityAdvice
	} else if slices.Contains(p.headsAway(), spec.Head) {
		return fmt.Sprintf("its files are on the own disk of the head %s, which is away; it goes on when that is back", p.homeOf(p.state.Roll(), spec.Head).Name)
	}
	return ""
}

// locate works out a new job's paths, on the head that has them.
func (h *Head) locate(ctx context.Context, who caller, spec *job.Spec) (err error) {
	if spec.Head = who.head; who.inside != nil {
		spec.Head = who.inside.spec.Head
	}
	if m, _ := h.member(spec.Head); m.Role == journal.Gateway || m.Role == journal.Witness {
		return errUsersHere
	}
	home := h.homeOf(h.roll(), spec.Head)
	if home.ID == h.self() {
		spec.Exports, err = h.ownExports(ctx, spec)
	} else if spec.Exports, err = exportsCall.Ask(ctx, &h.council.network, home.ID, spec); !isRefusal(err) && err != nil {
		// The paths need no disk to be checked, and the job waits for its files.
		spec.Exports, err = h.ownExports(ctx, spec)
	}
	if who.inside != nil {
		return err
	}
	spec.Head = home.ID
	if s := h.settings(); len(s.Shared) > 0 && !slices.ContainsFunc(spec.Exports, func(name string) bool { return !files.WithinAny(name, s.Shared) }) {
		spec.Head = job.AnyHead
	}
	return err
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[members.Refusal](err)
	return refused
}

func (h *Head) ownExports(_ context.Context, spec *job.Spec) ([]string, error) {
	return h.settings().site.Exports(spec)
}

func (h *Head) openHostImage() (net.Conn, error) {
	view := h.settings().site.ImageView()
	view.Shared = len(h.roll()) > 0
	return h.files.OpenImage("/", view)
}

// filesRequest opens an attempt's files on its home.
type filesRequest struct {
	Owner job.Owner   `cbor:"1,keyasint"`
	View  export.View `cbor:"2,keyasint"`
}

func (h *Head) openFiles(ctx context.Context, spec *job.Spec, view export.View) (net.Conn, error) {
	home := h.homeOf(h.roll(), spec.Head).ID
	switch {
	case spec.Head == job.AnyHead && h.files.shared != nil:
		return h.files.shared.Open(spec.Owner, view)
	case home == h.self():
		return h.files.Open(spec.Owner, view)
	case !h.council.hearsay.of(home).hasFiles():
		return nil, errLater
	}
	conn, err := h.council.network.Dial(ctx, home, members.Files)
	if err != nil {
		return nil, errLater
	}
	if wire.Send(conn, filesRequest{spec.Owner, view}, nil) != nil {
		conn.Close()
		return nil, errLater
	}
	return conn, nil
}

// serveOwnFiles relies on the leader to fence the attempt off, and so ends with its reign.
func (h *Head) serveOwnFiles(conn net.Conn) {
	current := h.awaitLeader(h.ctx)
	asked, _, err := wire.Receive[filesRequest](conn)
	if err != nil || h.council.lostPower.Load() || !current.led {
		return
	}
	asked.View.Hidden = h.settings().site.Hidden
	if helper, err := h.files.Open(asked.Owner, asked.View); err == nil {
		splice(current.ctx, conn, helper)
	}
}

// splice joins two connections until either ends, or ctx does.
func splice(ctx context.Context, a, b net.Conn) {
	cut := func() {
		for _, conn := range []net.Conn{a, b} {
			_ = conn.SetDeadline(time.Unix(1, 0))
			conn.Close()
		}
	}
	defer context.AfterFunc(ctx, cut)()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(a, b)
		cut()
	}()
	_, _ = io.Copy(b, a)
	cut()
	<-done
}

// interrupt takes back the attempts whose files are on one head.
func (h *Head) interrupt(tx *journal.Tx, home job.HeadID, why string, before func(job.Attempt)) {
	roll := tx.Roll()
	for _, node := range tx.Queue.BusyNodes() {
		for _, attempt := range tx.Queue.Running(node) {
			j := tx.Queue.Job(attempt.Job)
			// What went to shared storage was synced at once.
			if named := j.Spec.Head; named == home || named != job.AnyHead && h.homeOf(roll, named).ID == home {
				before(attempt)
				h.stopAttempt(tx, j.Tasks[attempt.Task])
				h.end(tx, attempt, job.Outcome{State: job.Lost, Reason: why})
			}
		}
	}
}

func (h *Head) afterPowerCut(tx *journal.Tx, home job.HeadID) {
	h.interrupt(tx, home, "the head lost power, and with it maybe the job's last writes", func(attempt job.Attempt) {
		tx.DoQueue(tx.Queue.PowerBack(attempt, tx.Now))
	})
}
