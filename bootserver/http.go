package bootserver

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"
)

// transferLimit is ample for a kernel on a slow link that a whole room shares.
const transferLimit = 10 * time.Minute

// KeepAlive is for the connections of ServeHTTP. GRUB leaves its last one open
// and uses the same port at its next boot, which fails while that is remembered.
func KeepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 3}
}

// ServeHTTP serves the same files as TFTP does.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if !ok || r.Method != http.MethodGet && r.Method != http.MethodHead {
		http.Error(w, "boot files can only be read", http.StatusMethodNotAllowed)
		return
	}
	file, err := s.open(r.URL.Path, from.Addr().Unmap(), local.AddrPort().Addr().Unmap())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		http.NotFound(w, r)
		return
	case err != nil:
		http.Error(w, "this machine may not boot now; see `nightgrid node log` on the head", http.StatusForbidden)
		return
	}
	defer file.close()
	// Firmware needs the length, and cannot read a chunked body.
	w.Header().Set("Content-Length", strconv.FormatInt(file.size, 10))
	w.Header().Set("Content-Type", "application/octet-stream")
	if r.Method == http.MethodHead {
		return
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferLimit))
	if _, err := io.Copy(w, file.Reader); err == nil {
		s.sent(file)
	}
}
