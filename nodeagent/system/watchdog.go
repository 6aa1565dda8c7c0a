package system

import (
	"time"

	"github.com/u-root/u-root/pkg/watchdog"
)

// watchdogTimeout is how long a hung kernel can keep the PC.
const watchdogTimeout = 30 * time.Second

// Watchdog resets the machine when it is not fed. The zero value is ready.
type Watchdog struct {
	device *watchdog.Watchdog
	fed    time.Time
}

// Feed starts the hardware's timer as soon as its driver is there.
func (w *Watchdog) Feed() {
	if time.Since(w.fed) < time.Second {
		return
	}
	if w.fed = time.Now(); w.device == nil {
		device, err := watchdog.Open("/dev/watchdog")
		if err != nil {
			return
		}
		// A Pi's cannot count that far, and keeps its own 15 s.
		w.device, _ = device, device.SetTimeout(watchdogTimeout)
	}
	_ = w.device.KeepAlive() // then it resets the machine, as it should
}

// Disarm keeps it from switching on a PC that is meant to be off.
func (w *Watchdog) Disarm() {
	if w.device != nil {
		_ = w.device.MagicClose()
	}
}
