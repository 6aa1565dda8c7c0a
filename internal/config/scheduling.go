package config

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"nightgrid/internal/job"
	"nightgrid/internal/tomlfile"
	"nightgrid/scheduler"
)

// Node is what the site says of a machine.
type Node struct {
	Speed    float64 // zero: as measured
	Priority float64
	Features []job.Feature
	Desktop  job.Image // "": its room's
}

type nodePattern struct {
	pattern string
	Node
}

// Node joins the tables that match a name. One that names it in full comes first.
func (c *Config) Node(name job.NodeName) Node {
	node := c.nodes[name]
	for _, other := range c.nodePatterns {
		if matches, _ := path.Match(other.pattern, string(name)); matches {
			node = node.plus(other.Node)
		}
	}
	return node
}

func (n Node) plus(more Node) Node {
	features := slices.Concat(n.Features, more.Features)
	slices.Sort(features)
	return Node{cmp.Or(n.Speed, more.Speed), cmp.Or(n.Priority, more.Priority), slices.Compact(features), cmp.Or(n.Desktop, more.Desktop)}
}

type schedulerTable struct {
	ReferenceGflops *float64 `toml:"reference_gflops" example:"6.5"`
	MoveStragglers  *bool    `toml:"move_stragglers" example:"false"`
	Weights         struct {
		Speed      float64 `toml:"speed" example:"1"`
		FreeCPUs   float64 `toml:"free_cpus" example:"1"`
		FreeMemory float64 `toml:"free_memory" example:"1"`
		Load       float64 `toml:"load" example:"-1"`
		Jobs       float64 `toml:"jobs" example:"-1"`
		Priority   float64 `toml:"priority" example:"1"`
	} `toml:"weights"`
}

type nodeTable struct {
	Name     tomlfile.Texts `toml:"name" example:"'pc-*'"`
	Speed    *float64       `toml:"speed" example:"1.5"`
	Priority *float64       `toml:"priority" example:"10"`
	Features tomlfile.Texts `toml:"features" example:"['avx2']"`
	Desktop  string         `toml:"desktop" example:"'local'" json:",omitzero"`
}

type userTable struct {
	Name       string   `toml:"name" example:"'alice'"`
	Share      *float64 `toml:"share" example:"2"`
	MaxCPUs    *int     `toml:"max_cpus" example:"64"`
	MaxRunning *int     `toml:"max_running" example:"100"`
	MaxQueued  *int     `toml:"max_queued" example:"10000"`
}

// within gives zero for a number that was left out.
func within[N int | float64](s *tomlfile.Source, key string, value *N, least, most N) N {
	if value == nil {
		return 0
	}
	if inside := *value >= least && *value <= most; !inside {
		s.Reject(key, fmt.Errorf("write a number from %v to %.0f", least, float64(most)))
	}
	return *value
}

const maxWeight = 1e6

func (d *document) parseScheduling(s *tomlfile.Source, c *Config) {
	c.ReferenceFlops, c.Policy.Weights = 1e9*within(s, "scheduler.reference_gflops", d.Scheduler.ReferenceGflops, 0.001, 10_000), scheduler.Weights(d.Scheduler.Weights)
	w := c.Policy.Weights
	for _, weight := range []float64{w.Speed, w.FreeCPUs, w.FreeMemory, w.Load, w.Jobs, w.Priority} {
		within(s, "scheduler.weights", &weight, -maxWeight, maxWeight)
	}
	if move := d.Scheduler.MoveStragglers; move != nil && !*move {
		c.Policy.Without = scheduler.Moving
	}
	c.nodes, c.Policy.Users = map[job.NodeName]Node{}, map[string]scheduler.Limits{}
	for i, table := range d.Node {
		table.parse(s, "node."+strconv.Itoa(i)+".", c)
	}
	for i, table := range d.User {
		table.parse(s, "user."+strconv.Itoa(i)+".", c)
	}
	c.Policy.Everyone = c.Policy.Users["*"]
}

func (t nodeTable) parse(s *tomlfile.Source, prefix string, c *Config) {
	const maxPatterns = 100
	node := Node{Speed: within(s, prefix+"speed", t.Speed, 0.01, 100), Priority: within(s, prefix+"priority", t.Priority, -maxWeight, maxWeight)}
	tomlfile.Set(s, prefix+"features", strings.Join(t.Features, ","), job.ParseFeatures, &node.Features)
	tomlfile.Set(s, prefix+"desktop", t.Desktop, parseDesktop, &node.Desktop)
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(strings.Join(t.Name, " "), ",", " ")))
	if len(names) == 0 {
		s.Reject(prefix+"name", errors.New(`each [[node]] needs one; write it like name = "pc-07", or "pc-*" for many`))
	}
	for _, name := range names {
		switch _, err := path.Match(name, ""); {
		case err != nil:
			s.Reject(prefix+"name", fmt.Errorf("%.70q is not a pattern; write it like pc-* or pc-0[1-4]", name))
		case !strings.ContainsAny(name, "*?["):
			c.nodes[job.NodeName(name)] = c.nodes[job.NodeName(name)].plus(node)
		case len(c.nodePatterns) == maxPatterns:
			s.Reject(prefix+"name", fmt.Errorf("there can be %d patterns; write the other names in full", maxPatterns))
		default:
			c.nodePatterns = append(c.nodePatterns, nodePattern{name, node})
		}
	}
}

func (t userTable) parse(s *tomlfile.Source, prefix string, c *Config) {
	const most = 1 << 30
	name := strings.TrimSpace(t.Name)
	if _, twice := c.Policy.Users[name]; twice || name == "" {
		s.Reject(prefix+"name", errors.New(`each [[user]] needs a name of its own; write the login, or "*" for everyone`))
	}
	c.Policy.Users[name] = scheduler.Limits{
		Share: within(s, prefix+"share", t.Share, 0.001, maxWeight), CPUs: within(s, prefix+"max_cpus", t.MaxCPUs, 1, most),
		Running: within(s, prefix+"max_running", t.MaxRunning, 1, most), Queued: within(s, prefix+"max_queued", t.MaxQueued, 1, most),
	}
}
