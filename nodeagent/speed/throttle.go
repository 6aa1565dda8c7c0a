package speed

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"
)

// Gauge follows what holds a node back. One goroutine owns it.
type Gauge struct {
	root fs.FS
	// throttled is the kernel's count as it stood at read.
	throttled float64
	read      time.Time
}

// NewGauge reads sys and proc beneath root.
func NewGauge(root fs.FS) *Gauge { return &Gauge{root: root} }

func (g *Gauge) number(name string) float64 {
	text, _ := fs.ReadFile(g.root, name)
	first, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	value, _ := strconv.ParseFloat(first, 64)
	return value
}

// Load is the runnable processes of the last minute.
func (g *Gauge) Load() float64 { return g.number("proc/loadavg") }

// Throttling is the share of its speed that heat or a weak power supply has cost
// since the last call. It is zero where the kernel does not say.
func (g *Gauge) Throttling(now time.Time) float64 {
	cpu := func(name string) float64 { return g.number(path.Join("sys/devices/system/cpu/cpu0", name)) }
	kept := 1.0
	// The kernel lowers the ceiling to cool a CPU.
	if ceiling, most := cpu("cpufreq/scaling_max_freq"), cpu("cpufreq/cpuinfo_max_freq"); ceiling > 0 && ceiling < most {
		kept = ceiling / most
	}
	// A Pi's firmware gives less than the kernel has asked for.
	if given, asked := cpu("cpufreq/cpuinfo_cur_freq"), cpu("cpufreq/scaling_cur_freq"); given > 0 && given < 0.95*asked {
		kept *= given / asked
	}
	// Intel's CPUs count the time for which they throttle themselves, to about half.
	throttled := cpu("thermal_throttle/package_throttle_total_time_ms")
	if elapsed := now.Sub(g.read).Milliseconds(); !g.read.IsZero() && elapsed > 0 {
		kept *= 1 - min(1, max(0, throttled-g.throttled)/float64(elapsed))/2
	}
	g.throttled, g.read = throttled, now
	return 1 - kept
}
