package lab

import (
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"
)

// ErrFirmwareHung is a fault of the emulated PC, which no head can mend. On a busy
// host OVMF now and then goes silent in a download or a reset, and its own timeouts never fire.
var ErrFirmwareHung = errors.New("its firmware has hung")

// hungAfter is longer than any of the firmware's own timeouts.
const hungAfter = 60 * time.Second

// lifeSigns is what a PC last did, and when.
type lifeSigns struct {
	mu              sync.Mutex
	traffic         uint64
	changed, looked time.Time
}

// CheckFirmware finds a PC that is on, in the middle of a download or a reset, and silent.
func (c *Classroom) CheckFirmware() error {
	for _, pc := range c.pcs {
		if pc.hasHung() {
			return fmt.Errorf("%s: %w", pc.Name, ErrFirmwareHung)
		}
	}
	return nil
}

func (pc *PC) hasHung() bool {
	signs := &pc.signs
	signs.mu.Lock()
	defer signs.mu.Unlock()
	if time.Since(signs.looked) < hungAfter/12 {
		return false
	}
	signs.looked = time.Now()
	traffic, err := pc.Traffic()
	downloading := regexp.MustCompile(`(Fetching Netboot Image \S+|Downloading NBP file\.\.\.|reboot: Restarting system)\s*$`)
	if err != nil || traffic != signs.traffic || pc.IsOff() || pc.Firmware.flash() == "" || !downloading.MatchString(pc.Console()) {
		signs.traffic, signs.changed = traffic, signs.looked
	}
	return time.Since(signs.changed) > hungAfter
}
