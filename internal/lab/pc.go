package lab

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"

	"github.com/vishvananda/netlink"

	"nightgrid/internal/mac"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wake"
	"nightgrid/internal/wire"
)

// Model is what a PC is made of.
type Model struct {
	Name      string // default: pcNUMBER
	Firmware  Firmware
	Card      string         // QEMU's name; default: the firmware's usual one
	CPUs      int            // default 1
	Memory    quantity.Bytes // default 1 GiB
	MAC       mac.Address    // default: 52:54:00:00:00:NN
	Switch    string         // default: the head's
	WakeOnLAN bool
	Loss      float64  // the share of frames that its cable drops
	Extra     []string // further options for QEMU
}

// PC is a virtual machine on the classroom's switch.
type PC struct {
	signs lifeSigns
	Model

	room  *Classroom
	cable *netlink.Tuntap
	end   *os.File // the PC's end of the cable
	mu    sync.Mutex
	qemu  *Process
	wakes int
}

// AddPC plugs in a PC that is switched off.
func (c *Classroom) AddPC(model Model) (*PC, error) {
	number := len(c.pcs) + 1
	model.MAC, model.Switch = cmp.Or(model.MAC, mac.Address{0x52, 0x54, 0, 0, 0, byte(number)}), cmp.Or(model.Switch, Switch)
	model.Name = cmp.Or(model.Name, "pc"+strconv.Itoa(number))
	pc := &PC{Model: model, room: c}
	pc.cable = &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: pc.Name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, NonPersist: true, Queues: 1}
	c.pcs = append(c.pcs, pc)
	if err := c.Do(func() error { return errors.Join(netlink.LinkAdd(pc.cable), netlink.LinkSetUp(pc.cable)) }); err != nil {
		return nil, fmt.Errorf("make a virtual cable: %w; check that /dev/net/tun exists", err)
	}
	var err error
	if pc.end = pc.cable.Fds[0]; model.Loss > 0 {
		pc.end, err = lossy(pc.end, model.Loss)
	}
	if model.WakeOnLAN {
		err = errors.Join(err, c.listen(model.Switch, pc.hear))
	}
	return pc, errors.Join(err, pc.Plug(), model.Firmware.prepare(pc.file("nvram")))
}

func (pc *PC) file(kind string) string { return pc.room.Path(pc.Name + "." + kind) }

// Plug connects the PC's cable to its switch.
func (pc *PC) Plug() error { return pc.room.plug(pc.cable, pc.Switch) }

// Unplug makes the PC's packets go nowhere.
func (pc *PC) Unplug() error {
	return pc.room.Do(func() error { return netlink.LinkSetNoMaster(pc.cable) })
}

// Traffic counts the bytes that have crossed the cable in both directions.
func (pc *PC) Traffic() (bytes uint64, err error) {
	err = pc.room.Do(func() error {
		cable, err := netlink.LinkByName(pc.Name)
		if err == nil {
			bytes = cable.Attrs().Statistics.RxBytes + cable.Attrs().Statistics.TxBytes
		}
		return err
	})
	return bytes, err
}

// PowerOn starts the PC, and does not wait for it to boot.
func (pc *PC) PowerOn() error {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	return pc.start()
}

// hear does what a sleeping card does.
func (pc *PC) hear(frame []byte) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	if bytes.Contains(frame, wake.Packet(pc.MAC)) && pc.WakeOnLAN && pc.isOff() && pc.start() == nil {
		pc.wakes++
	}
}

// Wakes counts how often a magic packet has switched the PC on.
func (pc *PC) Wakes() int {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	return pc.wakes
}

func (pc *PC) start() (err error) {
	cable, card := "tap", cmp.Or(pc.Card, pc.Firmware.card())+",netdev=cable,mac="+pc.MAC.String()
	if pc.Loss > 0 {
		cable = "socket"
	}
	args := append(pc.Firmware.command(pc.file("nvram")), "-nodefaults", "-display", "none", "-qmp", "unix:"+pc.file("qmp")+",server=on,wait=off",
		"-chardev", "file,id=console,append=on,path="+pc.file("console.log"), "-serial", "chardev:console", "-netdev", cable+",id=cable,fd=3")
	// With a thread for each CPU, a kernel that patches its own code panics now and then.
	if at := slices.Index(args, "tcg"); at >= 0 && pc.CPUs > 1 {
		args[at] = "tcg,thread=single"
	}
	if pc.Firmware != Pi3 {
		card += ",bootindex=1"
		args = append(args, "-smp", strconv.Itoa(cmp.Or(pc.CPUs, 1)), "-m", fmt.Sprintf("%dB", int64(cmp.Or(pc.Memory, quantity.GiB))))
	}
	cmd := exec.Command(args[0], slices.Concat(args[1:], []string{"-device", card}, pc.Extra)...) //nolint:noctx // the Host ends its processes
	cmd.ExtraFiles = []*os.File{pc.end}
	if pc.qemu, err = pc.room.StartLogged(cmd, pc.file("qemu.log")); err != nil {
		return fmt.Errorf("start QEMU: %w; %s", err, installHint)
	}
	return nil
}

// CutPower stops the PC without warning.
func (pc *PC) CutPower() {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	if pc.qemu != nil {
		pc.qemu.Kill()
	}
}

// IsOff reports whether the PC has no power.
func (pc *PC) IsOff() bool {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	return pc.isOff()
}

func (pc *PC) isOff() bool {
	if pc.qemu == nil {
		return true
	}
	select {
	case <-pc.qemu.Ended():
		return true
	default:
		return false
	}
}

// Console is all that the PC has written to its serial port, and QEMU's complaints.
func (pc *PC) Console() string {
	complaints, _ := os.ReadFile(pc.file("qemu.log"))
	console, _ := os.ReadFile(pc.file("console.log"))
	return string(complaints) + string(console)
}

func (pc *PC) remove() {
	pc.mu.Lock()
	pc.WakeOnLAN = false
	pc.mu.Unlock()
	pc.CutPower()
	wire.CloseAll(append(pc.cable.Fds, pc.end)...)
}

// Monitor gives QEMU's answer to a line such as "sendkey a" or "system_powerdown".
func (pc *PC) Monitor(line string) (string, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: pc.file("qmp")})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, `{"execute":"qmp_capabilities"}{"execute":"human-monitor-command","arguments":{"command-line":%q},"id":1}`, line); err != nil {
		return "", err
	}
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			ID     int
			Return json.RawMessage
		}
		if err := replies.Decode(&reply); err != nil {
			return "", err
		}
		if reply.ID == 1 {
			var text string
			err := json.Unmarshal(reply.Return, &text)
			return text, err
		}
	}
}
