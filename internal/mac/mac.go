// Package mac is the Ethernet address by which a machine is known.
package mac

import (
	"encoding/hex"
	"fmt"
	"net"
	"strings"
)

// Address is comparable, unlike net.HardwareAddr. The zero value is none.
type Address [6]byte

// Parse reads an address in either case, with colons, dashes, dots, spaces or
// no separators, and with or without the leading zeros that macOS drops.
func Parse(text string) (Address, error) {
	groups := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(":-. \t\u00a0", r) })
	for i, group := range groups {
		if len(groups) == len(Address{}) && len(group) == 1 {
			groups[i] = "0" + group
		}
	}
	raw, err := hex.DecodeString(strings.Join(groups, ""))
	if err != nil || len(raw) != len(Address{}) {
		return Address{}, fmt.Errorf("%.40q is not a MAC address; write six pairs of hex digits, such as 52:54:00:ab:cd:ef", text)
	}
	return Address(raw), nil
}

// IsUnicast is false for the zero address, and for those that no card has.
func (a Address) IsUnicast() bool { return a != Address{} && a[0]&1 == 0 }

func (a Address) String() string {
	if a == (Address{}) {
		return ""
	}
	return net.HardwareAddr(a[:]).String()
}

// Dashed is the form for paths.
func (a Address) Dashed() string { return strings.ReplaceAll(a.String(), ":", "-") }
