package system

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"nightgrid/internal/drivers"
	"nightgrid/internal/wire"
)

// Drivers loads the initramfs's modules for the devices that are present.
type Drivers struct {
	log    *slog.Logger
	index  drivers.Index
	seen   map[string]bool // devices
	loaded map[string]bool // false if the kernel would not have it
}

// NewDrivers reads the index.
func NewDrivers(log *slog.Logger) (*Drivers, error) {
	d := &Drivers{log: log, seen: map[string]bool{}, loaded: map[string]bool{}}
	encoded, err := os.ReadFile(drivers.IndexFile)
	if err == nil {
		d.index, err = wire.Unmarshal[drivers.Index](encoded)
	}
	if err != nil {
		return nil, fmt.Errorf("read the list of drivers: %w", err)
	}
	return d, nil
}

// Probe loads drivers until no new device shows. One driver can bring others'
// devices to light, as a USB controller's does.
func (d *Drivers) Probe() {
	for count := -1; count != len(d.loaded); {
		count = len(d.loaded)
		devices, _ := filepath.Glob("/sys/bus/*/devices/*")
		for _, device := range devices {
			if d.seen[device] {
				continue
			}
			d.seen[device] = true
			if modalias := valueAfter(readText(device+"/uevent"), "MODALIAS", "="); modalias != "" {
				d.Load(d.index.Matching(modalias)...)
			}
		}
	}
}

// Load loads modules by name, after those that they need.
func (d *Drivers) Load(names ...string) {
	for _, module := range d.index.Closure(names...) {
		if _, tried := d.loaded[module.Name]; tried {
			continue
		}
		err := insert(path.Join(drivers.Dir, module.File))
		d.loaded[module.Name] = err == nil || errors.Is(err, unix.EEXIST)
		if !d.loaded[module.Name] && !errors.Is(err, unix.ENODEV) {
			d.log.Warn("a driver did not load", "driver", module.Name, "error", err)
		}
	}
}

// insert has the kernel decompress the module, which u-root's kmodule would do
// with three decompressors of its own in every node's RAM.
func insert(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	flags := unix.MODULE_INIT_COMPRESSED_FILE
	if path.Ext(name) == ".ko" {
		flags = 0
	}
	return unix.FinitModule(int(file.Fd()), "", flags)
}

// Finish frees the modules' files for jobs, and names the drivers in use.
func (d *Drivers) Finish() ([]string, error) {
	maps.DeleteFunc(d.loaded, func(_ string, loaded bool) bool { return !loaded })
	return slices.Sorted(maps.Keys(d.loaded)), os.RemoveAll(drivers.Dir)
}
