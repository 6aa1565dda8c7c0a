package images

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ulikunitz/xz"
	"golang.org/x/sync/errgroup"

	"nightgrid/internal/drivers"
)

// forJobs reports whether a node may need the module at a path in the kernel's
// tree. No disk driver is among them, so a node cannot touch its PC's disk.
func forJobs(path string) bool {
	return isIn(path,
		"drivers/net/ethernet/", "drivers/net/usb/", "drivers/net/phy/", "drivers/net/mdio/",
		"drivers/net/virtio_net.", "drivers/net/vmxnet3/", "drivers/net/hyperv/", "drivers/virtio/virtio_pci.", "drivers/virtio/virtio_mmio.",
		"drivers/usb/host/", "drivers/usb/dwc2/", "drivers/usb/dwc3/", "drivers/usb/phy/phy-generic.", "drivers/misc/rp1/",
		// Without these a CPU may stay at its slowest, or overheat.
		"drivers/cpufreq/", "drivers/thermal/", "drivers/acpi/fan.", "drivers/hwmon/coretemp.", "drivers/hwmon/k10temp.",
		// Intel's watchdog is found through the bridge or the SMBus controller.
		"drivers/watchdog/", "drivers/mfd/lpc_ich.", "drivers/i2c/busses/i2c-i801.",
		"drivers/input/evdev.", "drivers/acpi/button.", "drivers/hid/hid-generic.", "drivers/hid/usbhid/usbhid.",
		"fs/fuse/fuse.", "fs/nfs/nfsv4.",
		"net/unix/", "net/netfilter/nf_tables.", "net/ipv4/tcp_diag.", "net/ipv4/udp_diag.", "net/netlink/", // for CRIU
	)
}

func isIn(path string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, "kernel/"+prefix) })
}

// moduleName spells a name as the kernel does, which takes - for _.
func moduleName(file string) string {
	name, _, _ := strings.Cut(filepath.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// takeModules moves the wanted modules of a tree, and all that they need, into
// the kit. They stay as they are, or Secure Boot would reject them.
func (k *Kit) takeModules(tree string, wanted func(path string) bool) error {
	untaken := map[string]string{}
	var round []string
	err := fs.WalkDir(os.DirFS(tree), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(entry.Name(), ".ko") {
			untaken[moduleName(path)] = filepath.Join(tree, path)
			if wanted(path) {
				round = append(round, moduleName(path))
			}
		}
		return err
	})
	for err == nil && len(round) > 0 {
		paths := map[string]string{}
		for _, name := range round {
			if path, found := untaken[name]; found {
				paths[name] = path
				delete(untaken, name)
			}
		}
		var modules []drivers.Module
		modules, err = k.takeEach(slices.Collect(maps.Values(paths)))
		k.Drivers, round = append(k.Drivers, modules...), nil
		for _, module := range modules {
			round = append(round, module.Needs...)
		}
	}
	slices.SortFunc(k.Drivers, func(a, b drivers.Module) int { return strings.Compare(a.Name, b.Name) })
	return err
}

func (k *Kit) takeEach(paths []string) ([]drivers.Module, error) {
	modules := make([]drivers.Module, len(paths))
	var workers errgroup.Group
	workers.SetLimit(runtime.NumCPU())
	for i, path := range paths {
		workers.Go(func() error {
			info, err := readModinfo(path)
			if err != nil {
				return fmt.Errorf("read the module %s: %w", filepath.Base(path), err)
			}
			modules[i] = describe(filepath.Base(path), info)
			return k.take(path, moduleFile(modules[i]))
		})
	}
	return modules, workers.Wait()
}

func readModinfo(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err == nil && strings.HasSuffix(path, ".xz") {
		var reader io.Reader
		if reader, err = xz.NewReader(bytes.NewReader(content)); err == nil {
			content, err = io.ReadAll(reader)
		}
	}
	if err != nil {
		return nil, err
	}
	object, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	section := object.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo section")
	}
	return section.Data()
}

// describe reads a .modinfo section, which is key=value strings ended by NULs.
func describe(file string, modinfo []byte) drivers.Module {
	module := drivers.Module{Name: moduleName(file), File: file}
	for entry := range strings.SplitSeq(string(modinfo), "\x00") {
		switch key, value, _ := strings.Cut(entry, "="); key {
		case "alias":
			module.Aliases = append(module.Aliases, value)
		case "firmware":
			module.Firmware = append(module.Firmware, value)
		case "depends", "softdep":
			// A soft dependency that is meant to follow does no harm in front.
			for name := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ' ' }) {
				if name == "crc32c" {
					name = "crc32c_generic" // the one dependency that is named by an alias
				}
				if !strings.HasSuffix(name, ":") {
					module.Needs = append(module.Needs, moduleName(name))
				}
			}
		}
	}
	return module
}
