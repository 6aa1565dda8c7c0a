package qemutests

import (
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/room"
)

func TestPromise2TwoDays(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "notice = 'Der Rechner rechnet.'\n")
	s.lessons(room.Span{Start: time.Now(), End: time.Now().Add(time.Hour)})
	s.open()
	pcs := []*lab.PC{s.addPC(lab.Model{WakeOnLAN: true}), s.addPC(lab.Model{WakeOnLAN: true})}
	long := s.alice.Submit("--no-sleep", "--array", "1-2", "sh", "-c", `trap 'echo $NIGHTGRID_ATTEMPT > warned-$NIGHTGRID_TASK_ID; exit 0' TERM; echo up; [ $NIGHTGRID_ATTEMPT = 2 ] || { sleep 9999 & wait; }`)
	for _, pc := range pcs {
		untilShown(s.Room, pc, desktopSays, 1)
		s.Node(pc, api.Desktop)
	}
	for day := 1; day <= 2; day++ {
		for _, pc := range pcs {
			pc.CutPower() // the class goes home
		}
		s.lessons()
		if day == 1 {
			s.alice.UntilPrinted(long+"_1", "up")
			s.alice.UntilPrinted(long+"_2", "up")
		} else {
			end := s.alice.Wait(long)
			labtest.Equal(s.Room, "the evicted job on the next night", end.State, job.Completed)
			labtest.Equal(s.Room, "its attempts", end.Attempts, 4)
			s.Node(pcs[0], api.Ready)
			s.Node(pcs[1], api.Ready)
		}
		lesson := s.morning()
		late := s.alice.Submit("--no-sleep", "--time", "5m", "true")
		s.backBefore(lesson, day+1, pcs...)
		labtest.Equal(s.Room, "a job that could not have finished", s.alice.Job(late).Attempts, 0)
		s.alice.Run("cancel", late)
		labtest.Equal(s.Room, "who was warned", s.alice.Shell("cat warned-*"), "1\n1\n")
		for _, pc := range pcs {
			s.Node(pc, api.Desktop)
			labtest.Equal(s.Room, "how often "+pc.Name+" was woken", pc.Wakes(), day+1)
			s.Contains(s.monitor(pc, "qom-get /machine rtc-time"), `"tm_year": 109`)
			s.Contains(pc.Console(), "Der Rechner rechnet.")
		}
	}
	for disk, before := range s.disks {
		labtest.Equal(s.Room, "the checksum of "+disk, s.checksum(disk), before)
	}
	if used := s.room(); used.CoreHours <= 0 || used.PoweredHours < used.CoreHours || used.KilowattHours < used.PoweredHours*0.025 || used.KilowattHours > used.PoweredHours*0.075 {
		t.Errorf("the room's usage is %+v", used)
	}
}

func restarts(pc *lab.PC) int { return strings.Count(pc.Console(), "reboot: Restarting system") }

func TestWalkInAndOverride(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "")
	s.open()
	usb := []string{"-device", "qemu-xhci"}
	first, second := s.addPC(lab.Model{Extra: usb}), s.addPC(lab.Model{})
	s.computing(first)
	id := s.runOn("[ $NIGHTGRID_ATTEMPT = 2 ] || sha1sum /dev/zero")
	s.monitor(first, "device_add usb-kbd") // plugged in later, it takes over from PS/2
	s.computing(second)
	s.within(3*time.Second, "a key's restart", func() { s.monitor(first, "sendkey spc") }, func() bool { return restarts(first) == 1 })
	labtest.Equal(s.Room, "where its job ended", s.alice.Wait(id).Node, job.NodeName(second.Name))
	untilShown(s.Room, first, desktopSays, 1)
	s.Contains(s.Node(first, api.Desktop).Note, "took it back")
	s.within(3*time.Second, "the power button's restart", func() { s.monitor(second, "system_powerdown") }, func() bool { return restarts(second) == 1 })
	untilShown(s.Room, second, desktopSays, 1)

	s.KillHead()
	s.Serve(s.config)
	s.Node(first, api.Desktop)
	s.root.Run("node", "resume", first.Name)
	s.monitor(first, "system_reset")
	s.Node(first, api.Ready)
	id = s.runOn("trap '' TERM; sha1sum /dev/zero")
	s.within(10*time.Second, "an override", func() { s.root.Run("room", "set", "lab 1", "desktop", "--for", "1h") }, func() bool { return restarts(first) == 2 })
	untilShown(s.Room, first, desktopSays, 2)
	labtest.Equal(s.Room, "its job", s.alice.Job(id).State, job.Pending)
}

