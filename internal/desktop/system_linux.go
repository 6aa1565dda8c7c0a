package desktop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/u-root/u-root/pkg/efivarfs"
	"golang.org/x/sys/unix"
)

const (
	installed = "/usr/local/bin/" + serviceName
	unitFile  = "/etc/systemd/system/" + serviceName + ".service"
)

// Local is a Linux with systemd.
type Local struct{}

func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, args[0], err, output)
	}
	return string(output), nil
}

// Sessions asks logind, which knows of SSH and the console too.
func (Local) Sessions(ctx context.Context) (int, error) {
	list, err := run(ctx, "loginctl", "list-sessions", "--no-legend")
	args := []string{"show-session", "--property=Class"}
	for line := range strings.Lines(strings.TrimSpace(list)) {
		args = append(args, strings.Fields(line)[0])
	}
	if err != nil || len(args) == 2 {
		return 0, err
	}
	shown, err := run(ctx, "loginctl", args...)
	return countLogind(shown), err
}

// Updating looks for a package manager's lock, and takes none itself.
func (Local) Updating(context.Context) (bool, error) {
	for _, name := range []string{"/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock"} {
		file, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return false, err
		}
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if err := errors.Join(unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock), file.Close()); err != nil || lock.Type != unix.F_UNLCK {
			return true, err
		}
	}
	_, err := os.Stat("/var/lib/pacman/db.lck")
	return err == nil, nil
}

// ReadVariable fails under BIOS.
func (Local) ReadVariable(name string) ([]byte, error) {
	content, err := os.ReadFile("/sys/firmware/efi/efivars/" + name + "-" + globalVariables)
	const attributes = 4
	return content[min(len(content), attributes):], err
}

// WriteVariable writes or deletes one.
func (Local) WriteVariable(name string, value []byte) error {
	const keptAndVisible = efivarfs.AttributeNonVolatile | efivarfs.AttributeBootserviceAccess | efivarfs.AttributeRuntimeAccess
	variables, err := efivarfs.New()
	switch name += "-" + globalVariables; {
	case err != nil:
		return err
	case value == nil:
		return efivarfs.SimpleRemoveVariable(variables, name)
	}
	return efivarfs.SimpleWriteVariable(variables, name, keptAndVisible, bytes.NewBuffer(value))
}

// Restart has systemd look for sessions and inhibitors a last time.
func (Local) Restart(ctx context.Context) error {
	_, err := run(ctx, "systemctl", "reboot", "--check-inhibitors=yes")
	return err
}

// Serve runs the service until it is stopped.
func Serve(s *Service) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM)
	defer stop()
	s.Run(ctx)
	return nil
}

// Install copies the program, and has it run with args from now on.
func Install(ctx context.Context, program []byte, args []string) error {
	unit := fmt.Sprintf("[Unit]\nDescription=%s\nAfter=systemd-logind.service\n\n[Service]\nExecStart=%s %s\nRestart=always\nRestartSec=10\n\n[Install]\nWantedBy=multi-user.target\n",
		description, installed, strings.Join(args, " "))
	err := errors.Join(renameio.WriteFile(installed, program, 0o755), renameio.WriteFile(unitFile, []byte(unit), 0o644))
	for _, action := range []string{"enable", "restart"} {
		if err == nil {
			_, err = run(ctx, "systemctl", action, serviceName)
		}
	}
	return err
}

// Uninstall undoes Install.
func Uninstall(ctx context.Context) error {
	_, err := run(ctx, "systemctl", "disable", "--now", serviceName)
	return errors.Join(err, os.Remove(unitFile), os.Remove(installed))
}
