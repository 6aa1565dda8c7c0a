package qemutests

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/room"
)

// logger fills some memory, counts the seconds in a file and on its output, and checks the memory at its end.
const logger = `import os, sys, time, zlib
pages = [os.urandom(int(sys.argv[2])).ljust(1 << 20, b"-") for _ in range(int(sys.argv[1]))]
sums = [zlib.adler32(page) for page in pages]
with open("log", "a") as log:
    for second in range(1, 1 << 20):
        print(second, file=log, flush=True)
        print(second, flush=True)
        if os.path.exists("enough"):
            break
        time.sleep(1)
assert sums == [zlib.adler32(page) for page in pages]
`

// endsRight stops the logger, and sees that it has counted each second once.
func (s *school) endsRight(id string) {
	s.T.Helper()
	s.alice.Write("enough", "")
	if end := s.alice.Wait(id); end.State != job.Completed || strings.Contains(end.Reason, "afresh") {
		s.T.Errorf("the job is %s: %s", end.State, end.Reason)
	}
	want := s.alice.Shell("seq $(wc -l < log)")
	labtest.Equal(s.Room, "its file", s.alice.Read("log"), want)
	labtest.Equal(s.Room, "its output", s.alice.Run("logs", id), want)
}

// countsOn waits until the logger has written two more lines on a PC.
func (s *school) countsOn(id string, pc *lab.PC) {
	s.T.Helper()
	s.Until("the job to run on "+pc.Name, func() bool { return s.alice.Job(id).Node == job.NodeName(pc.Name) })
	changes, last := 0, s.alice.Read("log")
	s.Until("the job to count", func() bool {
		if now := s.alice.Read("log"); len(now) > len(last) {
			changes++
		}
		last = s.alice.Read("log")
		return changes >= 2
	})
}

func TestAJobWithMostOfTheMemorySleepsAndNeedsAFittingCPU(t *testing.T) {
	long(t)
	t.Parallel()
	const megabytes = 1024
	s := newSchool(t, lab.Serial+ownNetwork, "")
	s.open()
	newer := s.addPC(lab.Model{Memory: megabytes << 20})
	older := s.addPC(lab.Model{Memory: megabytes << 20, Extra: []string{"-cpu", "qemu64,+rdrand"}})
	s.computing(newer)
	s.alice.Write("logger.py", logger)
	id := s.alice.Submit("python3", "logger.py", strconv.Itoa(megabytes*8/10), "4096")
	s.Must(older.PowerOn())
	s.countsOn(id, newer)

	s.root.Run("room", "set", "lab-1", "off")
	s.Until("the PC to switch off", newer.IsOff)
	asleep := s.alice.Job(id)
	labtest.Equal(s.Room, "the job after a power-off", asleep.State, job.Sleeping)
	t.Logf("%+v", asleep.Saved)
	s.Until("the other to switch off", func() bool { return older.IsOff() || desktops(older) > 0 })
	older.CutPower()
	s.root.Run("room", "set", "lab-1", "auto")
	s.computing(older)
	s.Contains(s.alice.Run("why", id), older.Name+": its CPU cannot run the saved state")
	labtest.Equal(s.Room, "its attempts", s.alice.Job(id).Attempts, 1)
	s.Must(newer.PowerOn())
	s.countsOn(id, newer)
	s.endsRight(id)
}

// duringASave acts while the head holds the start of a pack that is not yet the job's.
func (s *school) duringASave(act func()) {
	s.T.Helper()
	packs := func() []string {
		found, _ := filepath.Glob(s.State() + "/private/saves/*/*/*/*[0-9]")
		return found
	}
	s.Until("the last save to end", func() bool { return len(packs()) == 1 })
	s.Until("a save to begin", func() bool { return len(packs()) == 2 })
	act()
}

func (s *school) nextSave(id string) {
	s.T.Helper()
	since := time.Now()
	s.Until("a save", func() bool { saved := s.alice.Job(id).Saved; return saved != nil && saved.At.After(since) })
}

// It runs alone: on shared cores its saves leave the job almost no time between them.
func TestPromise1WhileJobsAreSaved(t *testing.T) {
	long(t)
	disk := t.TempDir()
	resize := func(flags uintptr, size string) error {
		return unix.Mount("tmpfs", disk, "tmpfs", flags, "mode=755,size="+size)
	}
	if err := resize(0, "2g"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) }) // or else removing it fails the test
	s := newSchool(t, "[jobs]\nsave_every = '6s'\n"+lab.Serial+ownNetwork, "")
	s.Must(os.Symlink(disk, s.State()), os.Chmod(filepath.Dir(disk), 0o755))
	s.open()
	first, second := s.addPC(lab.Model{}), s.addPC(lab.Model{})
	s.computing(first)
	s.alice.Write("logger.py", logger)
	id := s.alice.Submit("python3", "logger.py", "8", "1048576")
	s.countsOn(id, first)
	s.computing(second)

	s.nextSave(id)
	s.countsOn(id, first)
	s.within(3*time.Second, "a key's restart", func() { s.monitor(first, "sendkey spc") }, func() bool { return restarts(first) == 1 })
	s.countsOn(id, second)
	s.Contains(s.alice.Shell("ls -A"), fmt.Sprintf(".log.lost-%s.0.1", id))

	s.duringASave(func() {
		s.KillHead()
		s.Serve(s.config)
	})
	s.nextSave(id)
	labtest.Equal(s.Room, "the attempts after the head's restart", s.alice.Job(id).Attempts, 2)

	s.root.Run("node", "resume", first.Name)
	first.CutPower()
	s.duringASave(second.CutPower)
	s.computing(first)
	s.countsOn(id, first)

	// In the morning no save fits on the disk, and the job goes back to its last.
	s.nextSave(id)
	s.Must(resize(unix.MS_REMOUNT, "400m"))
	s.Until("a save to fail", func() bool { return strings.Contains(s.alice.Job(id).Reason, "the head's disk is full") })
	s.backBefore(s.morning(), desktops(first)+1, first)
	labtest.Equal(s.Room, "the job by day", s.alice.Job(id).State, job.Sleeping)
	s.Must(resize(unix.MS_REMOUNT, "2g"))
	first.CutPower()
	s.lessons()
	s.Until("grid mode", func() bool { return s.room().Mode == room.Grid })
	s.Must(first.PowerOn())
	s.countsOn(id, first)

	// The next morning its save never ends.
	lesson, before := s.morningIn(30*time.Second), desktops(first)
	s.duringASave(func() { s.Must(first.Unplug()) })
	s.backBefore(room.Span{Start: lesson.Start.Add(firmwarePatience)}, before+1, first)
	s.lessons()
	s.Until("grid mode", func() bool { return s.room().Mode == room.Grid })
	s.Must(second.PowerOn())
	s.Node(second, api.Busy)
	s.countsOn(id, second)
	s.endsRight(id)
}
