package job

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/quantity"
)

// Warning is a signal that a job gets some time before its limit or its eviction.
type Warning struct {
	Signal int           `cbor:"1,keyasint"`
	Lead   time.Duration `cbor:"2,keyasint"`
}

const (
	usualLead = time.Minute
	maxLead   = 12 * time.Hour
)

// signalNames are Linux's, by number, on amd64 and arm64 alike.
func signalNames() []string {
	return strings.Fields("- HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS")
}

// ParseSignal reads USR1, sigterm and 10.
func ParseSignal(text string) (int, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	number, err := strconv.Atoi(name)
	if err != nil {
		number = slices.Index(signalNames(), name)
	}
	if number < 1 || number >= len(signalNames()) {
		return 0, fmt.Errorf("%.20q is no signal; write it like USR1 or 10", text)
	}
	return number, nil
}

// ParseWarning reads USR1@60, sigterm@2m and 10. Slurm's B: and R: in front change nothing.
func ParseWarning(text string) (Warning, error) {
	const fix = "write it like USR1@60, for SIGUSR1 a minute before the job must end"
	name, lead, timed := strings.Cut(text[strings.LastIndex(strings.Split(text, "@")[0], ":")+1:], "@")
	name, lead = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"), strings.TrimSpace(lead)
	w := Warning{Lead: usualLead}
	if w.Signal, _ = ParseSignal(name); w.Signal < 1 || signalNames()[w.Signal] == "KILL" || signalNames()[w.Signal] == "STOP" {
		return Warning{}, fmt.Errorf("%.20q is no signal that a program can catch; %s", name, fix)
	}
	if _, err := strconv.ParseUint(lead, 10, 64); err == nil {
		lead += "s"
	}
	var err error
	if timed {
		w.Lead, err = quantity.ParseDuration(lead)
	}
	if err != nil || w.Lead < time.Second || w.Lead > maxLead {
		return Warning{}, fmt.Errorf("%.20q is no time from one second to 12 hours; %s", lead, fix)
	}
	return w, nil
}

func (w Warning) String() string {
	if w.Signal == 0 {
		return ""
	}
	return fmt.Sprintf("%s@%.0f", signalNames()[w.Signal], w.Lead.Seconds())
}
