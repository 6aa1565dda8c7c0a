// Package config reads the head's one TOML file. A mistake is reported with its
// line, its key and the fix.
package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/inventory"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/notify"
	"nightgrid/internal/pilot"
	"nightgrid/internal/quantity"
	"nightgrid/internal/spool"
	"nightgrid/internal/textfile"
	"nightgrid/internal/tomlfile"
	"nightgrid/scheduler"
)

// DefaultFile is read if it exists and no other is named.
const DefaultFile = "/etc/nightgrid/nightgrid.toml"

// Config is the site's settings.
type Config struct {
	Path, Text string // of the file
	// SitePart sums up all but listen and the networks, which are each head's own. It is empty if there is nothing else.
	SitePart string
	Heads
	Listen     netip.AddrPort
	AdminGroup string
	Networks   []*bootserver.Network
	Rooms      []*Room
	Desktop    Desktop

	GiveUp          time.Duration
	KernelArguments string

	Logs            spool.Limits
	ProcessesPerCPU int
	SaveQuota       quantity.Bytes

	Software, Data, HomeReadable []string
	Shares                       []link.Share
	ImageQuota                   quantity.Bytes

	Notices notify.Site
	Pools   []*pilot.Pool

	Policy         scheduler.Policy
	ReferenceFlops float64 // zero: the median machine's
	nodes          map[job.NodeName]Node
	nodePatterns   []nodePattern
}

// Default is the settings of a site with no file.
func Default() *Config {
	return &Config{
		Listen: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 7170), GiveUp: 10 * time.Minute,
		Logs: spool.Limits{Task: 256 * quantity.MiB, User: 10 * quantity.GiB}, ProcessesPerCPU: 1024, ImageQuota: 50 * quantity.GiB, SaveQuota: 500 * quantity.GiB,
		Desktop: Desktop{Keyboard: "us", Language: "en_US", Quiet: 2 * time.Minute},
		HomeReadable: []string{
			".bashrc", ".bash_profile", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".inputrc",
			".local", ".conda", ".condarc", ".mamba", ".mambarc", ".pixi", ".pyenv", ".venv", ".venvs", ".virtualenvs",
			".Rprofile", ".Renviron", ".R", ".julia", ".juliaup", ".cargo/bin", ".rustup", ".nvm", ".sdkman", ".opam",
			".octaverc", ".matlab", ".ncbirc", ".nextflow", ".spack", ".config/matplotlib",
		},
	}
}

func newNetwork() *bootserver.Network { return &bootserver.Network{LeaseTime: 12 * time.Hour} }

// Network returns the settings for an interface, and adds them if there are none.
func (c *Config) Network(device string) *bootserver.Network {
	for _, network := range c.Networks {
		if network.Interface == device {
			return network
		}
	}
	network := newNetwork()
	network.Interface, c.Networks = device, append(c.Networks, network)
	return network
}

// document is the file as it is written.
type document struct {
	Listen     string         `toml:"listen" example:"'192.168.50.1:7170'"`
	AdminGroup string         `toml:"admin_group" example:"'technicians'"`
	Network    []networkTable `toml:"network"`
	Room       []roomTable    `toml:"room"`
	Heads      headsTable     `toml:"heads"`
	Desktop    desktopTable   `toml:"desktop" json:",omitzero"`
	Boot       struct {
		GiveUpAfter     string `toml:"give_up_after" example:"'10m'"`
		KernelArguments string `toml:"kernel_arguments" example:"'console=ttyS0'"`
	} `toml:"boot"`
	Jobs struct {
		LogLimit        string `toml:"log_limit" example:"'256M'"`
		LogQuota        string `toml:"log_quota" example:"'10G'"`
		SaveEvery       string `toml:"save_every" example:"'2h'"`
		SaveQuota       string `toml:"save_quota" example:"'500G'"`
		ProcessesPerCPU *int   `toml:"processes_per_cpu" example:"1024"`
	} `toml:"jobs"`
	Files struct {
		Software     []string `toml:"software" example:"['/apps']"`
		Data         []string `toml:"data" example:"['/data']"`
		HomeReadable []string `toml:"home_readable" example:"['.gem']"`
		HomeHidden   []string `toml:"home_hidden" example:"['.Renviron']"`
	} `toml:"files"`
	NFS    []nfsTable `toml:"nfs"`
	Images struct {
		Quota string `toml:"quota" example:"'50G'"`
	} `toml:"images"`
	Scheduler schedulerTable `toml:"scheduler"`
	Node      []nodeTable    `toml:"node"`
	User      []userTable    `toml:"user"`

	Mail     mailTable     `toml:"mail"`
	Webhooks webhooksTable `toml:"webhooks"`
	Lend     []lendTable   `toml:"lend"`
}

