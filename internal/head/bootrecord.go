package head

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
)

const (
	// maxFailures is how many boots in a row may fail before a PC is left to its disk.
	maxFailures = 3
	// withholdFor gives it another try on another day.
	withholdFor = 12 * time.Hour
	// Firmware repeats its request for about this long.
	askingTime = 70 * time.Second
)

// bootRecord is a machine's latest boot.
type bootRecord struct {
	client   bootserver.Client
	gateway  job.HeadID // at which it called
	called   time.Time
	admitted time.Time // zero if it got no boot file
	refusal  string
	desktop  bool // the refusal was as planned
	stage    bootserver.Stage
	reached  time.Time
	ready    bool
	excused  bool // the head cut it short, or it was another machine's, so it is no failure

	claimant claimant // the latest, which outlasts boots

	failures    int // in a row, before this boot
	failedAt    bootserver.Stage
	failed      time.Time
	networkWait time.Duration
}

func bootStages() []bootserver.Stage {
	return []bootserver.Stage{bootserver.StageOffer, bootserver.StageLoader, bootserver.StageKernel, bootserver.StageInitramfs, stageEnrolled, stageReady}
}

func (r *bootRecord) reach(stage bootserver.Stage) { r.stage, r.reached = stage, time.Now() }

func (r bootRecord) underWay() bool { return time.Since(r.admitted) < bootTime }

// booting is false once a boot has stalled.
func (r bootRecord) booting() bool {
	patience := bootTime
	if r.stage == bootserver.StageOffer {
		patience = askingTime
	}
	return !r.ready && time.Since(r.admitted) < patience
}

// outlivedBy is true if the node went on after this boot began, which is then not its own.
// The margin is for a last heartbeat that a busy head reads late.
func (r bootRecord) outlivedBy(node presence) bool {
	return !r.ready && r.stage != stageEnrolled && node.heard.Sub(r.called) > link.Heartbeat/2
}

func (r bootRecord) withheld() bool {
	return r.failures >= maxFailures && time.Since(r.failed) < withholdFor
}

// call notes a request by firmware, and reports whether a new boot has begun.
// One boot can ask several times: a ROM, then the loader that it has fetched.
func (r *bootRecord) call(client bootserver.Client) (began bool) {
	nextLoader := client.Firmware.IsPi() || client.Firmware != r.client.Firmware
	asking := r.stage == "" || r.stage == bootserver.StageOffer
	began = time.Since(r.called) > askingTime || !asking && (r.stage != bootserver.StageLoader || !nextLoader)
	if began && !asking && !r.ready && !r.excused {
		r.failures, r.failedAt, r.failed = r.failures+1, r.stage, time.Now()
	}
	if began {
		r.stage, r.ready, r.excused, r.admitted = "", false, false, time.Time{}
	}
	r.client, r.called = client, time.Now()
	return began
}

func (b *bootPolicy) record(machine mac.Address) bootRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.records[machine]
}

// update changes the record of a machine whose firmware has called.
func (b *bootPolicy) update(machine mac.Address, change func(*bootRecord)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if record, known := b.records[machine]; known {
		change(&record)
		b.records[machine] = record
	}
}

func (b *bootPolicy) remember(asked bootRequest, node presence) {
	client := asked.Client
	b.mu.Lock()
	defer b.mu.Unlock()
	record, known := b.records[client.Machine]
	if !known && len(b.records) >= maxCallers {
		for machine, other := range b.records {
			if !other.underWay() {
				delete(b.records, machine)
				b.nodeLogs.forget(logKey{mac: machine})
				break
			}
		}
	}
	if known || len(b.records) < maxCallers {
		if record.excused = record.excused || record.outlivedBy(node); record.call(client) {
			b.nodeLogs.add(logKey{mac: client.Machine}, api.StageBegin, fmt.Sprintf("its %s firmware asks to boot", client.Firmware))
		}
		record.gateway = asked.Gateway
		b.records[client.Machine] = record
	}
}

func (b *bootPolicy) callers() []mac.Address {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.records))
}

func (b *bootPolicy) forget(machine mac.Address) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.records, machine)
}

func (b *bootPolicy) ready(machine mac.Address, networkWait time.Duration) {
	b.update(machine, func(record *bootRecord) {
		if record.stage != stageEnrolled {
			return // it has only connected again, and the boot may be a claimant's
		}
		record.reach(stageReady)
		if record.underWay() {
			b.metrics.bootTime.Observe(time.Since(record.admitted).Seconds())
		}
		record.ready, record.failures, record.networkWait = true, 0, networkWait
	})
}

func (b *bootPolicy) excuse(machine mac.Address) {
	b.update(machine, func(record *bootRecord) { record.excused = true })
}

// forgive lets a machine that has failed to boot try again, and clears the report of a claimant.
func (b *bootPolicy) forgive(machine mac.Address) {
	b.update(machine, func(record *bootRecord) { record.failures, record.claimant = min(record.failures, 1), claimant{} })
}
