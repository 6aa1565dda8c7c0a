// Package lab builds a virtual classroom for the demo, the tests and the
// benchmarks: a head and QEMU machines with real firmware, on a switch in a
// private network namespace. Nothing is served or sent on a real interface.
package lab

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
)

// The classroom's network.
const (
	Switch      = "classroom"
	HeadAddress = "10.77.0.1"
	Range       = "10.77.0.100-10.77.0.250"
	MaxPCs      = 100
)

const pollEvery = 50 * time.Millisecond

// Classroom is a switch with the head's machine on it.
type Classroom struct {
	*Host
	// Dir holds the head's state, and every log.
	Dir     string
	Program string
	Address netip.Addr // the head's, on the switch
	// HeadProgram, if set, serves in place of Program.
	HeadProgram string
	Env         []string // for its commands
	Client      *api.Client
	Head        *Process

	pcs     []*PC
	hosts   []*Host
	cables  int
	sockets []net.PacketConn
}

// New builds an empty classroom whose head is the given nightgrid program.
func New(program string) (*Classroom, error) { return newAt(program, netip.MustParseAddr(HeadAddress)) }

func newAt(program string, address netip.Addr) (*Classroom, error) {
	host, err := NewHost()
	if err != nil {
		return nil, err
	}
	c := &Classroom{Host: host, Program: program, Address: address}
	if c.Dir, err = os.MkdirTemp("", "nightgrid-lab-"); err == nil {
		c.Client = api.NewClient(c.root + c.State())
		err = errors.Join(os.Chmod(c.Dir, 0o755), c.AddSwitch(Switch), c.AddAddress(Switch, netip.PrefixFrom(address, 24)), c.answerSolicitations())
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// AddSwitch adds a bridge.
func (h *Host) AddSwitch(name string) error {
	return h.Do(func() error {
		// With no address of its own, a bridge changes it as ports come and go.
		own := binary.BigEndian.AppendUint32([]byte{2, name[0]}, uint32(unix.Gettid()))
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name, HardwareAddr: own}}
		return errors.Join(netlink.LinkAdd(bridge), netlink.LinkSetUp(bridge))
	})
}

// State is the head's state directory.
func (c *Classroom) State() string { return c.Path("state") }

// Path names a file in Dir.
func (c *Classroom) Path(name string) string { return filepath.Join(c.Dir, name) }

// OwnNetwork are the options of a head that boots the classroom from its own range.
func OwnNetwork(more ...string) []string {
	return append([]string{"--interface", Switch, "--dhcp-range", Range}, more...)
}

// Serial is a config that puts the PCs' consoles into their logs.
const Serial = "[boot]\nkernel_arguments = 'console=ttyS0,115200'\n"

// Alone is a config that spares a head the wait for other DHCP servers' answers.
// It ends inside the table of the network.
const Alone = "[[network]]\ninterface = '" + Switch + "'\nbeside_other_dhcp = true\n"

// alike overrules speeds, which on shared and emulated CPUs are noise. A full name overrules it.
const alike = "\n[[node]]\nname = '*'\nspeed = 1\n"

// Configure writes the head's config file.
func (c *Classroom) Configure(config string) error {
	return os.WriteFile(c.Path("nightgrid.toml"), []byte(config+alike), 0o600)
}

// StartHead runs `nightgrid serve` and waits until it answers.
func (c *Classroom) StartHead(ctx context.Context, config string, options ...string) error {
	if err := c.Configure(config); err != nil {
		return err
	}
	cmd := c.Command(append([]string{"serve", "--config", c.Path("nightgrid.toml")}, options...)...)
	cmd.Path = cmp.Or(c.HeadProgram, cmd.Path)
	var err error
	if c.Head, err = c.StartLogged(cmd, c.Path("head.log")); err != nil {
		return err
	}
	return c.Await(ctx, "the head to start", func() bool {
		_, err := c.Client.Nodes(ctx)
		return err == nil
	})
}

// Command is a nightgrid command for this classroom's head.
func (c *Classroom) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.Program, args...) //nolint:noctx // a Host ends its processes
	cmd.Env = slices.Concat(os.Environ(), c.Env, []string{"NIGHTGRID_STATE=" + c.State()})
	return cmd
}

// Await polls until done, and gives up when ctx ends or the head does.
func (c *Classroom) Await(ctx context.Context, what string, done func() bool) error {
	var headEnded <-chan struct{}
	if c.Head != nil {
		headEnded = c.Head.Ended()
	}
	for !done() {
		if err := c.CheckFirmware(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for %s: %w", what, context.Cause(ctx))
		case <-headEnded:
			log, _ := os.ReadFile(c.Path("head.log"))
			return fmt.Errorf("the head ended while waiting for %s:\n%s", what, log)
		case <-time.After(pollEvery):
		}
	}
	return nil
}

// KillHead is kill -9.
func (c *Classroom) KillHead() {
	c.Head.Kill()
	c.Head = nil
	c.Client.Close()
}

// AwaitNode waits until a machine, given by name or MAC address, is in one of the states.
func (c *Classroom) AwaitNode(ctx context.Context, machine string, states ...api.NodeState) (node api.Node, err error) {
	err = c.Await(ctx, fmt.Sprintf("%s to be %v", machine, states), func() bool {
		nodes, _ := c.Client.Nodes(ctx)
		at := slices.IndexFunc(nodes, func(n api.Node) bool { return n.MAC == machine || string(n.Name) == machine })
		if at >= 0 {
			node = nodes[at]
		}
		return slices.Contains(states, node.State)
	})
	return node, err
}

// Join starts an agent on the head's own machine, as a process.
func (c *Classroom) Join(ctx context.Context, name string, options ...string) (*Process, error) {
	return c.join(ctx, c.Host, name, options)
}

// JoinFromSwitch starts the agent nodeNUMBER on a host of its own. The head must listen on its address.
func (c *Classroom) JoinFromSwitch(ctx context.Context, number int, options ...string) (*Host, *Process, error) {
	host, err := c.AddHost()
	if err == nil {
		err = c.Connect(host, Switch, nil, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 77, 0, byte(10 + number)}), 24))
	}
	if err != nil {
		return nil, nil, err
	}
	agent, err := c.join(ctx, host, fmt.Sprint("node", number), options)
	return host, agent, err
}

func (c *Classroom) join(ctx context.Context, host *Host, name string, options []string) (*Process, error) {
	token, err := c.Client.Token(ctx)
	if err != nil {
		return nil, err
	}
	agent, err := host.StartLogged(c.Command(append([]string{"agent", "--join", token.Token, "--name", name, "--no-limits"}, options...)...), c.Path(name+".log"))
	if err != nil {
		return nil, err
	}
	_, err = c.AwaitNode(ctx, name, api.Ready, api.Busy)
	return agent, err
}

// Close ends everything and deletes Dir.
func (c *Classroom) Close() (err error) {
	for _, socket := range c.sockets {
		socket.Close()
	}
	for _, pc := range c.pcs {
		pc.remove()
	}
	for _, host := range c.hosts {
		err = errors.Join(err, host.Close())
	}
	return errors.Join(err, c.Host.Close(), os.RemoveAll(c.Dir))
}
