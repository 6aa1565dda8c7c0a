package bootserver

import (
	"bytes"
	"errors"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"nightgrid/images"
)

// piMenu is option 43 as a Pi's ROM wants it: discovery control 3, a prompt,
// and one menu entry. Older ROMs need the three spaces.
const piMenu = "\x06\x01\x03" + "\x0a\x04\x00PXE" + "\x09\x17\x00\x00\x14Raspberry Pi Boot   " + "\xff"

// piModel tells a Pi from the BIOS PC that it claims to be, or gives "".
func piModel(request *dhcpv4.DHCPv4) Firmware {
	id, maker := request.Options.Get(dhcpv4.OptionClientMachineIdentifier), request.ClientHWAddr[:3].String()
	switch {
	case bytes.HasPrefix(id, []byte("\x00RPi5")):
		return Pi5
	case bytes.HasPrefix(id, []byte("\x00RPi4")), slices.Contains([]string{"dc:a6:32", "e4:5f:01", "28:cd:c1", "d8:3a:dd", "2c:cf:67", "88:a2:9e"}, maker):
		return Pi4
	case maker == "b8:27:eb":
		return Pi3
	}
	return ""
}

// Suits says why a kit would boot the client into silence, if it would.
func Suits(kit *images.Kit, client Client) error {
	if client.Firmware == Pi5 && !kit.DrivesPi5 {
		return errors.New("Linux " + kit.Release + " has no driver for a Raspberry Pi 5's Ethernet; make a kit from a newer kernel with `nightgrid kit fetch --arch arm64 --kernel FILE.deb`")
	}
	return nil
}

// The kernel is compressed because a Pi 4 gives each file 30 s, and older
// loaders stop at 65,535 blocks. With gpu_mem, the rest is left for jobs.
const piConfig = "arm_64bit=1\ngpu_mem=16\nenable_uart=1\nupstream_kernel=1\nkernel=" + string(images.PiKernel) + "\ninitramfs " + initramfsName + " followkernel\n"

// openForPi serves the names that a Pi asks for, beneath its serial number or
// beneath nothing. Never pieeprom.*: that would reflash the board.
func (s *Server) openForPi(client Client, name string, head netip.AddrPort) (*content, Stage, error) {
	if strings.Count(name, "/") > 2 || strings.Contains(name, "/upstream/") {
		return nil, "", fs.ErrNotExist // the firmware then looks beside its own files
	}
	switch name = path.Base(name); name {
	case "config.txt":
		return fromMemory([]byte(piConfig)), StageLoader, nil
	case "cmdline.txt":
		return fromMemory([]byte(s.commandLine() + " cgroup_enable=memory\n")), StageLoader, nil
	case initramfsName:
		return s.openInitramfs(client, head)
	case string(images.PiKernel):
		return s.openInKit(client, images.PiKernel, StageKernel)
	}
	kit, err := s.Policy.Kit(client.Arch)
	if err != nil {
		return nil, "", err
	}
	// The firmware knows the Pi 3's chip by another number than Linux does.
	for _, known := range []string{name, strings.Replace(name, "bcm2710-", "bcm2837-", 1)} {
		if slices.Contains(kit.PiFiles, images.File(known)) {
			return s.openInKit(client, images.File(known), StageLoader)
		}
	}
	return nil, "", fs.ErrNotExist
}
