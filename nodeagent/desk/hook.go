package desk

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

// RunHook is the main function of the program that LightDM and pam_exec call. What it prints, the login screen shows.
func RunHook() error {
	asked := request{Hook: link.Hook(os.Args[len(os.Args)-1])}
	if asked.Hook == link.Authenticating {
		password, err := io.ReadAll(io.LimitReader(os.Stdin, maxCall/4))
		if err != nil {
			return err
		}
		asked.Login = link.Login{User: os.Getenv("PAM_USER"), Password: strings.TrimSuffix(string(password), "\x00")}
	}
	admission, home, err := call(asked)
	if admission.Refusal != "" {
		fmt.Print(admission.Refusal)
		return errors.Join(os.Stderr.Close(), unix.EACCES) // it has said why
	}
	if err == nil && admission.Owner.Name != "" {
		if err = admit(admission.Owner, home); err != nil {
			_, _, _ = call(request{Hook: link.Closed})
		}
	}
	return err
}

func call(asked request) (link.Admission, []*os.File, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: innerSocket})
	if err != nil {
		return link.Admission{}, nil, err
	}
	defer conn.Close()
	if err := wire.Send(conn, asked, nil); err != nil {
		return link.Admission{}, nil, err
	}
	return wire.ReceiveFiles[link.Admission](conn)
}

// admit makes the account known to the desktop, and gives it its home.
func admit(owner job.Owner, home []*os.File) error {
	prepend := func(name, lines string) error {
		rest, err := os.ReadFile(name)
		return errors.Join(err, os.WriteFile(name, append([]byte(lines), rest...), 0o644))
	}
	unix.Umask(0o022)
	if err := errors.Join(prepend("/etc/passwd", owner.Passwd), prepend("/etc/group", owner.Group), os.MkdirAll(owner.Home, 0o755)); err != nil {
		return err
	}
	if len(home) == 0 {
		return errors.Join(os.Chown(owner.Home, int(owner.UID), int(owner.GID)), os.Chmod(owner.Home, 0o700))
	}
	const whole = "/.nightgrid/files"
	return errors.Join(os.Mkdir(whole, 0o700), unix.MoveMount(int(home[0].Fd()), "", unix.AT_FDCWD, whole, unix.MOVE_MOUNT_F_EMPTY_PATH),
		unix.Mount(whole+owner.Home, owner.Home, "", unix.MS_BIND, ""), unix.Unmount(whole, unix.MNT_DETACH))
}
