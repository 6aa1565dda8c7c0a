package qemutests

import (
	"net"
	"os"
	"path/filepath"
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

// firmwarePatience is how long QEMU's BIOS waits for DHCP when nobody answers.
// The real margin of 15 minutes hides it.
const firmwarePatience = 25 * time.Second

func TestPromise1WithNoHead(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "")
	s.open()
	plain := lab.Model{}
	pulled, stubborn, blocked := s.addPC(plain), s.addPC(plain), s.addPC(plain)
	s.computing(pulled, stubborn, blocked)
	s.runOn("sleep 9999")
	s.runOn("trap '' TERM INT HUP; while :; do sleep 1; done")
	s.runOn("while :; do echo line > file; sleep 0.1; done")
	lesson := s.morning()
	s.Must(pulled.Unplug())
	s.KillHead()
	s.Until("the PCs to leave", func() bool { return restarts(pulled)+restarts(stubborn)+restarts(blocked) == 3 })
	if late := time.Since(lesson.Start.Add(-margin)); late > 3*time.Second {
		t.Errorf("they left %v after their deadline", late)
	}
	s.backBefore(room.Span{Start: lesson.Start.Add(firmwarePatience)}, 1, pulled, stubborn, blocked)
}

func (s *school) fault(pc *lab.PC, word string) {
	address := &net.UDPAddr{IP: net.ParseIP(s.Node(pc, api.Ready, api.Busy).Address), Port: 9999}
	s.Must(s.Do(func() error {
		conn, err := net.DialUDP("udp4", nil, address)
		if err == nil {
			defer conn.Close()
			_, err = conn.Write([]byte(word))
		}
		return err
	}))
}

func TestPromise1WithAFrozenAgentAndAHungKernel(t *testing.T) {
	t.Parallel()
	// With panic=0 the kernel stays dead, and only the watchdog is left.
	s := newSchool(t, "[boot]\nkernel_arguments = 'console=ttyS0,115200 panic=0'\n"+ownNetwork, "")
	s.HeadProgram = filepath.Join(programs, "faulty")
	s.open()
	frozen, hung := s.addPC(lab.Model{}), s.addPC(lab.Model{Extra: []string{"-device", "i6300esb"}})
	s.computing(frozen, hung)
	s.Contains(s.root.Try("doctor").Stdout, "warning: pc1 [no-watchdog]")
	s.runOn("sleep 9999")
	lesson := s.morning()
	s.fault(frozen, "freeze")
	s.fault(hung, "panic")
	s.backBefore(lesson, 1, frozen, hung)
	s.Contains(frozen.Console(), "faulty: freeze <nil>")
	s.Contains(hung.Console(), "Kernel panic")
}

func TestPromise1WithASteppedClock(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "")
	s.HeadProgram = filepath.Join(programs, "faulty")
	s.open()
	pc := s.addPC(lab.Model{})
	// Back, which would put the lesson off; forward, past its end.
	for night, skew := range []string{"-3h", "3h"} {
		s.lessons()
		s.Must(os.WriteFile(s.Path("skew"), nil, 0o600))
		pc.CutPower()
		s.computing(pc)
		lesson := s.morning()
		s.Must(os.WriteFile(s.Path("skew"), []byte(skew), 0o600))
		s.backBefore(lesson, night+1, pc)
		s.Contains(s.root.Try("rooms").Stderr, "clock cannot be trusted")
	}
}

func TestPromise1WithAFullDiskAndARestartMidSwitch(t *testing.T) {
	t.Parallel()
	small := t.TempDir()
	if err := unix.Mount("tmpfs", small, "tmpfs", 0, "size=8m,mode=755"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(small, unix.MNT_DETACH) }) // or else removing it fails the test
	s := newSchool(t, lab.Serial+ownNetwork, "")
	s.Must(os.Symlink(small, s.State()), os.Chmod(filepath.Dir(small), 0o755))
	s.open()
	on := s.addPC(lab.Model{})
	s.computing(on)
	id := s.alice.Submit("--no-sleep", "sleep", "9999")
	s.Node(on, api.Busy)
	off := s.addPC(lab.Model{WakeOnLAN: true})
	lesson := s.morning()
	s.root.Exec("/bin/sh", "-c", "cat /dev/zero > "+s.State()+"/filler")
	longWord := strings.Repeat("x", 100_000)
	for s.alice.Try("submit", "--no-sleep", "--time", "5m", "echo", longWord).Status == 0 {
		continue
	}
	s.Contains(s.alice.Try("submit", "echo", longWord).Stderr, "cannot write its journal")
	s.backBefore(lesson, 1, on, off)
	s.Contains(s.root.Run("room", "set", "lab-1", "desktop"), "set by hand")

	// The next morning, the head dies after the PCs have begun to leave.
	s.Must(os.Remove(s.State() + "/filler"))
	s.KillHead()
	s.open()
	s.alice.Shell(s.Program + " jobs | awk 'NR > 2 {print $1}' | xargs -r " + s.Program + " cancel")
	s.root.Run("node", "drain", off.Name)
	on.CutPower()
	off.CutPower()
	s.lessons()
	s.root.Run("room", "set", "lab-1", "auto")
	s.Until("grid mode", func() bool { return s.room().Mode == room.Grid })
	s.Must(on.PowerOn())
	s.Node(on, api.Busy)
	lesson = s.morning()
	s.Until("the switch to begin", func() bool { return restarts(on) == 2 })
	s.KillHead()
	s.Serve(s.config)
	s.backBefore(lesson, 2, on, off)
	labtest.Equal(s.Room, "the evicted job", s.alice.Job(id).State, job.Pending)
}
