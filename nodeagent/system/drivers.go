package system

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/drivers"
	"nightgrid/internal/wire"
)

// Drivers loads the initramfs's modules for the devices that are present.
type Drivers struct {
	log             *slog.Logger
	dir             string
	index           drivers.Index
	kernelArguments string
	seen            map[string]bool // devices
	loaded          map[string]bool // false if the kernel would not have it
}

// ModprobePath is the name under which the kernel runs the agent's program when
// a driver asks for another, as a network card's does for its PHY's.
const ModprobePath = "/modprobe"

const modprobeSetting = "/proc/sys/kernel/modprobe"

// RunModprobe is that program's main function.
func RunModprobe() error {
	dir := drivers.Dir
	if _, err := os.Lstat(desktopDrivers); err == nil {
		dir = desktopDrivers + "/modules"
	}
	d, err := readDrivers(slog.New(slog.DiscardHandler), dir)
	if err == nil {
		name := os.Args[len(os.Args)-1]
		d.Load(append(d.index.Matching(name), strings.ReplaceAll(name, "-", "_"))...)
	}
	return err
}

// NewDrivers reads the index, and answers the kernel's requests until Finish.
func NewDrivers(log *slog.Logger) (*Drivers, error) {
	if err := errors.Join(os.Symlink("/init", ModprobePath), os.WriteFile(modprobeSetting, []byte(ModprobePath), 0)); err != nil {
		log.Warn("drivers cannot load one another", "error", err)
	}
	return readDrivers(log, drivers.Dir)
}

func readDrivers(log *slog.Logger, dir string) (*Drivers, error) {
	d := &Drivers{log: log, dir: dir, kernelArguments: readText("/proc/cmdline"), seen: map[string]bool{}, loaded: map[string]bool{}}
	for _, name := range loadedModules() {
		d.loaded[name] = true
	}
	encoded, err := os.ReadFile(path.Join(dir, drivers.IndexName))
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
				d.loadFor(modalias)
			}
		}
	}
}

func (d *Drivers) loadFor(modalias string) { d.Load(d.index.Matching(modalias)...) }

func loadedModules() (names []string) {
	for line := range strings.Lines(readText("/proc/modules")) {
		names = append(names, strings.Fields(line)[0])
	}
	slices.Sort(names)
	return names
}

// Load loads modules by name, after those that they need.
func (d *Drivers) Load(names ...string) {
	for _, module := range d.index.Closure(names...) {
		if _, tried := d.loaded[module.Name]; tried {
			continue
		}
		err := insert(path.Join(d.dir, module.File), optionsFor(module.Name, d.kernelArguments))
		d.loaded[module.Name] = err == nil || errors.Is(err, unix.EEXIST)
		if !d.loaded[module.Name] && !errors.Is(err, unix.ENODEV) {
			d.log.Warn("a driver did not load", "driver", module.Name, "error", err)
		}
	}
}

// optionsFor picks arguments such as i915.enable_psr=0, which the kernel applies only to what is built in.
func optionsFor(module, kernelArguments string) (options string) {
	for argument := range strings.FieldsSeq(kernelArguments) {
		if name, option, found := strings.Cut(argument, "."); found && strings.ReplaceAll(name, "-", "_") == module {
			options += option + " "
		}
	}
	return options
}

// insert has the kernel decompress the module, which u-root's kmodule would do
// with three decompressors of its own in every node's RAM.
func insert(name, options string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	flags := unix.MODULE_INIT_COMPRESSED_FILE
	if path.Ext(name) == ".ko" {
		flags = 0
	}
	return unix.FinitModule(int(file.Fd()), options, flags)
}

// Finish names the drivers in use, and frees for jobs the files that none of
// them will read again.
func (d *Drivers) Finish() (inUse []string, err error) {
	d.Probe()
	inUse = loadedModules()
	needed := d.index.Subset(inUse...).Firmware()
	for _, name := range d.index.Firmware() {
		if !slices.Contains(needed, name) {
			err = errors.Join(err, os.Remove(path.Join(drivers.FirmwareDir, name)))
		}
	}
	later := d.index.Subset(drivers.ForSleep()...)
	for _, module := range d.index {
		if !slices.ContainsFunc(later, func(m drivers.Module) bool { return m.Name == module.Name }) {
			err = errors.Join(err, os.Remove(path.Join(drivers.Dir, module.File)))
		}
	}
	d.index, d.seen = later, nil
	return inUse, errors.Join(err, os.WriteFile(modprobeSetting, []byte("\n"), 0), os.Remove(drivers.IndexFile), os.RemoveAll("/kernel"))
}

// LoadForSleep loads what CRIU needs. It works after Finish too.
func (d *Drivers) LoadForSleep() { d.Load(drivers.ForSleep()...) }
