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

// Prefix starts the path of every file that belongs to one machine. The path
// names the machine, since its address may be another server's to give.
const Prefix = "/boot/"

const (
	ipxeScript    = "boot.ipxe"
	initramfsName = "initramfs"
	// Debian's network GRUB reads this, wherever it was loaded from.
	grubConfig = "/grub/grub.cfg"
)

func machineDir(machine string, arch images.Arch) string {
	return Prefix + machine + "/" + string(arch) + "/"
}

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
	head := netip.AddrPortFrom(local, s.Port)
	if name = cleanName(name); name == grubConfig {
		return fromMemory([]byte(s.grubScript(head))), nil
	}
	parts := strings.Split(strings.TrimPrefix(name, Prefix), "/")
	if len(parts) != 3 || images.Arch(parts[1]) != images.AMD64 {
		return nil, fs.ErrNotExist
	}
	machine, err := mac.Parse(parts[0])
	if err != nil {
		return nil, fs.ErrNotExist
	}
	file, stage, err := s.openForMachine(machine, images.Arch(parts[1]), parts[2], from, head)
	if err != nil {
		return nil, err
	}
	file.sent = Event{Machine: machine, Stage: stage, Detail: parts[2], Bytes: file.size}
	return file, nil
}

func (s *Server) openForMachine(machine mac.Address, arch images.Arch, name string, from netip.Addr, head netip.AddrPort) (*content, Stage, error) {
	file, stage := images.Kernel, StageLoader
	switch name {
	case ipxeScript:
		return fromMemory([]byte(s.ipxeScript())), stage, nil
	case initramfsName:
		parts, err := s.Policy.Initramfs(machine, arch, from, head)
		if err != nil {
			s.ignore(machine, err)
		}
		return fromMemory(parts...), StageInitramfs, err
	case string(images.Kernel):
		stage = StageKernel
	case "shimx64.efi":
		file = images.Shim
	case "grubx64.efi": // shim looks for it beside itself
		file = images.GRUB
	case string(images.IPXE):
		file = images.IPXE
	default:
		return nil, "", fs.ErrNotExist
	}
	kit, err := s.Policy.Kit(arch)
	if err != nil {
		return nil, "", err
	}
	opened, err := fromDisk(kit.Path(file))
	return opened, stage, err
}

// commandLine restarts a machine whose kernel panics.
func (s *Server) commandLine() string {
	return strings.TrimSpace("quiet panic=10 " + s.KernelArguments)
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
`, head, machineDir("${net_default_mac}", images.AMD64), images.Kernel, s.commandLine(), initramfsName)
}

func (s *Server) ipxeScript() string {
	return fmt.Sprintf(`#!ipxe
kernel --timeout 30000 %s %s && initrd --timeout 30000 %s && boot ||
echo Nightgrid could not load the system. Restarting.
sleep 5
reboot
`, images.Kernel, s.commandLine(), initramfsName)
}
