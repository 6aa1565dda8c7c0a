package nodeagent

import (
	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

// maxSignals bounds those that wait for a job to start.
const maxSignals = 64

func (a *attempt) orderSignal(order link.SignalOrder) {
	select {
	case a.signals <- order:
	default:
	}
}

func (e *execution) signal(order link.SignalOrder) {
	if signal := unix.Signal(order.Signal); order.To == job.Script {
		e.box.Signal(signal)
	} else {
		e.group.Signal(e.box.PID(), signal, order.To == job.Steps)
	}
}
