package nodeagent

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
	"nightgrid/internal/step"
)

// holds is true if the attempt's first process here only keeps the sandbox open for steps.
func (a *attempt) holds() bool { return slices.Equal(a.Spec.Args, step.HoldCommand()) }

// release lets such a sandbox end, as soon as its steps have.
func (e *execution) release() {
	if e.holds() {
		e.box.Signal(unix.SIGTERM)
	}
}

// withPeers puts the job's other nodes into /etc/hosts.
func withPeers(etc map[string]string, assignment link.Assignment) map[string]string {
	if assignment.Hosts != "" {
		etc = maps.Clone(etc)
		etc["hosts"] = assignment.Hosts + etc["hosts"]
	}
	return etc
}
