package bootserver

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"nightgrid/images"
	"nightgrid/internal/mac"
)

// Firmware is the kind of program that asks for a boot file.
type Firmware string

// The kinds of firmware.
const (
	BIOS Firmware = "BIOS"
	IPXE Firmware = "iPXE" // under BIOS, and able to fetch a kernel by HTTP
	UEFI Firmware = "UEFI"
)

// Client is a machine whose firmware wants to boot from the network.
type Client struct {
	Machine  mac.Address
	Firmware Firmware
	Arch     images.Arch
}

const (
	pxeClass = "PXEClient"

	ipxeOptions = dhcpv4.GenericOptionCode(175)
	ipxeHTTP    = 19
	ipxeBzImage = 24
)

func wantsBootFile(request *dhcpv4.DHCPv4) bool {
	return strings.HasPrefix(request.ClassIdentifier(), pxeClass)
}

func identify(request *dhcpv4.DHCPv4) (Client, error) {
	client := Client{Machine: mac.Address(request.ClientHWAddr), Arch: images.AMD64}
	switch arch := clientArch(request); arch {
	case iana.INTEL_X86PC:
		client.Firmware = BIOS
		// A card's own iPXE may lack either feature, and then gets ours.
		features := dhcpv4.Options{}
		_ = features.FromBytes(append(request.Options.Get(ipxeOptions), dhcpv4.OptionEnd.Code()))
		if features[ipxeHTTP] != nil && features[ipxeBzImage] != nil {
			client.Firmware = IPXE
		}
	case iana.EFI_X86_64, iana.EFI_BC: // the RFC's numbers were swapped, and both are in use
		client.Firmware = UEFI
	default:
		return client, fmt.Errorf("its firmware (%v) is of a kind that Nightgrid cannot boot", arch)
	}
	return client, nil
}

// clientArch reads option 93, which old ROMs leave out, or else option 60.
func clientArch(request *dhcpv4.DHCPv4) iana.Arch {
	if archs := request.ClientArch(); len(archs) > 0 {
		return archs[0]
	}
	_, rest, _ := strings.Cut(request.ClassIdentifier(), ":Arch:")
	digits, _, _ := strings.Cut(rest, ":")
	arch, _ := strconv.ParseUint(digits, 10, 16)
	return iana.Arch(arch)
}

// bootFile names what the firmware fetches first.
func bootFile(client Client, head netip.AddrPort) string {
	dir := machineDir(client.Machine.Dashed(), client.Arch)
	switch client.Firmware {
	case IPXE:
		return "http://" + head.String() + dir + ipxeScript
	case UEFI:
		return dir + "shimx64.efi"
	default:
		return dir + string(images.IPXE)
	}
}
