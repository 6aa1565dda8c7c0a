package head

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

// metrics has only labels from fixed sets, and names no user, job or node:
// anyone who reaches the port may read it.
type metrics struct {
	head                 *Head
	registry             *prometheus.Registry
	submitted            prometheus.Counter
	attempts             *prometheus.CounterVec
	bootStages, bootSent *prometheus.CounterVec
	nodes, cpus, tasks   *prometheus.Desc
}

func newMetrics(h *Head) *metrics {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := &metrics{
		head: h, registry: prometheus.NewRegistry(),
		submitted:  prometheus.NewCounter(prometheus.CounterOpts{Name: "nightgrid_jobs_submitted_total", Help: "Jobs acknowledged; an array is one."}),
		attempts:   counter("nightgrid_attempts_ended_total", "Attempts that have ended, by outcome.", "outcome"),
		bootStages: counter("nightgrid_boot_stages_total", "Boot stages that machines have passed.", "stage"),
		bootSent:   counter("nightgrid_boot_sent_bytes_total", "Bytes of boot files sent whole.", "stage"),
		nodes:      prometheus.NewDesc("nightgrid_nodes", "Machines by state.", []string{"state"}, nil),
		cpus:       prometheus.NewDesc("nightgrid_cpus", "CPUs of the nodes that take work.", []string{"use"}, nil),
		tasks:      prometheus.NewDesc("nightgrid_tasks", "Unfinished tasks by state.", []string{"state"}, nil),
	}
	m.registry.MustRegister(m, m.submitted, m.attempts, m.bootStages, m.bootSent,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

func (m *metrics) ended(outcome job.State) {
	if states := scheduler.States(); !slices.Contains(states[:], outcome) && outcome != job.Sleeping {
		outcome = job.Lost
	}
	m.attempts.WithLabelValues(string(outcome)).Inc()
}

func (m *metrics) observe(event bootserver.Event) {
	m.bootStages.WithLabelValues(string(event.Stage)).Inc()
	if event.Bytes > 0 {
		m.bootSent.WithLabelValues(string(event.Stage)).Add(float64(event.Bytes))
	}
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- m.nodes
	descriptions <- m.cpus
	descriptions <- m.tasks
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	nodes := map[api.NodeState]int{api.Seen: 0, api.Booting: 0, api.Ready: 0, api.Busy: 0, api.Drained: 0, api.Desktop: 0, api.Waiting: 0, api.Lost: 0, api.Off: 0}
	cpus := map[string]int{"used": 0, "free": 0}
	for _, node := range m.head.listNodes() {
		if nodes[node.State]++; node.State == api.Ready || node.State == api.Busy {
			cpus["used"] += node.UsedCPUs
			cpus["free"] += node.CPUs - node.UsedCPUs
		}
	}
	tasks := map[job.State]int{job.Pending: 0, job.Running: 0, job.Held: 0}
	asleep := 0
	m.head.journal.View(func(state *journal.State) {
		for j := range state.Queue.Jobs() {
			asleep += j.Summary.Asleep
			for state := range tasks {
				tasks[state] += j.Count(state)
			}
		}
	})
	tasks[job.Pending], tasks[job.Sleeping] = tasks[job.Pending]-asleep, asleep
	gauges(out, m.nodes, nodes)
	gauges(out, m.cpus, cpus)
	gauges(out, m.tasks, tasks)
}

func gauges[Label ~string](out chan<- prometheus.Metric, description *prometheus.Desc, values map[Label]int) {
	for label, value := range values {
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), string(label))
	}
}
