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
	notices Input
	reading sync.Map
}

// Input is what counts as a press.
type Input uint8

// The kinds of input.
const (
	OnlyKeys Input = iota
	KeysAndMovement
)

// NewKeys hears nothing before Scan.
func NewKeys(notices Input) *Keys { return &Keys{notices: notices, Pressed: make(chan struct{}, 1)} }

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
		moved := event.Type == unix.EV_REL || event.Type == unix.EV_ABS
		if event.Type == unix.EV_KEY && event.Value == 1 || moved && k.notices == KeysAndMovement {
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

// TakeScreen returns to the text console, which an X server that was killed has left dark and locked.
func TakeScreen() {
	const setMode, text, activate, setSwitching = 0x4b3a, 0, 0x5606, 0x5602
	screen, err := unix.Open("/dev/tty0", unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(screen)
	var automatic unix.Winsize // zeros, as many as a vt_mode has
	_, _, _ = unix.IoctlSetInt(screen, setMode, text), unix.IoctlSetWinsize(screen, setSwitching, &automatic), unix.IoctlSetInt(screen, activate, 1)
}
