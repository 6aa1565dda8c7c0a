package wire

import (
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const maxDescriptors = 128 // a sandbox gets one for each NFS export

// Pair makes a socket pair: one end to use, one to hand to another process.
func Pair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "socket")
	ours, err := Conn(os.NewFile(uintptr(fds[0]), "socket"))
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

// Conn turns one end of a Pair into a connection, and closes the file.
func Conn(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, unix.ENOTSOCK
	}
	return unixConn, nil
}

// SendFiles sends a value together with open files.
func SendFiles[T any](conn *net.UnixConn, value T, files ...*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	runtime.KeepAlive(files)
	if err != nil {
		return err
	}
	return Send(conn, value, nil)
}

// ReceiveFiles reads what SendFiles sent. The caller closes the files.
func ReceiveFiles[T any](conn *net.UnixConn) (value T, files []*os.File, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxDescriptors))
	n, controlSize, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return value, nil, err
	}
	if n == 0 {
		return value, nil, io.EOF
	}
	if controlSize == 0 {
		value, _, err = Receive[T](conn)
		return value, nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil || len(messages) != 1 {
		return value, nil, unix.EBADMSG
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return value, nil, err
	}
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "received"))
	}
	if value, _, err = Receive[T](conn); err != nil {
		CloseAll(files...)
		return value, nil, err
	}
	return value, files, nil
}

// CloseAll closes files that were sent or received.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		file.Close()
	}
}