type networkTable struct {
	Interface       string   `toml:"interface" example:"'eth1'"`
	DHCPRange       string   `toml:"dhcp_range" example:"'192.168.50.100-192.168.50.200'"`
	Router          string   `toml:"router" example:"'192.168.50.254'"`
	DNS             []string `toml:"dns" example:"['192.168.50.254']"`
	LeaseTime       string   `toml:"lease_time" example:"'12h'"`
	Subnet          string   `toml:"subnet" example:"'192.168.50.0/24'"`
	BesideOtherDHCP bool     `toml:"beside_other_dhcp" example:"true"`
	NAT             bool     `toml:"nat" example:"true"`
}

// Load reads a file over the defaults.
func Load(name string) (*Config, error) {
	text, err := textfile.Read(name, quantity.MiB)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return Parse(name, text)
}

// Parse is Load of a text that was read from that file, maybe on another head.
func Parse(name, text string) (*Config, error) {
	var d document
	s, err := tomlfile.Decode(name, text, &d)
	if err != nil {
		return nil, err
	}
	c := Default()
	c.Path, c.SitePart, c.Heads = name, d.sitePart(), d.Heads.parse(s)
	c.Text, c.AdminGroup = text, strings.TrimSpace(d.AdminGroup)
	for i, table := range d.Room {
		c.Rooms = append(c.Rooms, table.parse(s, "room."+strconv.Itoa(i)+".", c))
	}
	d.Desktop.parse(s, &c.Desktop)
	tomlfile.Set(s, "listen", d.Listen, ParseListen, &c.Listen)
	for i, table := range d.Network {
		c.Networks = append(c.Networks, table.parse(s, "network."+strconv.Itoa(i)+"."))
	}
	tomlfile.Set(s, "boot.give_up_after", d.Boot.GiveUpAfter, quantity.ParseDuration, &c.GiveUp)
	tomlfile.Set(s, "boot.kernel_arguments", d.Boot.KernelArguments, parseKernelArguments, &c.KernelArguments)
	tomlfile.Set(s, "jobs.log_limit", d.Jobs.LogLimit, quantity.ParseBytes, &c.Logs.Task)
	tomlfile.Set(s, "jobs.log_quota", d.Jobs.LogQuota, quantity.ParseBytes, &c.Logs.User)
	tomlfile.Set(s, "jobs.save_every", d.Jobs.SaveEvery, quantity.ParseDuration, &c.Policy.SaveEvery)
	tomlfile.Set(s, "jobs.save_quota", d.Jobs.SaveQuota, quantity.ParseBytes, &c.SaveQuota)
	if count := d.Jobs.ProcessesPerCPU; count != nil {
		if c.ProcessesPerCPU = *count; *count < 1 || *count > 16384 {
			s.Reject("jobs.processes_per_cpu", errors.New("write a number from 1 to 16384"))
		}
	}
	c.Notices = d.parseNotices(s)
	tomlfile.Set(s, "images.quota", d.Images.Quota, quantity.ParseBytes, &c.ImageQuota)
	for i, table := range d.NFS {
		c.Shares = append(c.Shares, table.parse(s, "nfs."+strconv.Itoa(i)+".", c.Shares))
	}
	for i, table := range d.Lend {
		c.Pools = append(c.Pools, table.parse(s, "lend."+strconv.Itoa(i)+".", c))
	}
	tomlfile.SetEach(s, "files.software", d.Files.Software, parseAbsolute, &c.Software)
	tomlfile.SetEach(s, "files.data", d.Files.Data, parseAbsolute, &c.Data)
	tomlfile.SetEach(s, "files.home_readable", d.Files.HomeReadable, parseDotEntry, &c.HomeReadable)
	var hidden []string
	tomlfile.SetEach(s, "files.home_hidden", d.Files.HomeHidden, func(text string) (string, error) {
		entry, err := parseDotEntry(text)
		if err == nil && !slices.Contains(c.HomeReadable, entry) {
			err = fmt.Errorf("%s is not on the list of readable entries; name one of %s", entry, strings.Join(c.HomeReadable, ", "))
		}
		return entry, err
	}, &hidden)
	c.HomeReadable = slices.DeleteFunc(c.HomeReadable, func(entry string) bool { return slices.Contains(hidden, entry) })
	d.parseScheduling(s, c)
	return c, s.Err
}

