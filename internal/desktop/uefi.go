package desktop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
)

const (
	bootNext = "BootNext"
	// globalVariables is the vendor of the boot manager's variables.
	globalVariables = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
)

// networkEntry gives the value for BootNext that boots from a card over IPv4,
// or nil. Under BIOS there is none, and the boot order decides.
func networkEntry(system System, card net.HardwareAddr) (best []byte) {
	order, _ := system.ReadVariable("BootOrder")
	for number := range slices.Chunk(order[:len(order)&^1], 2) {
		option, _ := system.ReadVariable(fmt.Sprintf("Boot%04X", binary.LittleEndian.Uint16(number)))
		if boots, byHTTP := bootsFrom(option, card); boots && !byHTTP {
			return number
		} else if boots && best == nil {
			best = number
		}
	}
	return best
}

// bootsFrom reads an EFI_LOAD_OPTION: attributes, the length of the device
// path, a name in UTF-16, and that path.
func bootsFrom(option []byte, card net.HardwareAddr) (boots, byHTTP bool) {
	const messaging, macAddress, ipv6, uri = 3, 11, 13, 24
	at := 6
	for at+2 <= len(option) && (option[at] != 0 || option[at+1] != 0) {
		at += 2
	}
	if at += 2; at > len(option) || len(card) == 0 {
		return false, false
	}
	path := option[at:min(len(option), at+int(binary.LittleEndian.Uint16(option[4:])))]
	for len(path) >= 4 {
		size := int(binary.LittleEndian.Uint16(path[2:]))
		if size < 4 || size > len(path) || path[0] == messaging && path[1] == ipv6 {
			return false, false
		}
		boots = boots || path[0] == messaging && path[1] == macAddress && bytes.HasPrefix(path[4:size], card)
		byHTTP = byHTTP || path[0] == messaging && path[1] == uri
		path = path[size:]
	}
	return boots, byHTTP
}
