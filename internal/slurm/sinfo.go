package slurm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/room"
	"nightgrid/internal/slurm/hostlist"
)

// nodeGroup is a line of sinfo: nodes of one partition that look alike in the fields shown.
type nodeGroup struct {
	partition job.RoomName
	isDefault bool
	nodes     []api.Node
}

// nodeState gives Slurm's short and long words. A machine that is off is idle, since a job wakes it.
func nodeState(n api.Node) (short, long string) {
	switch {
	case n.State == api.Drained && n.Jobs > 0:
		return "drng", "draining"
	case n.State == api.Drained:
		return "drain", "drained"
	case n.State == api.Busy && (n.UsedCPUs >= n.CPUs || n.UsedMemory >= n.Memory):
		return "alloc", "allocated"
	case n.State == api.Busy:
		return "mix", "mixed"
	case n.State == api.Ready:
		return "idle", "idle"
	case n.State == api.Off:
		return "idle~", "idle~"
	case n.State == api.Booting:
		return "idle#", "idle#"
	case n.State == api.Desktop:
		return "resv", "reserved"
	}
	return "down*", "down*"
}

func isUsable(n api.Node) bool {
	return slices.Contains([]api.NodeState{api.Busy, api.Ready, api.Off, api.Booting}, n.State)
}

func nodeReason(n api.Node) string {
	if isUsable(n) {
		return "none"
	}
	return cmp.Or(n.Note, string(n.State))
}

// tally counts what is allocated, idle, neither and there in all.
func (g *nodeGroup) tally(of func(api.Node) (used, all int)) string {
	var allocated, idle, total int
	for _, n := range g.nodes {
		used, all := of(n)
		if allocated, total = allocated+used, total+all; isUsable(n) {
			idle += all - used
		}
	}
	return fmt.Sprintf("%d/%d/%d/%d", allocated, idle, total-allocated-idle, total)
}

func (g *nodeGroup) nodeTally() string {
	return g.tally(func(n api.Node) (int, int) { return min(1, n.Jobs), 1 })
}

func (g *nodeGroup) hostlist() string {
	var names []job.NodeName
	for _, n := range g.nodes {
		names = append(names, n.Name)
	}
	return hostlist.Compress(names)
}

// summedLetters are the fields that never part nodes into groups.
const summedLetters = "DNCAF"

