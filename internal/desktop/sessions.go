package desktop

import (
	"slices"
	"strings"
)

// countLogind reads `loginctl show-session`. A class that it does not know is a person's.
func countLogind(shown string) (people int) {
	for line := range strings.Lines(shown) {
		class, found := strings.CutPrefix(strings.TrimSpace(line), "Class=")
		if found && !slices.Contains([]string{"greeter", "manager", "manager-early", "background", "background-light"}, class) {
			people++
		}
	}
	return people
}

// windowsSession is one of Windows's terminal sessions.
type windowsSession struct {
	ID, State uint32
	User      string
	Unread    bool // its user could not be asked for
}

// countWindows leaves out only the services' session, listeners, and a login screen.
func countWindows(sessions []windowsSession) (people int) {
	const connected, listening = 1, 6
	for _, s := range sessions {
		if s.ID != 0 && s.State != listening && (s.Unread || s.User != "" || s.State != connected) {
			people++
		}
	}
	return people
}

// windowsUpdating goes by the programs that run only while something installs.
func windowsUpdating(programs []string) bool {
	return slices.ContainsFunc(programs, func(program string) bool {
		return slices.Contains([]string{"tiworker.exe", "trustedinstaller.exe", "setuphost.exe", "wusa.exe", "wuauclt.exe", "wuaucltcore.exe", "msiexec.exe", "dism.exe", "poqexec.exe"}, strings.ToLower(program))
	})
}