func (t networkTable) parse(s *tomlfile.Source, prefix string) *bootserver.Network {
	n := newNetwork()
	if n.Interface = strings.TrimSpace(t.Interface); n.Interface == "" {
		s.Reject(prefix+"interface", errors.New(`each [[network]] needs one, such as interface = "eth1"`))
	}
	tomlfile.Set(s, prefix+"dhcp_range", t.DHCPRange, bootserver.ParseRange, &n.Range)
	tomlfile.Set(s, prefix+"router", t.Router, inventory.ParseAddress, &n.Router)
	tomlfile.SetEach(s, prefix+"dns", t.DNS, inventory.ParseAddress, &n.DNS)
	if tomlfile.Set(s, prefix+"lease_time", t.LeaseTime, quantity.ParseDuration, &n.LeaseTime); n.LeaseTime < 10*time.Second {
		s.Reject(prefix+"lease_time", errors.New("a boot would outlast it; write 10s or more"))
	}
	tomlfile.Set(s, prefix+"subnet", t.Subnet, parseSubnet, &n.Subnet)
	if n.Shared, n.NAT = t.BesideOtherDHCP, t.NAT; n.NAT && n.IsProxy() {
		s.Reject(prefix+"nat", errors.New("it works only on a network of your own; add a dhcp_range"))
	}
	return n
}

func parseSubnet(text string) (netip.Prefix, error) {
	subnet, _ := netip.ParsePrefix(text)
	if !subnet.Addr().Is4() {
		return subnet, fmt.Errorf("%.40q is not an IPv4 subnet; write it like 192.168.50.0/24", text)
	}
	return subnet.Masked(), nil
}

// ParseListen reads ADDRESS:PORT, or :PORT for every address.
func ParseListen(text string) (netip.AddrPort, error) {
	address, err := net.ResolveTCPAddr("tcp", text)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%.60q is not an address and a port; write it like 192.168.50.1:7170, or :7170 for every address", text)
	}
	if address.IP == nil {
		address.IP = net.IPv4zero
	}
	return netip.AddrPortFrom(address.AddrPort().Addr().Unmap(), address.AddrPort().Port()), nil
}

// parseKernelArguments allows nothing that GRUB or iPXE would take for a command.
func parseKernelArguments(text string) (string, error) {
	if !regexp.MustCompile(`^[\w .,:=/@+-]{0,1000}$`).MatchString(text) {
		return "", errors.New("use at most 1000 letters, digits, spaces and . , : = / @ + - _")
	}
	return text, nil
}

func parseAbsolute(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", fmt.Errorf("%.60q is not a full path; start it with /", text)
	}
	return path.Clean(text), nil
}

func parseDotEntry(text string) (string, error) {
	entry := path.Clean(strings.TrimPrefix(text, "~/"))
	if !strings.HasPrefix(entry, ".") || entry == "." || strings.HasPrefix(entry, "..") {
		return "", fmt.Errorf("%.60q is not a dot entry of a home; write it like .gem or .config/tool", text)
	}
	return entry, nil
}
