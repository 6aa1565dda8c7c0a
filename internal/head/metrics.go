package head

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"nightgrid/bootserver"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// metrics has only rooms and labels from fixed sets. It names no user, job or
// node: anyone who reaches the port may read it.
type metrics struct {
	registry                   *prometheus.Registry
	submitted, fileRequests    prometheus.Counter
	attempts                   *prometheus.CounterVec
	bootStages, bootSent       *prometheus.CounterVec
	bootTime                   prometheus.Histogram
	coreTime, energy, transfer *prometheus.CounterVec
}

func newMetrics(h *Head) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(gauges{h}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: "nightgrid_" + name, Help: help}, labels)
	}
	m := &metrics{
		registry:     registry,
		submitted:    counter("jobs_submitted_total", "Jobs acknowledged; an array is one.").WithLabelValues(),
		fileRequests: counter("file_requests_total", "Requests by nodes for users' files and the head's software.").WithLabelValues(),
		attempts:     counter("attempts_ended_total", "Attempts that have ended, by outcome.", "outcome"),
		bootStages:   counter("boot_stages_total", "Boot stages that machines have passed.", "stage"),
		bootSent:     counter("boot_sent_bytes_total", "Bytes of boot files sent whole.", "stage"),
		coreTime:     counter("room_core_seconds_total", "The time for which jobs have held a room's CPUs.", "room"),
		energy:       counter("room_energy_joules_total", "An estimate of what a room's nodes have used.", "room"),
		transfer:     counter("room_traffic_bytes_total", "Bytes between this head and a room, in both directions.", "room", "kind"),
		bootTime: promauto.With(registry).NewHistogram(prometheus.HistogramOpts{
			Name: "nightgrid_boot_duration_seconds", Help: "From the offer of a boot file to a node that is ready.", Buckets: []float64{5, 10, 15, 20, 30, 45, 60, 120, 300},
		}),
	}
	// A counter that begins at 1 shows no increase.
	for _, outcome := range []job.State{job.Completed, job.Failed, job.Cancelled, job.Timeout, job.OutOfMemory, job.Lost, job.Sleeping} {
		m.attempts.WithLabelValues(string(outcome))
	}
	for _, stage := range []bootserver.Stage{bootserver.StageOffer, bootserver.StageLoader, bootserver.StageKernel, bootserver.StageInitramfs} {
		m.bootStages.WithLabelValues(string(stage))
		m.bootSent.WithLabelValues(string(stage))
	}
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

// passed adds what a room has done since the last pass.
func (m *metrics) passed(more journal.Hour) {
	const secondsInHour = 3600
	m.coreTime.WithLabelValues(string(more.Room)).Add(more.Usage.CoreHours * secondsInHour)
	m.energy.WithLabelValues(string(more.Room)).Add(max(0, more.Usage.WattHours) * secondsInHour)
	for _, kind := range []room.Traffic{room.BootTraffic, room.ImageTraffic, room.FileTraffic, room.SaveTraffic} {
		m.transfer.WithLabelValues(string(more.Room), string(kind)).Add(float64(more.Traffic[kind]))
	}
}
