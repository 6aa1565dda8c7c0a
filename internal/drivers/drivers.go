// Package drivers describes kernel modules, for the head that packs them and
// the node that loads them.
package drivers

import (
	"path"
	"slices"
	"strings"
)

// Dir holds the modules in an initramfs, and IndexFile their Index.
const (
	Dir         = "/lib/modules"
	IndexName   = "index"
	IndexFile   = Dir + "/" + IndexName
	FirmwareDir = "/lib/firmware"
)

// ForSleep names the modules that CRIU needs. Every node gets them, and loads them for its first save.
func ForSleep() []string {
	return []string{"nf_tables", "unix_diag", "tcp_diag", "udp_diag", "netlink_diag"}
}

// Module is one loadable module.
type Module struct {
	Name     string   `cbor:"1,keyasint"`
	File     string   `cbor:"2,keyasint"`
	Aliases  []string `cbor:"3,keyasint,omitempty"` // patterns for devices' modalias
	Needs    []string `cbor:"4,keyasint,omitempty"` // to load first, soft dependencies too
	Firmware []string `cbor:"5,keyasint,omitempty"` // files beneath FirmwareDir
}

// Index is a set of modules, sorted by name.
type Index []Module

// Matching names the modules that drive a device.
func (index Index) Matching(modalias string) (names []string) {
	for _, module := range index {
		if slices.ContainsFunc(module.Aliases, func(pattern string) bool { return matches(pattern, modalias) }) {
			names = append(names, module.Name)
		}
	}
	return names
}

func matches(pattern, modalias string) bool {
	// Most of the thousands of patterns differ within their first few bytes.
	for i := 0; i < len(pattern) && pattern[i] != '*' && pattern[i] != '?' && pattern[i] != '['; i++ {
		if i == len(modalias) || pattern[i] != modalias[i] {
			return false
		}
	}
	matched, _ := path.Match(pattern, modalias)
	return matched
}

// Closure lists the named modules and all that they need, each after its
// needs. It passes over names that the index lacks, which are built in.
func (index Index) Closure(names ...string) (ordered []Module) {
	seen := map[string]bool{}
	var visit func(names []string)
	visit = func(names []string) {
		for _, name := range names {
			at, found := slices.BinarySearchFunc(index, name, func(m Module, name string) int { return strings.Compare(m.Name, name) })
			if found && !seen[name] {
				seen[name] = true
				visit(index[at].Needs)
				ordered = append(ordered, index[at])
			}
		}
	}
	visit(names)
	return ordered
}

// Subset is the index of a Closure.
func (index Index) Subset(names ...string) Index {
	return slices.SortedFunc(slices.Values(index.Closure(names...)), func(a, b Module) int { return strings.Compare(a.Name, b.Name) })
}

// Firmware lists the files that the modules may ask for, each once.
func (index Index) Firmware() (names []string) {
	for _, module := range index {
		names = append(names, module.Firmware...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
