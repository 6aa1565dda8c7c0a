package system

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Keys notices any key or button, the power button too.
type Keys struct {
	Pressed chan struct{}
	reading sync.Map
}

// NewKeys hears nothing before Scan.
func NewKeys() *Keys { return &Keys{Pressed: make(chan struct{}, 1)} }

// Scan listens to the devices that have come since the last call.
func (k *Keys) Scan() {
	devices, _ := filepath.Glob("/dev/input/event*")
	for _, device := range devices {
		if _, known := k.reading.LoadOrStore(device, true); !known {
			go k.read(device)
		}
	}
}

func (k *Keys) read(device string) {
	defer k.reading.Delete(device)
	file, err := os.Open(device)
	if err != nil {
		return
	}
	defer file.Close()
	var event struct {
		Time       unix.Timeval
		Type, Code uint16
		Value      int32
	}
	for binary.Read(file, binary.NativeEndian, &event) == nil {
		if event.Type == unix.EV_KEY && event.Value == 1 {
			select {
			case k.Pressed <- struct{}{}:
			default:
			}
		}
	}
}

// Show puts a notice on the screen, and on a serial console if there is one.
func Show(notice string) {
	const clearAndHideCursor = "\x1b[2J\x1b[H\x1b[?25l"
	text := "\n\n    " + strings.ReplaceAll(notice, "\n", "\n    ") + "\n\n\n"
	_, _ = os.Stderr.WriteString(text)
	if screen, err := os.OpenFile("/dev/tty0", os.O_WRONLY|unix.O_NOCTTY, 0); err == nil {
		_, _ = screen.WriteString(clearAndHideCursor + "\x1b[1m" + text + "\x1b[0m")
		screen.Close()
	}
}
