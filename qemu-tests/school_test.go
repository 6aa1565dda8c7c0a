package qemutests

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
	"nightgrid/internal/room"
)

// margin must hold a PC's way from the grid to its own system, under emulation.
const margin = 35 * time.Second

// school is one room whose days are as short as a test needs.
type school struct {
	labtest.Room
	root, alice labtest.User
	config      string
	disks       map[string][sha256.Size]byte
}

// newSchool takes the config up to and inside the room's table.
func newSchool(t *testing.T, above, inRoom string) *school {
	t.Helper()
	r := newRoom(t)
	s := &school{Room: r, root: r.Root(), alice: r.AddUser("alice"), disks: map[string][sha256.Size]byte{}}
	s.config = fmt.Sprintf("%s[[room]]\nname = 'Lab 1'\nzone = 'UTC'\ncalendar = 'lessons.csv'\nshortest_gap = '10s'\nmargin = '%v'\n%s", above, margin, inRoom)
	s.lessons()
	return s
}

const ownNetwork = lab.Alone + "dhcp_range = '" + lab.Range + "'\n"

func (s *school) open() {
	s.Serve(s.config)
	s.root.Run("room", "confirm-clock")
}

// lessons rewrites the calendar. One more lies a day ahead.
func (s *school) lessons(spans ...room.Span) {
	text := "start,end\n2020-01-06 08:00,2020-01-06 09:00\n"
	for _, span := range append(spans, room.Span{Start: time.Now().Add(24 * time.Hour), End: time.Now().Add(25 * time.Hour)}) {
		text += span.Start.UTC().Format(time.RFC3339) + "," + span.End.UTC().Format(time.RFC3339) + "\n"
	}
	s.Must(os.WriteFile(s.Path("lessons.csv"), []byte(text), 0o600))
}

// morning sets a lesson whose margin begins shortly, and waits until the nodes know.
func (s *school) morning() room.Span { return s.morningIn(link.EvictLead + 10*time.Second) }

func (s *school) morningIn(left time.Duration) room.Span { return s.lessonIn(left, time.Hour) }

func (s *school) lessonIn(left, length time.Duration) room.Span {
	start := time.Now().Add(left + margin).Truncate(time.Second)
	lesson := room.Span{Start: start, End: start.Add(length)}
	s.lessons(lesson)
	s.Until("the head to read the calendar", func() bool { return s.room().Until.Equal(start.Add(-margin)) })
	<-time.After(link.Heartbeat * 3 / 2)
	return lesson
}

func (s *school) room() api.Room {
	rooms, err := s.Client.Rooms(s.Context())
	s.Must(err)
	return rooms[0]
}

const desktopSays = "OWN-SYSTEM"

// bootSector writes desktopSays to the serial port, and halts.
func bootSector() []byte {
	code := []byte{0xba, 0xf8, 0x03} // mov dx, 0x3f8
	for _, letter := range []byte(desktopSays + "\n") {
		code = append(code, 0xb0, letter, 0xee) // mov al, letter; out dx, al
	}
	disk := make([]byte, 1<<20)
	copy(disk, append(code, 0xf4, 0xeb, 0xfd)) // hlt, for ever
	copy(disk[510:], "\x55\xaa")
	return disk
}

// addPC makes an approved PC that is off, with a system for a BIOS on its own disk and a
// hardware clock that is years behind.
func (s *school) addPC(model lab.Model) *lab.PC {
	disk := s.Path(fmt.Sprintf("disk%d", len(s.disks)))
	s.Must(os.WriteFile(disk, bootSector(), 0o600))
	s.disks[disk] = s.checksum(disk)
	if model.Firmware == "" {
		model.Firmware, model.Memory = lab.BIOS, cmp.Or(model.Memory, 512<<20)
	}
	if model.WakeOnLAN {
		model.Card = "rtl8139" // QEMU's e1000 offers none
	}
	model.Extra = append(model.Extra, "-rtc", "base=2009-06-01T00:00:00", "-drive", "if=none,id=own,format=raw,file="+disk, "-device", "ide-hd,drive=own,bootindex=2")
	pc, err := s.AddPC(model)
	s.Must(err)
	s.root.Run("node", "approve", pc.MAC.String(), "--name", pc.Name)
	return pc
}

// computing switches PCs on, and waits until they are in the grid.
func (s *school) computing(pcs ...*lab.PC) {
	s.Until("grid mode", func() bool { return s.room().Mode == room.Grid })
	for _, pc := range pcs {
		s.Must(pc.PowerOn())
	}
	for _, pc := range pcs {
		s.Node(pc, api.Ready)
	}
}

func (s *school) checksum(name string) [sha256.Size]byte {
	content, err := os.ReadFile(name)
	s.Must(err)
	return sha256.Sum256(content)
}

func desktops(pc *lab.PC) int { return strings.Count(pc.Console(), desktopSays) }

// backBefore waits for the nth start of each PC's own system.
func (s *school) backBefore(lesson room.Span, nth int, pcs ...*lab.PC) {
	s.T.Helper()
	for _, pc := range pcs {
		s.Until(pc.Name+"'s own system", func() bool { return desktops(pc) >= nth || time.Now().After(lesson.Start) })
		if desktops(pc) < nth {
			s.T.Fatalf("promise 1: %s was not back when the lesson began", pc.Name)
		}
		s.T.Logf("%s was back with %.0f s of the margin left", pc.Name, time.Until(lesson.Start).Seconds())
	}
}

// within times a milestone.
func (s *school) within(limit time.Duration, what string, cause func(), done func() bool) {
	s.T.Helper()
	started := time.Now()
	cause()
	s.Until(what, done)
	if s.T.Logf("%s took %.1f s", what, time.Since(started).Seconds()); time.Since(started) > limit {
		s.T.Errorf("%s took longer than %v", what, limit)
	}
}

func (s *school) monitor(pc *lab.PC, line string) string {
	answer, err := pc.Monitor(line)
	s.Must(err)
	return answer
}

// runOn starts a job on the one PC that is free, and waits for its word.
func (s *school) runOn(script string) (id string) {
	id = s.alice.Submit("--no-sleep", "sh", "-c", "echo up; "+script)
	s.alice.UntilPrinted(id, "up")
	return id
}
