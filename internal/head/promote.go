package head

import (
	"bytes"
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
	"nightgrid/internal/wire"
)

const (
	promotePath = "/v1/heads/promotion"
	// promotionDir holds the next journal, whole, until it is in place. promotedName then stays.
	promotionDir = "promotion"
	promotedName = "promoted"
	// dismissFor is how long the members of an ended epoch are looked for.
	dismissFor = 366 * 24 * time.Hour
)

// errPromoted is why a head halts that is to start again as its site's only one.
var errPromoted = errors.New("the head is promoted")

func (h *Head) promote(context.Context, caller, api.None) (promoted api.Promoted, err error) {
	switch {
	case !h.is(journal.Head):
		return promoted, badRequest(fmt.Errorf("a %s has no logs, images or users' files; promote a head, or restore a backup", h.council.Self.Role))
	case h.reign().led:
		return promoted, badRequest(errors.New("a head leads, so none needs promoting; take a dead one out with `nightgrid head remove`"))
	case !h.promoting.CompareAndSwap(false, true):
		return promoted, journal.ErrClosed
	}
	// The journal stops here, so the head starts again whatever happens. First the answer must get out.
	defer time.AfterFunc(200*time.Millisecond, func() { h.halt(errPromoted) })
	var export bytes.Buffer
	if err := h.journal.Salvage(&export); err != nil {
		return promoted, err
	}
	h.journal.View(func(state *journal.State) { promoted.KnownUntil = second(state.Clock.Latest) })
	staged, skipped := filepath.Join(h.dir.private(scratchDir), promotionDir), idsToSkip(time.Since(promoted.KnownUntil))
	err = journal.Import(filepath.Join(staged, "journal"), &export, skipped, func(tx *journal.Tx) {
		promoted.NextID = tx.Queue.LastID() + skipped + 1
		promoted.Held = beginEpoch(tx, "the head "+h.council.Self.Name+" was promoted by hand")
		if d, shared := tx.Documents[configDocument]; shared {
			d.From = job.FirstHead
			tx.Do(journal.Change{Document: &d})
		}
	})
	if err == nil {
		err = errors.Join(journal.KeepHistory(h.dir.private("journal"), filepath.Join(staged, "journal")), unix.Syncfs(int(h.dir.lock.Fd())))
	}
	if err == nil {
		err = errors.Join(os.Rename(staged, h.dir.private(promotionDir)), unix.Syncfs(int(h.dir.lock.Fd())))
	}
	return promoted, err
}

// finishPromotion may be cut short at any step, and is then done again.
func (d *stateDir) finishPromotion() error {
	if !d.has(promotionDir) {
		return nil
	}
	if next := filepath.Join(promotionDir, "journal"); d.has(next) {
		if err := cmp.Or(os.RemoveAll(d.private("journal")), os.Rename(d.private(next), d.private("journal"))); err != nil {
			return err
		}
	}
	if err := errors.Join(os.RemoveAll(d.private(keyName)), os.RemoveAll(d.private(membershipName)), d.write(promotedName, nil)); err != nil {
		return err
	}
	return errors.Join(os.Remove(d.private(promotionDir)), unix.Syncfs(int(d.lock.Fd())))
}

// dismissFormer stops the members of earlier epochs as they come back. Two of them could elect a leader.
func (h *Head) dismissFormer() {
	var ended []journal.Epoch
	h.journal.View(func(state *journal.State) {
		for _, epoch := range state.Epochs {
			if h.leads() && !epoch.Ended.IsZero() && time.Since(epoch.Ended) < dismissFor {
				ended = append(ended, epoch)
			}
		}
	})
	for _, epoch := range ended {
		for _, address := range epoch.Addresses {
			h.tasks.Go(func() {
				if conn, err := members.Greet(h.ctx, []string{address}, epoch.Key, members.Greeting{Purpose: members.Dismiss}); err == nil {
					_ = wire.Send(conn, epoch.Secret, nil) // or else the next time
					conn.Close()
				}
			})
		}
	}
}

func (h *Head) serveDismissal(conn net.Conn) {
	shown, _, err := wire.ReceiveAtMost[string](conn, members.MaxGreeting)
	var secret string
	h.journal.View(func(state *journal.State) { secret = state.Epochs[h.authority.Fingerprint()].Secret })
	if err == nil && secret != "" && subtle.ConstantTimeCompare([]byte(shown), []byte(secret)) == 1 {
		h.retire(fmt.Sprintf("the head at %v was promoted or restored in its place", addressOf(conn.RemoteAddr()).Addr()))
	}
}
