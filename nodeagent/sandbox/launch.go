package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

type launchError struct {
	code    int
	message string
}

func (e *launchError) Error() string { return e.message }

// launch forks the command as its owner. given is stdin, stdout, stderr and
// the cgroup.
func launch(layout *Layout, command Command, given []*os.File) (int, error) {
	attributes := &syscall.ProcAttr{
		Env: command.Env, Files: []uintptr{given[0].Fd(), given[1].Fd(), given[2].Fd()},
		Sys: &syscall.SysProcAttr{
			Setsid: true, UseCgroupFD: true, CgroupFD: int(given[3].Fd()),
			Credential: &syscall.Credential{Uid: layout.Owner.UID, Gid: layout.Owner.GID, Groups: layout.Owner.Groups},
		},
	}
	opened, err := redirect(layout, command, attributes.Files)
	for _, file := range opened {
		defer unix.Close(file)
	}
	if err == nil && command.Script != "" {
		command.Args[0], err = scriptPath, placeScript(layout, command.Script)
	}
	if err != nil {
		return 0, err
	}
	program, err := asOwner(layout, func() (string, error) { return lookPath(command.Args[0], command.Env) })
	if err != nil {
		return 0, err
	}
	pid, err := syscall.ForkExec(program, command.Args, attributes)
	if errors.Is(err, unix.ENOEXEC) && !strings.HasPrefix(firstLine(program), "\x7fELF") {
		// As in a shell, a script needs no #! line.
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program}, command.Args[1:]...), attributes)
	}
	if err != nil {
		return 0, explain(program, err)
	}
	return pid, nil
}

func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	search := defaultPath
	for _, pair := range env {
		if value, found := strings.CutPrefix(pair, "PATH="); found {
			search = value
		}
	}
	for dir := range strings.SplitSeq(search, ":") {
		var st unix.Stat_t
		if program := path.Join(dir, name); unix.Stat(program, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Mode&0o111 != 0 {
			return program, nil
		}
	}
	hint := "install it on the head or in the image, or add its directory with --mount"
	if _, err := os.Stat(name); err == nil {
		hint = "to run the file in this directory, write ./" + name
	} else if strings.ContainsAny(name, " |;") {
		hint = "to run a shell's command line, put sh -c before it"
	}
	return "", &launchError{job.ExitNotFound, fmt.Sprintf("%s: command not found; %s", name, hint)}
}

func firstLine(program string) string {
	start := make([]byte, 256)
	file, err := os.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	n, _ := file.Read(start)
	line, _, _ := strings.Cut(string(start[:n]), "\n")
	return line
}

func explain(program string, err error) error {
	failure := &launchError{job.ExitNotExecutable, fmt.Sprintf("%s: %v", program, err)}
	switch line := firstLine(program); {
	case errors.Is(err, unix.EACCES):
		failure.message += "; make it executable with chmod +x"
	case !errors.Is(err, unix.ENOENT):
	case strings.HasPrefix(line, "#!") && strings.HasSuffix(line, "\r"):
		failure.message = program + " has Windows line ends; convert it with dos2unix"
	case strings.HasPrefix(line, "#!"):
		failure.message = fmt.Sprintf("%s: its interpreter is not there (%s); install it on the head, or add its directory with --mount", program, line)
	default:
		failure.code = job.ExitNotFound
		failure.message += "; if it is outside your home and working directory, add its directory with --mount"
	}
	return failure
}