func TestOnlyWhatTheQueueNeedsIsWoken(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "idle_off = '3s'\n")
	s.open()
	dead := s.addPC(lab.Model{})
	pcs := []*lab.PC{s.addPC(lab.Model{WakeOnLAN: true}), s.addPC(lab.Model{WakeOnLAN: true})}
	wakes := func() int { return pcs[0].Wakes() + pcs[1].Wakes() }
	s.Until("grid mode", func() bool { return s.room().Mode == room.Grid })
	<-time.After(5 * time.Second)
	labtest.Equal(s.Room, "the packets for an empty queue", strings.Contains(s.NodeLog(dead), "wake") || wakes() > 0, false)

	labtest.Equal(s.Room, "where a small job ran", s.alice.Run("run", "hostname"), "pc2\n")
	labtest.Equal(s.Room, "the PCs that it woke", wakes(), 1)
	s.Contains(s.alice.Try("rooms").Stderr, "these did not wake: pc1;")
	s.Until("the idle PC to switch off", pcs[0].IsOff)
	labtest.Equal(s.Room, "whether Wake-on-LAN was armed", s.Node(pcs[0], api.Off).WakeOnLAN, true)
	s.Contains(s.alice.Try("submit", "--cpus", "2", "true").Stderr, "the most is 1")
	s.Contains(s.alice.Try("submit", "--no-sleep", "--time", "30h", "true").Stderr, "no room is free for 30h")
	s.root.Run("node", "wake", pcs[1].Name)
	s.Until("a PC that is woken by hand", func() bool { return pcs[1].Wakes() == 1 })
}

func TestARoomBehindARouterKeepsOnePCAwake(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSchool(t, lab.Serial+lab.Alone+"subnet = '10.88.0.0/24'\ndhcp_range = '10.88.0.100-200'\n", "idle_off = '3s'\n")
	s.Router()
	s.open()
	far := lab.Model{WakeOnLAN: true, Switch: labtest.FarSwitch}
	waker, sleeper := s.addPC(far), s.addPC(far)
	s.computing(waker)
	s.Must(sleeper.PowerOn())
	s.Until("the idle PC to switch off", sleeper.IsOff)
	labtest.Equal(s.Room, "where a small job ran", s.alice.Run("run", "hostname"), waker.Name+"\n")
	labtest.Equal(s.Room, "the PCs that it woke besides", sleeper.Wakes(), 0)
	s.runOn("sleep 9999")
	labtest.Equal(s.Room, "where a second job ran", s.alice.Run("run", "hostname"), sleeper.Name+"\n")
	labtest.Equal(s.Room, "the PCs that it woke", sleeper.Wakes(), 1)

	s.Until("it to switch off again", sleeper.IsOff)
	lesson := s.morning()
	s.KillHead()
	s.backBefore(room.Span{Start: lesson.Start.Add(firmwarePatience)}, 1, waker, sleeper)
}

func TestPlugsMaintenanceAndARoomLeftOff(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "morning = 'off'\n")
	s.root.Write("plug", `echo "$@" >> `+s.Path("plug.log"))
	s.config += "power_command = ['/bin/sh', '" + s.root.Home + "/plug']\n"
	s.open()
	pc := s.addPC(lab.Model{WakeOnLAN: true})
	s.computing(pc)
	const off, on = "off pc1 52:54:00:00:00:01\n", "on pc1 52:54:00:00:00:01\n"
	s.root.Run("room", "set", "lab-1", "off")
	s.Until("its power to be cut", func() bool { return strings.HasSuffix(s.Log("plug"), off) })
	labtest.Equal(s.Room, "whether it had shut down by then", pc.IsOff(), true)

	s.lessons(room.Span{Start: time.Now(), End: time.Now().Add(time.Hour)})
	s.Until("the lesson", func() bool { return len(labtest.JSON[[]room.Span](s.root, "room", "plan", "lab-1")) == 2 })
	s.root.Run("room", "set", "lab-1", "auto")
	s.Until("its power to come back", func() bool { return strings.HasSuffix(s.Log("plug"), on) })
	<-time.After(3 * time.Second)
	labtest.Equal(s.Room, "the wakes in a room that is left off", pc.Wakes(), 0)

	// Someone may have switched it on since, and gone straight to its disk.
	s.root.Run("room", "set", "lab-1", "off")
	<-time.After(3 * time.Second)
	labtest.Equal(s.Room, "the cuts after one farewell", strings.Count(s.Log("plug"), off), 1)
	s.root.Run("room", "set", "lab-1", "auto")

	s.Must(s.Configure(s.config + "maintenance = 'daily 00:00-24:00'\n"))
	s.Until("the config", func() bool { return strings.Contains(s.Log("head"), "reloaded") })
	s.lessons()
	untilShown(s.Room, pc, desktopSays, 1)
	pc.CutPower()
	s.root.Run("room", "set", "lab-1", "desktop")
	untilShown(s.Room, pc, desktopSays, 2)
}
