// Package sensors reads how busy and how warm a machine is. What cannot be read is zero.
package sensors

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/link"
)

// Reader turns the kernel's counters into rates.
type Reader struct {
	root         fs.FS
	thermometers []string
	last         counters
}

type counters struct {
	at                          time.Time
	busy, ticks, received, sent float64
}

// New reads /proc and /sys beneath root.
func New(root fs.FS, now time.Time) *Reader {
	r := &Reader{root: root}
	// Only the CPU's: to ask a disk for its temperature can wake it.
	names, _ := fs.Glob(root, "sys/class/hwmon/*/name")
	for _, name := range names {
		switch strings.TrimSpace(r.text(name)) {
		case "coretemp", "k10temp", "cpu_thermal":
			r.thermometers = append(r.thermometers, path.Dir(name)+"/temp1_input")
		}
	}
	if len(r.thermometers) == 0 {
		r.thermometers = []string{"sys/class/thermal/thermal_zone0/temp"}
	}
	r.last = r.count(now)
	return r
}

// Read covers the time since the last call, and gives nothing if that is too short to tell.
func (r *Reader) Read(now time.Time) (v link.Vitals) {
	seconds := now.Sub(r.last.at).Seconds()
	if seconds < 0.5 {
		return v
	}
	before := r.last
	r.last = r.count(now)
	v.CPU = ratio(r.last.busy-before.busy, r.last.ticks-before.ticks)
	v.Received, v.Sent = ratio(r.last.received-before.received, seconds), ratio(r.last.sent-before.sent, seconds)
	memory := r.text("proc/meminfo")
	total := after(memory, "MemTotal:")
	v.Memory = ratio(total-after(memory, "MemAvailable:"), total)
	for _, name := range r.thermometers {
		v.Celsius = max(v.Celsius, ratio(after(r.text(name), ""), 1000))
	}
	return v
}

func (r *Reader) count(now time.Time) counters {
	const idle, waiting, guest, sentBytes = 3, 4, 8, 8
	c := counters{at: now}
	_, all, _ := strings.Cut(r.text("proc/stat"), "cpu ")
	for column, ticks := range numbers(all) {
		if column < guest { // which is in the user's time too
			if c.ticks += ticks; column != idle && column != waiting {
				c.busy += ticks
			}
		}
	}
	// The busiest card, since a sum would count what crosses a bridge twice.
	for line := range strings.Lines(r.text("proc/net/dev")) {
		name, rest, _ := strings.Cut(line, ":")
		if card := numbers(rest); len(card) > sentBytes && strings.TrimSpace(name) != "lo" && card[0]+card[sentBytes] > c.received+c.sent {
			c.received, c.sent = card[0], card[sentBytes]
		}
	}
	return c
}

func (r *Reader) text(name string) string {
	content, _ := fs.ReadFile(r.root, name)
	return string(content)
}

// numbers reads the first line.
func numbers(text string) (list []float64) {
	line, _, _ := strings.Cut(text, "\n")
	for field := range strings.FieldsSeq(line) {
		number, _ := strconv.ParseUint(field, 10, 64)
		list = append(list, float64(number))
	}
	return list
}

func after(text, label string) float64 {
	_, rest, _ := strings.Cut(text, label)
	return append(numbers(rest), 0)[0]
}

func ratio(part, whole float64) float32 {
	if part <= 0 || whole <= 0 {
		return 0
	}
	return float32(part / whole)
}
