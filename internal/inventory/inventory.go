// Package inventory reads a school's list of its machines.
package inventory

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/mac"
	"nightgrid/internal/quantity"
	"nightgrid/internal/sheet"
	"nightgrid/internal/textfile"
)

const maxSize = 16 * quantity.MiB

// Read reads a CSV file.
func Read(name string) ([]api.Listed, error) {
	text, err := textfile.Read(name, maxSize)
	if err != nil {
		return nil, err
	}
	machines, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return machines, nil
}

func parse(text string) (machines []api.Listed, err error) {
	columns := []sheet.Column{
		{Names: strings.Fields("name hostname computername devicename pcname machinename host computer pc machine device")},
		{Names: strings.Fields("mac macaddress ethernetmac ethernetmacaddress macaddr macadresse hardwareaddress physicaladdress ethernet"), Required: true},
		{Names: strings.Fields("room roomname classroom lab location raum")},
		// Not "ip": inventories list the address that a machine happened to have.
		{Names: strings.Fields("fixedaddress fixedip")},
	}
	rows, err := sheet.Read(text, columns...)
	if first := strings.FieldsFunc(text[:min(len(text), 200)], func(r rune) bool { return strings.ContainsRune(",;\t\r\n", r) }); err != nil && len(first) > 1 {
		if _, notMAC := mac.Parse(first[1]); notMAC == nil { // a list with no header, in the usual order
			separator := text[len(first[0]):][:1]
			rows, err = sheet.Read("name"+separator+"mac"+separator+"room\n"+text, columns...)
			for i := range rows {
				rows[i].Line--
			}
		}
	}
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 || len(rows) > api.MaxInventory {
		return nil, fmt.Errorf("it lists %d machines; list from 1 to %d", len(rows), api.MaxInventory)
	}
	for _, row := range rows {
		machine, err := parseRow(row)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", row.Line, err)
		}
		machines = append(machines, machine)
	}
	return machines, nil
}

func parseRow(row sheet.Row) (listed api.Listed, err error) {
	name, card, room, fixed := row.Cells[0], row.Cells[1], row.Cells[2], row.Cells[3]
	if !utf8.ValidString(name + room) {
		return listed, fmt.Errorf("%.40q is not UTF-8; save the file as CSV UTF-8", name+" "+room)
	}
	// A host name has no domain, space or underscore.
	name, _, _ = strings.Cut(strings.ToLower(name), ".")
	listed.Name = job.NodeName(strings.Join(strings.Fields(strings.ReplaceAll(name, "_", " ")), "-"))
	address, macErr := mac.Parse(card)
	if fixed != "" {
		listed.Address, err = ParseAddress(fixed)
	}
	listed.Line, listed.MAC, listed.Room = row.Line, address.String(), job.RoomName(room)
	return listed, cmp.Or(macErr, err)
}

// ParseAddress reads an IPv4 address.
func ParseAddress(text string) (netip.Addr, error) {
	address, _ := netip.ParseAddr(text)
	if !address.Is4() {
		return address, fmt.Errorf("%.40q is not an IPv4 address; write it like 192.168.50.254", text)
	}
	return address, nil
}
