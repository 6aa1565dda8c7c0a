package bootserver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"
)

// surveyWait outlasts dnsmasq, which pings an address for 3 s before offering it.
const surveyWait = 4 * time.Second

// Rival is another server that answers firmware.
type Rival struct {
	Address     netip.Addr
	GivesLeases bool
	Boots       bool
	BootFile    string
}

// Survey asks as a UEFI PC would and lists who answers. It takes no lease.
func (n *Network) Survey(ctx context.Context) (rivals []Rival, err error) {
	client, err := nclient4.New(n.Interface, nclient4.WithTimeout(surveyWait), nclient4.WithRetry(1))
	if err != nil {
		return nil, fmt.Errorf("look for other DHCP servers on %s: %w", n.Interface, err)
	}
	defer client.Close()
	question, err := dhcpv4.NewDiscovery(client.InterfaceAddr(), dhcpv4.WithBroadcast(true),
		dhcpv4.WithRequestedOptions(dhcpv4.OptionBootfileName, dhcpv4.OptionClassIdentifier),
		dhcpv4.WithOption(dhcpv4.OptClassIdentifier(pxeClass+":Arch:00007:UNDI:003016")), dhcpv4.WithOption(dhcpv4.OptClientArch(iana.EFI_X86_64)))
	if err != nil {
		return nil, err
	}
	const most = 16
	_, err = client.SendAndRead(ctx, nclient4.DefaultServers, question, func(offer *dhcpv4.DHCPv4) bool {
		rival := Rival{Address: addressOf(offer.ServerIdentifier()), GivesLeases: isSet(offer.YourIPAddr), BootFile: offer.BootFileName}
		if rival.BootFile == "" {
			rival.BootFile = offer.BootFileNameOption()
		}
		rival.Boots = rival.BootFile != "" || strings.HasPrefix(offer.ClassIdentifier(), pxeClass)
		if rival.Address != n.Address && !slices.Contains(rivals, rival) {
			rivals = append(rivals, rival)
		}
		return len(rivals) == most
	})
	if err != nil && !errors.Is(err, nclient4.ErrNoResponse) {
		return nil, fmt.Errorf("look for other DHCP servers on %s: %w", n.Interface, err)
	}
	return rivals, nil
}

// checkAlone keeps a second server from handing out addresses by mistake.
func (n *Network) checkAlone(ctx context.Context) error {
	if n.IsProxy() || n.Shared || n.Relayed() {
		return nil
	}
	rivals, err := n.Survey(ctx)
	if at := slices.IndexFunc(rivals, func(r Rival) bool { return r.GivesLeases }); at >= 0 {
		return fmt.Errorf("the DHCP server at %v already hands out addresses on %s; leave out the range to boot machines beside it, "+
			"or set beside_other_dhcp = true if two are intended", rivals[at].Address, n.Interface)
	}
	return err
}
