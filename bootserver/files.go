package bootserver

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"strings"

	"nightgrid/images"
	"nightgrid/internal/mac"
)

// pcPrefix starts the path of every file that belongs to one PC. Only that PC
// gets it, and only after its firmware was admitted.
const pcPrefix = "/boot/"

const (
	ipxeScript    = "boot.ipxe"
	initramfsName = "initramfs"
	// Debian's network GRUB reads this, wherever it was loaded from.
	grubConfig = "/grub/grub.cfg"
)

func machineDir(machine string) string { return pcPrefix + machine + "/" }

// content is a file on its way to a machine.
type content struct {
	io.Reader
	size  int64
	close func()
	sent  Event // for when all of it has gone
}

func fromMemory(parts ...[]byte) *content {
	c := &content{close: func() {}}
	readers := make([]io.Reader, len(parts))
	for i, part := range parts {
		readers[i] = bytes.NewReader(part)
		c.size += int64(len(part))
	}
	c.Reader = io.MultiReader(readers...)
	return c
}

func fromDisk(name string) (*content, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &content{Reader: file, size: info.Size(), close: func() { file.Close() }}, nil
}

// cleanName undoes what firmware does to names: a trailing 0xFF, backslashes,
// and doubled or missing slashes.
func cleanName(name string) string {
	name, _, _ = strings.Cut(name, "\xff")
	return path.Join("/", strings.ReplaceAll(name, `\`, "/"))
}

// open finds a file by its name in TFTP or HTTP. No part of the name ever
// reaches the file system.
func (s *Server) open(name string, from, local netip.Addr) (*content, error) {
	head, client := netip.AddrPortFrom(local, s.Port), s.callers.at(from)
	if name = cleanName(name); name == grubConfig {
		// Always: without it GRUB would wait at its prompt for ever.
		return fromMemory([]byte(s.grubScript(head))), nil
	}
	open := s.openForPC
	if client.Firmware.IsPi() {
		open = s.openForPi
	}
	file, stage, err := open(client, name, head)
	if err != nil {
		return nil, err
	}
	file.sent = Event{Machine: client.Machine, Stage: stage, Detail: path.Base(name), Bytes: file.size}
	return file, nil
}

func (s *Server) openForPC(client Client, name string, head netip.AddrPort) (*content, Stage, error) {
	parts := strings.Split(strings.TrimPrefix(name, pcPrefix), "/")
	if machine, err := mac.Parse(parts[0]); err != nil || len(parts) != 2 || machine != client.Machine || client.Firmware == "" {
		return nil, "", fs.ErrNotExist
	}
	switch parts[1] {
	case ipxeScript:
		return fromMemory([]byte(s.ipxeScript())), StageLoader, nil
	case initramfsName:
		return s.openInitramfs(client, head)
	case string(images.Kernel):
		return s.openInKit(client, images.Kernel, StageKernel)
	case efiName("shim", client.Arch):
		return s.openInKit(client, images.Shim, StageLoader)
	case efiName("grub", client.Arch): // shim looks for it beside itself
		return s.openInKit(client, images.GRUB, StageLoader)
	case string(images.IPXE):
		return s.openInKit(client, images.IPXE, StageLoader)
	}
	return nil, "", fs.ErrNotExist
}

func (s *Server) openInitramfs(client Client, head netip.AddrPort) (*content, Stage, error) {
	parts, err := s.Policy.Initramfs(client, head)
	if err != nil {
		s.ignore(client.Machine, err)
	}
	return fromMemory(parts...), StageInitramfs, err
}

func (s *Server) openInKit(client Client, file images.File, stage Stage) (*content, Stage, error) {
	kit, err := s.Policy.Kit(client.Arch)
	if err != nil {
		return nil, "", err
	}
	opened, err := fromDisk(kit.Path(file))
	return opened, stage, err
}

// commandLine restarts a machine whose kernel fails, and lets one driver serve every keyboard.
func (s *Server) commandLine() string {
	return strings.TrimSpace("quiet panic=10 oops=panic hid.ignore_special_drivers=1 " + s.Policy.KernelArguments())
}

// Neither script ever stops at a prompt: a restart gives the disk its turn.

func (s *Server) grubScript(head netip.AddrPort) string {
	return fmt.Sprintf(`set from=(http,%v)%s
if linux ${from}%s %s; then
	if initrd ${from}%s; then
		boot
	fi
fi
echo "Nightgrid could not load this machine's system. Restarting."
sleep 5
reboot
`, head, machineDir("${net_default_mac}"), images.Kernel, s.commandLine(), initramfsName)
}

func (s *Server) ipxeScript() string {
	return fmt.Sprintf(`#!ipxe
kernel --timeout 30000 %s %s && initrd --timeout 30000 %s && boot ||
echo Nightgrid could not load the system. Restarting.
sleep 5
reboot
`, images.Kernel, s.commandLine(), initramfsName)
}
