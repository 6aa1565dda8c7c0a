package head

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
)

// gauges are read off the head at each scrape. They describe none beforehand, which Prometheus's library allows.
type gauges struct{ *Head }

func (gauges) Describe(chan<- *prometheus.Desc) {}

type scrape chan<- prometheus.Metric

// gauge names a metric, and gives what reports its values.
func (s scrape) gauge(name, help string, labels ...string) func(float64, ...string) {
	description := prometheus.NewDesc("nightgrid_"+name, help, labels, nil)
	return func(value float64, labels ...string) {
		s <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
}

func each[Label ~string](report func(float64, ...string), values map[Label]int) {
	for label, value := range values {
		report(float64(value), string(label))
	}
}

func oneIf(holds bool) float64 { return map[bool]float64{true: 1}[holds] }

func (g gauges) Collect(out chan<- prometheus.Metric) {
	s, current := scrape(out), g.reign()
	s.gauge("head_leading", "1 if this head leads.")(oneIf(g.leads()))
	s.gauge("head_has_leader", "1 if this member knows of a head that leads.")(oneIf(current.led))
	s.gauge("head_leader_change_timestamp_seconds", "When this member last saw the lead change, or started.")(float64(current.since.Unix()))
	var disk unix.Statfs_t
	if unix.Statfs(g.dir.path, &disk) == nil {
		s.gauge("state_free_bytes", "Free space for the journal, logs, images and saved jobs.")(float64(disk.Bavail) * float64(disk.Bsize))
	}
	if !g.leads() { // it does not hear the nodes, and a sum over the heads should count all once
		return
	}
	heads := map[api.HeadState]int{api.Leading: 0, api.Following: 0, api.Copying: 0, api.Away: 0}
	for _, m := range g.listHeads() {
		heads[m.State]++
	}
	each(s.gauge("heads", "Heads, witnesses and gateways by state.", "state"), heads)
	findings, report := map[api.Finding]int{}, s.gauge("findings", "What `nightgrid doctor` finds, without its look at the network.", "code", "severity")
	for _, finding := range g.diagnose(nil) {
		findings[api.Finding{Code: finding.Code, Severity: finding.Severity}]++
	}
	for finding, count := range findings {
		report(float64(count), finding.Code, string(finding.Severity))
	}
	s.nodes(g.listNodes())
	g.journal.View(func(state *journal.State) {
		p := g.planner(state)
		s.queue(p)
		s.rooms(p)
	})
}

func (s scrape) nodes(all []api.Node) {
	nodes := map[api.NodeState]int{api.Seen: 0, api.Booting: 0, api.Ready: 0, api.Busy: 0, api.Drained: 0, api.Desktop: 0, api.Waiting: 0, api.Lost: 0, api.Off: 0}
	cpus := map[string]int{"used": 0, "free": 0}
	for _, node := range all {
		if nodes[node.State]++; node.State == api.Ready || node.State == api.Busy {
			cpus["used"] += node.UsedCPUs
			cpus["free"] += node.CPUs - node.UsedCPUs
		}
	}
	each(s.gauge("nodes", "Machines by state.", "state"), nodes)
	each(s.gauge("cpus", "CPUs of the nodes that take work.", "use"), cpus)
}

func (s scrape) queue(p *planner) {
	var pending, running, held, asleep int
	var longest time.Duration
	for j := range p.state.Queue.Jobs() {
		waiting := j.Count(job.Pending)
		pending, running, held, asleep = pending+waiting, running+j.Count(job.Running), held+j.Count(job.Held), asleep+j.Summary.Asleep
		if waiting > 0 && j.Summary.Attempts == 0 && !j.OnHold && len(j.Awaits) == 0 && j.NotBefore.IsZero() {
			longest = max(longest, p.journalNow.Sub(j.Submitted))
		}
	}
	each(s.gauge("tasks", "Unfinished tasks by state.", "state"), map[job.State]int{job.Pending: pending - asleep, job.Running: running, job.Held: held, job.Sleeping: asleep})
	s.gauge("queue_longest_wait_seconds", "The age of the oldest job that could start and never has.")(longest.Seconds())
}

func (s scrape) rooms(p *planner) {
	mode := s.gauge("room_mode", "1 for the mode that a room is in.", "room", "mode")
	size := s.gauge("room_machines", "A room's approved machines.", "room")
	running := s.gauge("room_running_nodes", "Those of them that run the grid's agent.", "room")
	late := s.gauge("room_late_nodes", "PCs that are still in the grid although their room is to be a desktop.", "room")
	hottest := s.gauge("room_hottest_celsius", "The temperature of a room's hottest CPU, if any has a sensor.", "room")
	for name, machines := range p.members() {
		for _, m := range []room.Mode{room.Grid, room.Desktop, room.Off} {
			mode(oneIf(p.roomPlan(name, machines).Mode == m), string(name), string(m))
		}
		size(float64(len(machines)), string(name))
		machines = slices.DeleteFunc(machines, func(m journal.Machine) bool { return !p.roster.presence(m.Name).live() })
		running(float64(len(machines)), string(name))
		var overdue, celsius float64
		for _, machine := range machines {
			overdue += oneIf(isBooted(machine) && p.planOf(machine).Mode == room.Desktop)
			celsius = max(celsius, float64(p.trends.Latest(machine.Name).Celsius))
		}
		if late(overdue, string(name)); celsius > 0 {
			hottest(celsius, string(name))
		}
	}
}
