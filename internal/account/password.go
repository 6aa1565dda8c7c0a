package account

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode"
)

// Checker is the program that asks PAM, which a static program cannot do by itself.
const Checker = "pamtester"

// ErrDenied does not say whether the account exists.
var ErrDenied = errors.New("wrong name or password")

// Check has the PAM service nightgrid judge a login from a machine, and makes the user's home if it is missing.
func Check(ctx context.Context, user, password, from string) error {
	const patience, maxName, maxPassword = 30 * time.Second, 256, 512
	if user == "" || len(user) > maxName || strings.HasPrefix(user, "-") || strings.ContainsFunc(user, func(r rune) bool { return unicode.IsControl(r) || r == ':' }) ||
		password == "" || len(password) > maxPassword || strings.ContainsAny(password, "\n\x00") {
		return ErrDenied
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Debian's stack would let any password into an account that has none.
	check := exec.CommandContext(ctx, Checker, "-I", "rhost="+from, "nightgrid", user, "authenticate(PAM_DISALLOW_NULL_AUTHTOK)", "acct_mgmt")
	check.Stdin, check.SysProcAttr = strings.NewReader(password+"\n"), &syscall.SysProcAttr{Setsid: true} // or it would ask the head's terminal
	err := check.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return ErrDenied
	} else if err != nil {
		return fmt.Errorf("ask PAM: %w", err)
	}
	_ = exec.CommandContext(ctx, "/usr/sbin/mkhomedir_helper", user, "0077").Run() // the caller finds a home that is still missing
	return nil
}
