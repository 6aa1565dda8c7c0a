package bootserver

import (
	"net/http"
	"sync"
	"time"

	"nightgrid/internal/mac"
)

// downloads are each machine's latest over HTTP, for as long as it is being sent.
type downloads struct {
	mu     sync.Mutex
	latest map[mac.Address]*http.ResponseController
}

func (d *downloads) begin(machine mac.Address, w http.ResponseWriter) (end func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest == nil {
		d.latest = map[mac.Address]*http.ResponseController{}
	}
	download := http.NewResponseController(w)
	_ = download.SetWriteDeadline(time.Now().Add(transferLimit))
	d.latest[machine] = download
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.latest[machine] == download {
			delete(d.latest, machine)
		}
	}
}

// abort frees the ports of a machine that was reset, since GRUB will use them again.
func (d *downloads) abort(machine mac.Address) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if download := d.latest[machine]; download != nil {
		_ = download.SetWriteDeadline(time.Unix(1, 0))
	}
}
