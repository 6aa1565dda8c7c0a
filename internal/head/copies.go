package head

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"nightgrid/images"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
	"nightgrid/internal/mirror"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

const (
	imagesDir = "images"
	savesDir  = "saves"

	historyCall members.Stream[members.None] = "history"
	kitCall     members.Stream[images.Arch]  = "kit"
)

// copies keeps logs, saved states and images on the other members too.
type copies struct{ mirror.Mirror }

func (c *copies) name(path string) string {
	name, _ := filepath.Rel(c.Tree.Name(), path)
	return name
}

func (c *copies) Grown(path string, from int64, sync bool) { c.Follow(c.name(path), from, sync) }

func (c *copies) Removed(path string) { c.Push(c.name(path)) }

func (h *Head) openCopies() error {
	root, err := os.OpenRoot(h.dir.private(""))
	if err != nil {
		return err
	}
	h.closers = append(h.closers, root.Close)
	h.copies.Tree, h.copies.Network = mirror.Tree{Root: root, Scratch: scratchDir}, &h.council.network
	h.copies.Merging = func() func() {
		release := h.images.Keep()
		return func() {
			h.reloadStores()
			release()
		}
	}
	h.spool.Copies, h.saves.Changed = &h.copies, h.copies.Removed
	return nil
}

func (h *Head) reloadStores() {
	h.spool.Reload()
	h.saves.Reload()
	h.warn("read the list of images", h.images.Reload())
}

func (h *Head) keepCopies(ctx context.Context) {
	var keepers []mirror.Keeper
	for _, m := range h.others() {
		keeper := mirror.Keeper{ID: m.ID, Names: []string{mirror.Appended, imagesDir, savesDir}, Present: h.council.hearsay.of(m.ID).present()}
		if m.Role == journal.Gateway {
			keeper.Names, keeper.Cache = []string{imagesDir}, true
		}
		if m.Role != journal.Witness {
			keepers = append(keepers, keeper)
		}
	}
	h.copies.Keep(ctx, keepers)
}

// mayLackFiles is true while another head may have logs, saves or images that this one has not.
func (h *Head) mayLackFiles() bool {
	return slices.ContainsFunc(fullHeads(h.others()), func(m journal.Member) bool { return h.copies.Trouble(m.ID) != nil })
}

// unlessElsewhere has a node wait for what may yet come.
func (h *Head) unlessElsewhere(missing error) error {
	if h.mayLackFiles() {
		return errLater
	}
	return missing
}

func (h *Head) handleCopies(routes *http.ServeMux) {
	h.copies.Tree.Handle(routes)
	kitCall.Handle(routes, func(_ context.Context, arch images.Arch, _ io.Reader, answer io.Writer) error {
		if _, err := h.options.Cache.Open(arch); err != nil {
			return err
		}
		return h.options.Cache.Share(arch, answer)
	})
	historyCall.Handle(routes, func(_ context.Context, _ members.None, _ io.Reader, answer io.Writer) error {
		var after job.ID
		// In pages, as a slow reader must not hold the store open.
		for encoder := wire.NewEncoder(answer); ; {
			jobs, err := h.history.After(after, 1000)
			if err != nil || len(jobs) == 0 {
				return err
			}
			if err := encoder.Encode(jobs); err != nil {
				return err
			}
			after = jobs[len(jobs)-1].ID
		}
	})
}

// catchUpHistory asks every other head, since each may have missed a part.
func (h *Head) catchUpHistory() {
	if !h.is(journal.Head) {
		return
	}
	_ = h.history.CatchUp(func() (err error) { // it stays behind until the next round
		for _, m := range fullHeads(h.others()) {
			err = errors.Join(err, h.copyHistory(m.ID))
		}
		return err
	})
}

func (h *Head) copyHistory(from job.HeadID) error {
	answer, err := historyCall.Open(h.ctx, &h.council.network, from, members.None{}, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	for decoder := wire.NewDecoder(answer); err == nil; {
		var jobs []*scheduler.Job
		if err = decoder.Decode(&jobs); err == nil {
			err = h.history.Merge(jobs)
		} else if errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}

// kitVersion tells which of two kits is the newer, if they differ.
type kitVersion struct {
	Sum   job.Digest `cbor:"1,keyasint"`
	Since int64      `cbor:"2,keyasint"`
}

func (h *Head) copyKits(leaders map[images.Arch]kitVersion) {
	if len(h.networks) == 0 {
		return
	}
	own := h.boot.parts.versions()
	for arch, version := range leaders {
		if version.Sum != own[arch].Sum && version.Since > own[arch].Since {
			h.fetch(fmt.Sprintf("the leader's %s boot kit", arch), func() error { return h.copyKit(h.ctx, h.reign().leader, arch) })
		}
	}
}

func (h *Head) copyKit(ctx context.Context, from job.HeadID, arch images.Arch) error {
	answer, err := kitCall.Open(ctx, &h.council.network, from, arch, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = h.options.Cache.Import(answer)
	return err
}

// copyFirstKit spares a new member Debian's mirrors.
func (h *Head) copyFirstKit(ctx context.Context) {
	for _, m := range fullHeads(h.others()) {
		if len(h.boot.parts.versions()) == 0 {
			_ = h.copyKit(ctx, m.ID, images.Native) // then it fetches one
		}
	}
}
