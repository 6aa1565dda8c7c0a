package head

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
)

const refetchAfter = 5 * time.Minute

// fetches gets kits and images in the background, when they are first needed.
type fetches struct {
	// nativeDebian is set once a job asks for what these nodes do not need otherwise.
	nativeDebian atomic.Bool

	mu      sync.Mutex
	pending map[string]fetch
	present sync.Map // the architectures whose image is there
}

type fetch struct {
	failure error // nil while it runs
	ended   time.Time
}

func (h *Head) fetch(what string, get func() error) {
	f := &h.fetches
	f.mu.Lock()
	defer f.mu.Unlock()
	if last, tried := f.pending[what]; tried && (last.failure == nil || time.Since(last.ended) < refetchAfter) || h.ctx.Err() != nil {
		return
	}
	if f.pending == nil {
		f.pending = map[string]fetch{}
	}
	f.pending[what] = fetch{}
	h.tasks.Go(func() {
		err := get()
		h.warn("fetch "+what, err)
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.pending[what] = (fetch{err, time.Now()}); err == nil {
			delete(f.pending, what)
		}
	})
}

func (h *Head) fetchKit(arch images.Arch) {
	h.fetch(fmt.Sprintf("the %s boot kit", arch), func() error {
		_, err := h.options.Cache.Ensure(h.ctx, arch, h.options.Log)
		return err
	})
}

// hasDebian starts to fetch the image if nodes need it.
func (h *Head) hasDebian(arch images.Arch) bool {
	if _, present := h.fetches.present.Load(arch); present || arch == images.Native && !h.fetches.nativeDebian.Load() {
		return present
	}
	_, present := h.options.Cache.Debian(arch)
	if present {
		h.fetches.present.Store(arch, true)
	} else {
		h.fetch(fmt.Sprintf("the %s debian image", arch), func() error {
			_, err := h.options.Cache.EnsureDebian(h.ctx, arch, h.options.Log)
			return err
		})
	}
	return present
}

// hasCRIU starts to fetch it for a head that has no kit, as with ordinary machines for nodes.
func (h *Head) hasCRIU(arch images.Arch) bool {
	_, present := h.options.Cache.CRIU(arch)
	if !present {
		h.fetch(fmt.Sprintf("CRIU for %s", arch), func() error {
			_, err := h.options.Cache.EnsureCRIU(h.ctx, arch, h.options.Log)
			return err
		})
	}
	return present
}

func (f *fetches) findings() (findings []api.Finding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, what := range slices.Sorted(maps.Keys(f.pending)) {
		switch last := f.pending[what]; {
		case last.failure == nil:
			findings = append(findings, api.Finding{Code: "fetching", Severity: api.Note, Subject: what, Cause: "it is being fetched", Next: "wait a few minutes"})
		case time.Since(last.ended) < 2*refetchAfter: // or else nothing needs it any more
			findings = append(findings, api.Finding{Code: "fetch-failed", Severity: api.Problem, Subject: what, Cause: last.failure.Error(),
				Next: "run `nightgrid kit export` on a machine with internet, and `nightgrid kit import` here"})
		}
	}
	return findings
}
