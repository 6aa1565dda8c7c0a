package bootserver

import (
	"bytes"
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
	BIOS     Firmware = "BIOS"
	IPXE     Firmware = "iPXE" // under BIOS, and able to fetch a kernel by HTTP
	UEFI     Firmware = "UEFI"
	UEFIHTTP Firmware = "UEFI HTTP"
	Pi3      Firmware = "Raspberry Pi 3"
	Pi4      Firmware = "Raspberry Pi 4"
	Pi5      Firmware = "Raspberry Pi 5"
)

// IsPi is true of a Raspberry Pi's own boot ROM.
func (f Firmware) IsPi() bool { return f == Pi3 || f == Pi4 || f == Pi5 }

// Client is a machine whose firmware wants to boot from the network.
type Client struct {
	Machine  mac.Address
	Firmware Firmware
	Arch     images.Arch
	Proxied  bool // its address is another server's to give
	Relayed  bool
}

const (
	pxeClass  = "PXEClient"
	httpClass = "HTTPClient"

	ipxeOptions = dhcpv4.GenericOptionCode(175)
	ipxeHTTP    = 19
	ipxeBzImage = 24
)

func wantsBootFile(request *dhcpv4.DHCPv4) bool {
	return strings.HasPrefix(request.ClassIdentifier(), pxeClass) || strings.HasPrefix(request.ClassIdentifier(), httpClass)
}

func identify(request *dhcpv4.DHCPv4) (Client, error) {
	client := Client{Machine: mac.Address(request.ClientHWAddr), Arch: images.AMD64}
	switch arch := clientArch(request); arch {
	case iana.INTEL_X86PC:
		// A card's own iPXE may lack either feature, and then gets ours.
		features := dhcpv4.Options{}
		_ = features.FromBytes(append(bytes.Clone(request.Options.Get(ipxeOptions)), dhcpv4.OptionEnd.Code()))
		if client.Firmware = piModel(request); client.Firmware != "" {
			client.Arch = images.ARM64
		} else if client.Firmware = BIOS; features[ipxeHTTP] != nil && features[ipxeBzImage] != nil {
			client.Firmware = IPXE
		}
	case iana.EFI_X86_64, iana.EFI_BC: // the RFC's numbers were swapped, and both are in use
		client.Firmware = UEFI
	case iana.EFI_X86_64_HTTP:
		client.Firmware = UEFIHTTP
	case iana.EFI_ARM64:
		client.Firmware, client.Arch = UEFI, images.ARM64
	case iana.EFI_ARM64_HTTP:
		client.Firmware, client.Arch = UEFIHTTP, images.ARM64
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

// bootFile names what the firmware fetches first. A Pi has names of its own.
func bootFile(client Client, head netip.AddrPort) string {
	dir := machineDir(client.Machine.Dashed())
	switch client.Firmware {
	case IPXE:
		return "http://" + head.String() + dir + ipxeScript
	case UEFIHTTP:
		return "http://" + head.String() + dir + efiName("shim", client.Arch)
	case UEFI:
		return dir + efiName("shim", client.Arch)
	case BIOS:
		return dir + string(images.IPXE)
	}
	return ""
}

func efiName(program string, arch images.Arch) string { return program + arch.EFI() + ".efi" }

// addBootFile fills in all that the firmware needs to go on.
func addBootFile(reply *dhcpv4.DHCPv4, client Client, head netip.AddrPort) {
	// In the header, because shim and some ROMs ignore option 67.
	reply.ServerIPAddr, reply.BootFileName = head.Addr().AsSlice(), bootFile(client, head)
	const discoveryControl, useBootFile, noProxyWait = 6, 8, 176
	switch {
	case client.Firmware.IsPi():
		reply.UpdateOption(dhcpv4.OptClassIdentifier(pxeClass))
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionVendorSpecificInformation, []byte(piMenu)))
	case client.Firmware == UEFIHTTP:
		reply.UpdateOption(dhcpv4.OptClassIdentifier(httpClass))
	case client.Proxied:
		// Only now: in a full offer this would send UEFI to port 4011.
		if reply.UpdateOption(dhcpv4.OptClassIdentifier(pxeClass)); client.Firmware != UEFI {
			reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionVendorSpecificInformation, []byte{discoveryControl, 1, useBootFile, dhcpv4.OptionEnd.Code()}))
		}
	case client.Firmware == IPXE:
		// Or it waits two seconds for a proxy's offer.
		reply.UpdateOption(dhcpv4.OptGeneric(ipxeOptions, []byte{noProxyWait, 1, 1}))
	}
}
