package qemutests

import (
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/room"
)

const buildHello = `mkdir tree; echo 'int puts(char const *); int main() { puts("hello"); }' | gcc -static -o tree/hello -xc -`

// at is the same school, as its users see it on another member's machine.
func (s *school) at(m member) *school {
	there := *s
	there.Room, there.root, there.alice = m.Room, s.root.In(m.Room), s.alice.In(m.Room)
	return &there
}

// evening has the present lesson end shortly.
func (s *school) evening() time.Time {
	end := time.Now().Add(6 * time.Second).Truncate(time.Second)
	s.lessons(room.Span{Start: end.Add(-time.Hour), End: end})
	s.Until("the head to read the calendar", func() bool { return s.room().Until.Equal(end) })
	return end
}

// shortLessonKnownTo returns once another member has the calendar.
func (s *school) shortLessonKnownTo(other *school) room.Span {
	lesson := s.lessonIn(link.EvictLead+10*time.Second, time.Second)
	s.Until("another member to have the calendar", func() bool {
		return strings.Contains(other.root.Shell("cat $NIGHTGRID_STATE/private/calendars/*"), lesson.End.UTC().Format(time.RFC3339))
	})
	return lesson
}

func (s *school) afterLesson(lesson room.Span) {
	s.Until("grid mode", func() bool { return time.Now().After(lesson.End) && s.room().Mode == room.Grid })
}

func TestPromise1WhicheverHeadDies(t *testing.T) {
	t.Parallel()
	s := newSchool(t, lab.Serial+ownNetwork, "")
	heads := newSite(s.Room, "nightgrid", s.config+"[heads]\nshared_storage = ['"+s.alice.Home+"']\n")
	s.root.Run("room", "confirm-clock")
	heads.gather(ownNetwork)
	first, second, witness := heads.members[0], heads.members[1], heads.members[2]
	there := s.at(second)
	early, late := s.addPC(lab.Model{WakeOnLAN: true, CPUs: 2}), s.addPC(lab.Model{})
	s.computing(early)

	// While a job runs, and a PC is half booted.
	id := s.runOn("echo began >> log; until [ -e go ]; do sleep 0.2; done; echo ended >> log")
	s.Must(late.PowerOn())
	s.Until("a PC to fetch its kernel", func() bool { return strings.Contains(s.NodeLog(late), "kernel") })
	died := time.Now()
	first.die()
	next := there.alice.Submit("--no-sleep", "true")
	resumed := there.alice.Wait(next).Started.Sub(died)
	if t.Logf("a job started %.1f s after the leader died", resumed.Seconds()); resumed > 5*time.Second {
		t.Errorf("scheduling resumed after %v, want 5 s", resumed)
	}
	there.alice.Write("go", "")
	labtest.Equal(s.Room, "the running job's attempts", there.alice.Wait(id).Attempts, 1)
	labtest.Equal(s.Room, "what it wrote", s.alice.Read("log"), "began\nended\n")
	labtest.Equal(s.Room, "what it printed", there.alice.Run("logs", id), "up\n")
	if joined := there.Node(late, api.Ready); joined.Address == there.Node(early, api.Ready).Address {
		t.Errorf("both PCs have %s", joined.Address)
	}
	late.CutPower()
	first.revive()
	heads.settle()

	// A moment before the morning.
	lesson := s.morning()
	<-time.After(time.Until(lesson.Start.Add(-margin - link.EvictLead - time.Second)))
	leader := heads.leader()
	leader.die()
	s.at(witness).backBefore(lesson, 1, early)
	leader.revive()
	heads.settle()

	// A moment before the evening.
	id = s.alice.Submit("--no-sleep", "true")
	<-time.After(time.Until(s.evening().Add(-time.Second)))
	leader = heads.leader()
	leader.die()
	early.CutPower()
	labtest.Equal(s.Room, "the night's job", s.at(heads.besides(leader)[0]).alice.Wait(id).State, job.Completed)
	leader.revive()
	heads.settle()

	// With two of three down, the room goes to a short lesson and comes back from it.
	lesson = s.shortLessonKnownTo(there)
	first.die()
	witness.die()
	there.backBefore(lesson, 2, early)
	there.Contains(there.alice.Try("submit", "true").Stderr, "no majority")
	there.afterLesson(lesson)
	s.monitor(early, "system_reset")
	there.Node(early, api.Waiting)
	witness.revive()
	there.Node(early, api.Ready)
	labtest.Equal(s.Room, "where a job ran", there.alice.Run("run", "hostname"), early.Name+"\n")
}

func TestTwoGatewayRoomsWithOneSubnet(t *testing.T) {
	t.Parallel()
	s := newSchool(t, "listen = '10.99.0.1:7170'\n"+lab.Serial, "[[room]]\nname = 'Lab 2'\nalways_free = true\n")
	s.Must(s.OpenCampus())
	s.open()
	grid := &site{s.Room, []member{{Room: s.Room}}}
	var rooms []*school
	var pcs []*lab.PC
	for i, name := range []string{"Lab 1", "Lab 2"} {
		gateway := grid.join(s.FurtherRoom(i+2), ownNetwork, "--gateway", "--name", name, "--listen", lab.CampusAddress(i+2).String()+":7170")
		rooms = append(rooms, s.at(gateway))
		grid.settle()
		pcs = append(pcs, rooms[i].addPC(lab.Model{MAC: mac.Address{0x52, 0x54, 0, 0, 1, byte(i)}, Name: []string{"one", "two"}[i]}))
		s.Must(pcs[i].PowerOn())
	}
	one, two := s.Node(pcs[0], api.Ready), s.Node(pcs[1], api.Ready)
	labtest.Equal(s.Room, "their addresses", one.Address, two.Address)
	labtest.Equal(s.Room, "their rooms", one.Room+" "+two.Room, "lab-1 lab-2")
	s.alice.Write("input", "from the head\n")
	s.alice.Shell(buildHello)
	s.alice.Run("image", "add", "small", "tree")
	labtest.Equal(s.Room, "what a job in an image printed", s.alice.Run("run", "--room", "lab-2", "--image", "small", "/hello"), "hello\n")

	id := s.alice.Submit("--no-sleep", "--array", "1-2", "sh", "-c", "cat input; until [ -e go ]; do sleep 0.2; done; hostname >> ran$NIGHTGRID_TASK_ID")
	s.alice.UntilPrinted(id+"_1", "from the head")
	s.alice.UntilPrinted(id+"_2", "from the head")

	// The first room is cut off, keeps its timetable, and returns.
	lesson := s.shortLessonKnownTo(rooms[0])
	s.Must(rooms[0].Mute(lab.Campus))
	s.alice.Write("go", "")
	rooms[0].backBefore(lesson, 1, pcs[0])
	labtest.Equal(s.Room, "the array", s.alice.Wait(id).State, job.Completed)
	labtest.Equal(s.Room, "where its tasks ended", s.alice.Shell("cat ran*"), "two\ntwo\n")
	s.Contains(s.root.Try("doctor").Stdout, "lab-1 [head-away]")
	rooms[0].afterLesson(lesson)
	s.monitor(pcs[0], "system_reset")
	rooms[0].Node(pcs[0], api.Waiting)
	s.Must(rooms[0].Unmute(lab.Campus))
	s.Node(pcs[0], api.Ready)
	labtest.Equal(s.Room, "where a job ran", s.alice.Run("run", "--room", "lab-1", "hostname"), "one\n")
}
