package sensors

import (
	"testing"
	"testing/fstest"
	"time"

	"nightgrid/internal/link"
)

func TestRead(t *testing.T) {
	root, start := fstest.MapFS{}, time.Now()
	write := func(name, text string) { root[name] = &fstest.MapFile{Data: []byte(text)} }
	if got := New(root, start).Read(start.Add(time.Second)); got != (link.Vitals{}) {
		t.Errorf("with nothing to read: got %+v", got)
	}
	write("proc/stat", "cpu  100 0 100 700 100 0 0 0 50 0\ncpu0 1 1 1 1\n")
	write("proc/meminfo", "MemTotal:  8000 kB\nMemFree: 10 kB\nMemAvailable:   6000 kB\n")
	write("proc/net/dev", "Inter-| Receive\n    lo: 90000 1 0 0 0 0 0 0 90000 1\n  eth0:1000 1 0 0 0 0 0 0 500 1\n veth1: 10 1 0 0 0 0 0 0 10 1\n")
	write("sys/class/hwmon/hwmon0/name", "drivetemp\n")
	write("sys/class/hwmon/hwmon0/temp1_input", "99000\n")
	write("sys/class/hwmon/hwmon1/name", "coretemp\n")
	write("sys/class/hwmon/hwmon1/temp1_input", "61500\n")
	reader := New(root, start)
	write("proc/stat", "cpu  350 0 150 750 150 0 0 0 90 0\n")
	write("proc/net/dev", "    lo: 99000 1 0 0 0 0 0 0 99000 1\n  eth0:5000 1 0 0 0 0 0 0 700 1\n veth1: 90 1 0 0 0 0 0 0 90 1\n")
	want := link.Vitals{CPU: 0.75, Memory: 0.25, Received: 2000, Sent: 100, Celsius: 61.5}
	if got := reader.Read(start.Add(2 * time.Second)); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
