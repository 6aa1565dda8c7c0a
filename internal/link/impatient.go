package link

import (
	"crypto/tls"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Impatient has a TLS connection fail within seconds, not minutes, when its peer's machine is gone.
func Impatient(conn net.Conn) {
	const patience = 5 * time.Second
	secured, _ := conn.(*tls.Conn)
	plain, _ := secured.NetConn().(*net.TCPConn)
	_ = plain.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second}) // or else it fails later
	if raw, err := plain.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(patience.Milliseconds()))
		})
	}
}
