package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"nightgrid/internal/api"
)

// Campus is the switch of 10.99.0.0/24, between a head and its gateways.
const Campus = "campus"

// CampusAddress is a machine's address there. The head is number 1.
func CampusAddress(number int) netip.Addr { return netip.AddrFrom4([4]byte{10, 99, 0, byte(number)}) }

// AddNeighbour makes a further head's machine on the same network. The caller closes it.
func (c *Classroom) AddNeighbour(number int) (*Classroom, error) {
	other, err := newAt(c.Program, netip.AddrFrom4([4]byte{10, 77, 0, byte(number)}))
	if err != nil {
		return nil, err
	}
	const trunk = "trunk"
	if err = c.connect(other.Host, Switch, trunk, nil); err == nil {
		err = other.plug(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: trunk}}, Switch)
	}
	if err != nil {
		return nil, errors.Join(err, other.Close())
	}
	return other, nil
}

// AddMember starts a head, a witness or a gateway at another machine, and returns the options that start it again.
func (c *Classroom) AddMember(ctx context.Context, at *Classroom, config string, options ...string) ([]string, error) {
	token, err := c.Client.HeadToken(ctx)
	if err != nil {
		return nil, err
	}
	at.HeadProgram, options = c.HeadProgram, append(options, "--join", token.Token)
	return options, at.StartHead(ctx, config, options...)
}

// AwaitMembers waits until that many have all that the leader has.
func (c *Classroom) AwaitMembers(ctx context.Context, count int) (heads []api.Head, err error) {
	err = c.Await(ctx, "the members to catch up", func() bool {
		heads, _ = c.Client.Heads(ctx)
		return len(heads) == count && !slices.ContainsFunc(heads, func(h api.Head) bool { return h.State != api.Leading && h.State != api.Following })
	})
	return heads, err
}

// Die leaves the other members with silence, as a power cut does. Unmute comes before the next start.
func (c *Classroom) Die() error {
	defer c.KillHead()
	return c.Mute(Switch)
}

// OpenCampus adds the campus, with this head on it.
func (c *Classroom) OpenCampus() error {
	return errors.Join(c.AddSwitch(Campus), c.AddAddress(Campus, netip.PrefixFrom(CampusAddress(1), 24)))
}

// AddRemote makes another classroom, whose server is also on the campus. The caller closes it.
func (c *Classroom) AddRemote(number int) (*Classroom, error) {
	other, err := New(c.Program)
	if err != nil {
		return nil, err
	}
	if err := c.Connect(other.Host, Campus, nil, netip.PrefixFrom(CampusAddress(number), 24)); err != nil {
		return nil, errors.Join(err, other.Close())
	}
	return other, nil
}

// Listening are the options of a head that other machines can reach.
func (c *Classroom) Listening() []string { return []string{"--listen", fmt.Sprint(c.Address, ":7170")} }

// Mute drops all that a host itself sends through a card. Unlike an ended process, it then does not even refuse.
func (h *Host) Mute(device string) error { return h.blackhole(device, netlink.QdiscReplace) }

// Unmute reverses Mute.
func (h *Host) Unmute(device string) error { return h.blackhole(device, netlink.QdiscDel) }

func (h *Host) blackhole(device string, change func(netlink.Qdisc) error) error {
	return h.withCard(device, func(card netlink.Link) error {
		return change(&netlink.GenericQdisc{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: card.Attrs().Index, Parent: netlink.HANDLE_ROOT}, QdiscType: "blackhole"})
	})
}

// Block drops what a host sends to one address on its switch, but not what it gets from there.
func (h *Host) Block(to netip.Addr) error { return h.misdirect(to, netlink.NeighSet) }

// Unblock reverses Block.
func (h *Host) Unblock(to netip.Addr) error { return h.misdirect(to, netlink.NeighDel) }

func (h *Host) misdirect(to netip.Addr, change func(*netlink.Neigh) error) error {
	return h.withCard(Switch, func(card netlink.Link) error {
		nobody := net.HardwareAddr{2, 0, 0, 0, 0, 0}
		return change(&netlink.Neigh{LinkIndex: card.Attrs().Index, State: netlink.NUD_PERMANENT, IP: to.AsSlice(), HardwareAddr: nobody})
	})
}
