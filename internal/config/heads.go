package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"

	"nightgrid/internal/inventory"
	"nightgrid/internal/tomlfile"
)

// Heads is for a site that has several.
type Heads struct {
	Floating netip.Addr
	Shared   []string // directories that are the same storage on each
}

type headsTable struct {
	FloatingAddress string   `toml:"floating_address" example:"'192.168.50.9'"`
	SharedStorage   []string `toml:"shared_storage" example:"['/home']"`
}

func (t headsTable) parse(s *tomlfile.Source) (h Heads) {
	tomlfile.Set(s, "heads.floating_address", t.FloatingAddress, inventory.ParseAddress, &h.Floating)
	tomlfile.SetEach(s, "heads.shared_storage", t.SharedStorage, parseAbsolute, &h.Shared)
	return h
}

// sitePart is stored, so a key that a later release adds must be omitzero.
func (d document) sitePart() string {
	if d.Listen, d.Network = "", nil; reflect.ValueOf(d).IsZero() {
		return ""
	}
	encoded, _ := json.Marshal(d) // a number that JSON lacks is refused later
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}
