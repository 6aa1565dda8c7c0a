package bootserver

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// transferLimit is ample for a kernel on a slow link that a whole room shares.
const transferLimit = 10 * time.Minute

// Tune prepares a new connection of ServeHTTP for GRUB's small TCP. A setting
// that fails costs only time.
func Tune(conn *net.TCPConn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(descriptor uintptr) {
		fd := int(descriptor)
		const unnamed, wholeFrame = 536, 1460
		if size, _ := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG); size != unnamed {
			return // no other client leaves its segment size unnamed
		}
		// GRUB uses the same ports at every boot, and cannot connect while the last
		// boot's connection is remembered. It closes with its window shut, which would
		// hold our FIN for minutes, so we reset instead, with little left unsent.
		_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 256<<10)
		// It opens the initramfs, and is then silent while the kernel is checked and unpacked.
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 90_000)
		const longestTimeout = 44 // TCP_RTO_MAX_MS, since Linux 6.15; once awake, GRUB waits only 16 s
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, longestTimeout, 8_000)
		// With five packets in flight and no SACK, most losses end in a timeout.
		// BBR would take those for a slow link, and pace a kernel out over minutes.
		const leastTimeout, microseconds = 45, 20_000 // TCP_RTO_MIN_US, since Linux 6.15
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, leastTimeout, microseconds)
		// GRUB takes whole frames, and only repair mode can raise the size.
		if unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON) == nil {
			_ = unix.SetsockoptTCPRepairOpt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR_OPTIONS, []unix.TCPRepairOpt{{Code: unix.TCPOPT_MAXSEG, Val: wholeFrame}})
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
			_ = unix.SetsockoptString(fd, unix.IPPROTO_IP, unix.IP_OPTIONS, "") // has the kernel work the size out again
		}
	})
}

// Serves reports whether a path is for ServeHTTP. A ServeMux must not get it:
// that would answer shim's doubled slash with a redirect, which shim cannot follow.
func Serves(name string) bool {
	return strings.HasPrefix(cleanName(name), pcPrefix) || strings.HasPrefix(cleanName(name), path.Dir(grubConfig))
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
	s.downloads.note(r.Context(), file.sent.Machine)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferLimit))
	if _, err := io.Copy(w, file.Reader); err == nil {
		s.sent(file)
	}
}