func nodeFields() []field[*nodeGroup] {
	of := func(value func(api.Node) string) func(*nodeGroup) string {
		return func(g *nodeGroup) string {
			if len(g.nodes) == 0 {
				return "n/a"
			}
			return value(g.nodes[0])
		}
	}
	is, cpus := fixed[*nodeGroup], of(func(n api.Node) string { return number(n.CPUs) })
	features := of(func(n api.Node) string { return orNull(job.Join(n.Features)) })
	return []field[*nodeGroup]{
		{"P", "Partition", "PARTITION", func(g *nodeGroup) string { return string(g.partition) + map[bool]string{true: "*"}[g.isDefault] }},
		{"R", "PartitionName", "PARTITION", func(g *nodeGroup) string { return string(g.partition) }},
		{"D", "Nodes", "NODES", func(g *nodeGroup) string { return number(len(g.nodes)) }},
		{"N", "NodeList", "NODELIST", (*nodeGroup).hostlist},
		{"C", "CPUsState", "CPUS(A/I/O/T)", func(g *nodeGroup) string { return g.tally(func(n api.Node) (int, int) { return n.UsedCPUs, n.CPUs }) }},
		{"F", "NodeAIOT", "NODES(A/I/O/T)", (*nodeGroup).nodeTally},
		{"A", "NodeAI", "NODES(A/I)", func(g *nodeGroup) string { return strings.Join(strings.Split(g.nodeTally(), "/")[:2], "/") }},
		{"t", "StateCompact", "STATE", of(func(n api.Node) string { short, _ := nodeState(n); return short })},
		{"T", "StateLong", "STATE", of(func(n api.Node) string { _, long := nodeState(n); return long })},
		{"n", "NodeHost", "HOSTNAMES", of(func(n api.Node) string { return string(n.Name) })},
		{"o", "NodeAddr", "NODE_ADDR", of(func(n api.Node) string { return n.Address })},
		{"c", "CPUs", "CPUS", cpus}, {"X", "Sockets", "SOCKETS", is("1")}, {"Y", "Cores", "CORES", cpus}, {"Z", "Threads", "THREADS", is("1")},
		{"z", "SocketCoreThread", "S:C:T", of(func(n api.Node) string { return fmt.Sprintf("1:%d:1", n.CPUs) })},
		{"m", "Memory", "MEMORY", of(func(n api.Node) string { return number(mebibytes(n.Memory)) })},
		{"e", "FreeMem", "FREE_MEM", of(func(n api.Node) string { return number(mebibytes(n.Memory - n.UsedMemory)) })},
		{"", "AllocMem", "ALLOCMEM", of(func(n api.Node) string { return number(mebibytes(n.UsedMemory)) })},
		{"f", "Features", "AVAIL_FEATURES", features}, {"b", "features_act", "ACTIVE_FEATURES", features},
		{"E", "Reason", "REASON", of(nodeReason)},
		{"a", "Available", "AVAIL", is("up")}, {"l", "Time", "TIMELIMIT", is("infinite")}, {"L", "DefaultTime", "DEFAULTTIME", is("n/a")},
		{"s", "Size", "JOB_SIZE", is("1-infinite")}, {"r", "Root", "ROOT", is("no")}, {"h", "OverSubscribe", "OVERSUBSCRIBE", is("NO")},
		{"g", "Groups", "GROUPS", is("all")}, {"G", "Gres,GresUsed", "GRES", is("(null)")}, {"d", "Disk", "TMP_DISK", is("0")}, {"w", "Weight", "WEIGHT", is("1")},
		{"O", "CPUsLoad", "CPU_LOAD", is("N/A")}, {"u", "User", "USER", is("Unknown")}, {"H", "Timestamp", "TIMESTAMP", is("Unknown")},
		{"V", "Cluster", "CLUSTER", is(clusterName)},
	}
}

// site gives each partition with all its nodes.
func (c *call) site() (groups []*nodeGroup, err error) {
	names, err := c.partitions()
	if err != nil {
		return nil, err
	}
	nodes, err := c.client.Nodes(c.context())
	slices.SortFunc(nodes, func(a, b api.Node) int { return hostlist.Compare(a.Name, b.Name) })
	for i, name := range names {
		own := slices.DeleteFunc(slices.Clone(nodes), func(n api.Node) bool { return n.State == api.Seen || i > 0 && n.Room != name })
		groups = append(groups, &nodeGroup{name, i == 0, own})
	}
	return groups, err
}

// overview is what sinfo was asked.
type overview struct {
	partitions, states                       []string
	names                                    []job.NodeName
	byNode, summary, long, reasons, headless bool
}

func (o *overview) format(site []*nodeGroup) string {
	partitionWidth, nodeWidth := len("PARTITION"), len("NODELIST")
	for _, g := range site {
		partitionWidth = max(partitionWidth, len(g.partition)+1)
		for _, n := range g.nodes {
			nodeWidth = max(nodeWidth, len(n.Name))
		}
	}
	format := "%#P %.5a %.10l %.6D %.6t %N"
	switch {
	case o.summary:
		format = "%#P %.5a %.10l %.16F %N"
	case o.reasons:
		format = "%20E %9u %19H %N"
	case o.byNode && o.long:
		format = "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
	case o.byNode:
		format = "%#N %.6D %.#P %6t"
	case o.long:
		format = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
	}
	return strings.NewReplacer("#P", number(partitionWidth)+"P", "#N", number(nodeWidth+1)+"N").Replace(format)
}

