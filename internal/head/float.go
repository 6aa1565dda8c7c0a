package head

import (
	"time"

	"nightgrid/internal/floating"
	"nightgrid/internal/journal"
)

// float holds the site's floating address while this head leads, or is alone.
func (h *Head) float() {
	if !h.floating.IsValid() || !h.is(journal.Head) {
		return
	}
	var address *floating.Address
	for again := true; again; again = pause(h.ctx, 250*time.Millisecond) {
		var err error
		if address == nil {
			address, err = floating.Find(h.floating)
		}
		switch {
		case err != nil:
			address = nil
		case h.journal.Vouched() || h.isLone():
			err = address.Hold()
		default:
			address.Release()
		}
		if h.floatTrouble.Store(nil); err != nil {
			h.floatTrouble.Store(new(err.Error()))
		}
	}
	if address != nil {
		address.Release()
	}
}
