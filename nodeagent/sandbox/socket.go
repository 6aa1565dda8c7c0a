package sandbox

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// StateDir stands in for the head's state directory. It holds a socket that the agent serves.
const StateDir = "/.nightgrid"

func listen() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: StateDir + "/head.sock"}), unix.Listen(fd, unix.SOMAXCONN))
	}
	if err != nil {
		return nil, fmt.Errorf("make the socket to the head: %w", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}
