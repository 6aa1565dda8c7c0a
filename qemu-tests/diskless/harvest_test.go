package diskless

import (
	"strings"
	"testing"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/lab/manual"
	"nightgrid/internal/link"
)

// summer keeps its sum in memory only, and notes each time that it has stood still.
const summer = `import os, time
print("began", flush=True)
total, last = 0, time.time()
for n in range(10**9):
    total += n
    time.sleep(0.1)
    if time.time() - last > 15:
        print("stood", flush=True)
    last = time.time()
    if os.path.exists("enough"):
        break
print("right" if total == n * (n + 1) // 2 else "wrong")
`

const reach = `import glob, socket
print(glob.glob("/dev/input/*") + glob.glob("/dev/dri/*") + glob.glob("/dev/fb*") + glob.glob("/dev/tty?") + glob.glob("/tmp/.X11-unix/*"))
for use in socket.socket.connect, socket.socket.bind:
    try:
        use(socket.socket(socket.AF_UNIX), "\0/tmp/.X11-unix/X0")
        print("reached")
    except OSError:
        pass
`

func TestHarvest(t *testing.T) {
	t.Parallel()
	s := newSchool(t, images.AMD64, "harvest = true\n")
	s.switchOn(lab.Model{Firmware: lab.SecureBoot, Extra: []string{"-device", "VGA"}})
	s.untilLoginScreen()
	bootID := func() string { return s.bob.Run("run", "cat", "/proc/sys/kernel/random/boot_id") }
	first := bootID()
	labtest.Equal(s.Room, "what a job reaches of the screen", s.bob.Run("run", "python3", "-c", reach), "[]\n")

	s.bob.Write("sum.py", summer)
	id := s.bob.Submit("--mem", "200M", "python3", "sum.py")
	s.bob.UntilPrinted(id, "began")
	s.press("mouse_move 5 5")
	s.untilNote("someone is at the login screen")
	s.bob.UntilPrinted(id, "stood")
	labtest.Equal(s.Room, "its attempts after nobody logged in", s.bob.Job(id).Attempts, 1)

	s.root.Run("room", "set", "lab", "grid")
	s.Until("the desktop to go", func() bool { return s.Node(s.pc, api.Busy, api.Desktop).Note == "" })
	s.photograph("grid")
	labtest.Equal(s.Room, "whether the login screen stays", s.pc.ShowsLogin(), false)
	s.root.Run("room", "set", "lab", "desktop")
	s.untilLoginScreen()

	alice := s.logIn("alice", "Secret-alice")
	s.Until("the job to sleep", func() bool { return s.bob.Job(id).State == job.Sleeping })
	labtest.Equal(s.Room, "the memory that jobs hold", s.Node(s.pc, api.Desktop).UsedMemory, 0)
	alice.logOut()
	s.Until("the job to wake", func() bool { return strings.Count(s.bob.Run("logs", id), "stood") > 1 })
	s.bob.Write("enough", "")
	labtest.Equal(s.Room, "the job's state", s.bob.Wait(id).State, job.Completed)
	output := s.bob.Run("logs", id)
	labtest.Equal(s.Room, "its output", strings.ReplaceAll(output, "stood\n", ""), "began\nright\n")
	labtest.Equal(s.Room, "the boot id", bootID(), first)
}

// followManual runs a command outside the classroom, which reaches no mirror.
func (s *school) followManual(start string) {
	page, err := manual.Read("../../docs/desktop.md")
	line, missing := page.Command(start)
	s.Must(err, missing)
	if output, err := s.Command(strings.Fields(strings.TrimPrefix(line, "sudo nightgrid"))...).CombinedOutput(); err != nil {
		s.T.Fatalf("%s: %v: %s", line, err, output)
	}
}

// A room that does not harvest has its own disks too, which a desktop from the head must leave alone.
func TestAKeyAtNightAndANewImage(t *testing.T) {
	t.Parallel()
	s := newSchool(t, images.AMD64, "")
	s.root.Run("room", "set", "lab", "auto")
	s.root.Shell("truncate -s 16M own; mformat -i own")
	s.switchOn(lab.Model{Firmware: lab.BIOS, Extra: []string{"-device", "VGA", "-drive", "if=ide,format=raw,file=" + s.root.Home + "/own"}})
	s.Node(s.pc, api.Ready)
	id := s.bob.Submit("--no-sleep", "sh", "-c", "echo up; sleep 3000")
	s.bob.UntilPrinted(id, "up")
	s.root.Run("room", "set", "lab", "desktop")
	s.Until("the job to leave for the class", func() bool { return s.bob.Job(id).State == job.Pending })
	s.untilNote("desktop is starting")
	s.root.Run("room", "set", "lab", "auto")
	s.Must(s.Configure(strings.Replace(config(""), "25s", "5m", 1)))
	s.Until("the config", func() bool { return strings.Contains(s.Log("head"), "reloaded") })
	s.Until("the job to run again", func() bool { return s.bob.Job(id).State == job.Running && s.Node(s.pc, api.Busy).Note == "" })
	<-time.After(2 * link.Heartbeat) // for the node to hear of the config
	s.press("sendkey spc")
	s.Until("the job to leave", func() bool { return s.bob.Job(id).State == job.Pending })
	s.untilLoginScreen()
	alice := s.logIn("alice", "Secret-alice")
	labtest.Equal(s.Room, "the disks that she sees", alice.run("ls /sys/block"), "")
	s.Contains(alice.run("busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager CanSuspend"), `"n`)

	s.followManual("sudo nightgrid image add")
	labtest.Equal(s.Room, "Firefox in the session from before", alice.run("command -v firefox-esr"), "")
	alice.logOut()
	alice = s.logIn("alice", "Secret-alice")
	s.Contains(alice.run("firefox-esr --version"), "Mozilla Firefox")
	alice.logOut()

	s.followManual("sudo nightgrid image rollback")
	s.untilNote("its desktop is starting")
	s.untilLoginScreen()
	labtest.Equal(s.Room, "Firefox after the rollback", s.logIn("alice", "Secret-alice").run("command -v firefox-esr"), "")
	labtest.Equal(s.Room, "its boots", strings.Count(s.pc.Console(), "network is up"), 1)
}