func (o *overview) wants(n api.Node) bool {
	short, long := nodeState(n)
	return (o.names == nil || slices.Contains(o.names, n.Name)) && (!o.reasons || !isUsable(n)) &&
		(o.states == nil || slices.ContainsFunc(o.states, func(word string) bool { return abbreviates(word, short, long, "all") }))
}

func (o *overview) lines(site []*nodeGroup, l layout[*nodeGroup]) (lines []*nodeGroup) {
	alike, listed := map[string]*nodeGroup{}, map[string]bool{}
	for _, whole := range site {
		if o.partitions != nil && !slices.ContainsFunc(o.partitions, func(name string) bool { return room.Normal(job.RoomName(name)) == whole.partition }) {
			continue
		} else if len(whole.nodes) == 0 && !o.byNode && !o.reasons {
			lines = append(lines, whole)
		}
		for _, n := range slices.DeleteFunc(whole.nodes, func(n api.Node) bool { return !o.wants(n) }) {
			alone, key := &nodeGroup{whole.partition, whole.isDefault, []api.Node{n}}, []string{map[bool]string{true: string(n.Name)}[o.byNode]}
			for _, c := range l {
				if c.letter == "" || !strings.Contains(summedLetters, c.letter) {
					key = append(key, c.value(alone))
				}
			}
			// A node is in two partitions, and counts once in a line.
			look := strings.Join(key, "\n")
			if g := alike[look]; g == nil {
				alike[look], lines = alone, append(lines, alone)
			} else if !listed[look+string(n.Name)] {
				g.nodes = append(g.nodes, n)
			}
			listed[look+string(n.Name)] = true
		}
	}
	if o.byNode {
		slices.SortStableFunc(lines, func(a, b *nodeGroup) int { return hostlist.Compare(a.nodes[0].Name, b.nodes[0].Name) })
	}
	return lines
}

func sinfo(c *call) error {
	var o overview
	var order, fieldList string
	format := os.Getenv("SINFO_FORMAT")
	_, err := c.parse(slices.Concat([]option{
		{"p,partition=ROOMS", "only these rooms", list(&o.partitions)},
		{"n,nodes=NODES", "only these nodes", parsed(&o.names, hostlist.Expand)},
		{"t,states=STATES", "only nodes in these states, such as idle,mix", list(&o.states)},
		{"N,Node", "give each node its own line", on(&o.byNode)},
		{"s,summarize", "give each room one line", on(&o.summary)}, //nolint:misspell // Slurm's name
		{"l,long", "show more", on(&o.long)},
		{"R,list-reasons", "say why nodes take no jobs", on(&o.reasons)},
		{"o,format=FORMAT", `what to show, as in "%P %D %t"`, text(&format)},
		{"O,Format=FIELDS", "what to show, as in Partition,CPUs:6", text(&fieldList)},
		{"S,sort=LETTERS", "the order, as in P,-t", text(&order)},
		{"h,noheader", "leave out the header", on(&o.headless)},
	},
		silent("a,all", "e,exact", "v,verbose", "local", "hide", "noconvert", "M,clusters=NAMES", "cluster=NAME"),
		refused("use `nightgrid nodes --json`", "json", "yaml"), refused("lessons are in `nightgrid room plan`", "T,reservation"),
	), "", anyOrder, 1)
	if err != nil {
		return err
	}
	site, err := c.site()
	if err != nil {
		return err
	}
	l, err := chooseLayout(nodeFields(), fieldList, cmp.Or(format, o.format(site)))
	compare, _, failure := sortBy(nodeFields(), order)
	if err = cmp.Or(err, failure); err != nil {
		return err
	}
	lines := o.lines(site, l)
	if slices.SortStableFunc(lines, compare); o.long && !o.headless {
		fmt.Fprintln(c.stdout, time.Now().Format(dateLine))
	}
	return l.print(c.stdout, !o.headless, lines)
}
