package dashboard

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

const hostile = `<img src=x onerror=alert(1)><script>alert(2)</script>`

func TestEveryPageAndAction(t *testing.T) {
	_, err := images.DefaultCache().Ensure(t.Context(), images.AMD64, os.Stderr)
	r := labtest.New(t, programs)
	r.Must(err)
	root, alice := r.Root(), r.AddUser("alice")
	r.Serve(school("Lab 1")+lab.Serial+lab.Alone, lab.OwnNetwork()...)
	root.Run("room", "confirm-clock")
	pc := r.Boot(lab.Model{Firmware: lab.BIOS, CPUs: 2})
	for _, name := range []string{"server-1", "server-2"} {
		r.Agent(name, "--cpus", "4")
		root.Run("node", "approve", name, "--room", "lab-1")
	}
	b := newBrowser(r, beforeDawn)
	b.open("http://127.0.0.1:7170/")
	b.passWarning()
	b.sees("nightgrid dashboard")
	b.inspect("sign-in")
	b.open(linkFor(root, "https://127.0.0.1"))
	b.sees("The grid has the room", "1 new machine")
	labtest.Equal(r, "the address after signing in", eval[string](b, "location.href"), "https://127.0.0.1:7170/#/rooms")
	b.inspect("approval")
	b.fill("name", "pc-1")
	b.click("Approve")
	b.sees("pc-1 is approved")
	if found := root.Try("doctor").Stdout; strings.Contains(found, "not approved") {
		t.Errorf("after the approval, doctor says:\n%s", found)
	}
	pc.CutPower()
	r.Must(pc.PowerOn())
	r.Node(pc, api.Ready)
	root.Run("node", "approve", "52:54:00:00:00:99", "--name", "unplugged")

	submitsAndCancels(b, alice)
	b.click("Rooms")
	b.sees("3 of 4", "of 4 CPUs")
	b.inspect("rooms")
	managesANode(b)
	b.click("Week")
	b.sees("08:30–12:00", "protein-fold")
	b.inspect("week")
	b.click("Later")
	b.until("!document.querySelector('.now') && document.querySelector('.lesson')")
	b.click("Health")
	b.click("Check the network")
	b.sees("on the network")
	b.sees("Next: Turn on Wake-on-LAN")
	b.inspect("health")
	b.click("Last night")
	b.sees("1 PC did not wake: unplugged")
	b.until(`/boot [1-9].*images [1-9].*files [1-9]/s.test(document.body.innerText)`)
	b.inspect("night")

	b.click("Rooms")
	b.sees("Give the room back now")
	b.tabTo(".large")
	b.press("Enter")
	b.sees("The room is for classes until")
	r.Node(pc, api.Desktop)
	b.click("Follow the timetable")
	b.sees("The grid has the room")

	// The night's figures outlast the head, and the page finds it again.
	b.click("Last night")
	b.sees("did not wake")
	r.Must(r.Head.Stop())
	b.click("Rooms")
	b.sees("The head does not answer")
	r.Serve(school("Lab 1")+lab.Serial+lab.Alone, lab.OwnNetwork()...)
	b.sees("core-hours last night")
	b.click("Last night")
	b.sees("1 PC did not wake: unplugged")
	b.click("Sign out")
	b.sees("nightgrid dashboard")
	labtest.Equal(r, "root's tokens after signing out", len(labtest.JSON[[]api.Login](root, "token", "list")), 0)

	b.open(linkFor(alice, "https://127.0.0.1"))
	b.sees("alice", "lab-1")
	if text := b.text(); strings.Contains(text, "Give the room back") || strings.Contains(text, "Health") {
		t.Errorf("a user is offered an administrator's controls:\n%s", text)
	}
	b.visit("job?id=1")
	b.sees("another user's")
}

func submitsAndCancels(b *browser, alice labtest.User) {
	b.click("Jobs")
	b.click("Submit a job")
	b.fill("script", "echo '"+hostile+"'; echo café >&2; sleep 600")
	b.fill("name", hostile)
	b.fill("dir", b.Root().Dir)
	b.fill("array", "many")
	b.inspect("submit")
	b.click("Submit")
	b.until("document.querySelector('.said .problem')")
	b.fill("array", " ")
	b.press("Enter")
	b.until(fmt.Sprintf("document.querySelector('.output')?.innerText.includes(%q)", hostile))
	b.sees("running", "café\n")
	labtest.Equal(b.Room, "the job's heading", eval[string](b, "document.querySelector('h1 .name').innerText"), hostile)
	b.inspect("job")
	b.click("Cancel")
	b.until("document.querySelector('h1 .cancelled')")
	b.click("Retry")
	b.until("document.querySelector('h1 .running')")

	alice.Try("run", "--name", "tidy-data", "--array", "1-4", "sh", "-c", "echo no data; test -d /nowhere")
	alice.Run("run", "--name", "hello", "hostname")
	alice.Submit("--name", "protein-fold", "--array", "1-40", "--time", "30m", "sh", "-c", "echo $$ > part; head -c 30M /dev/zero | sha256sum; sleep 600")
	waiting := alice.Submit("--name", "climate-model", "--cpus", "4", "--time", "2h", "sleep", "600")
	b.click("Jobs")
	b.sees(hostile, "climate-model", "4 failed")
	labtest.Equal(b.Room, "the elements that a job's name has made", eval[int](b, "document.querySelectorAll('main img, main script').length"), 0)
	b.inspect("jobs")
	b.click("Failed")
	b.until("document.querySelectorAll('tbody tr').length == 1")
	b.click("tidy-data")
	b.sees("Tasks that did not complete", "Output of 2_1")
	b.fill("task", "3")
	b.press("Enter")
	b.sees("Task of")
	b.click("Jobs")
	b.fill("text", "CLIMATE")
	b.press("Enter")
	b.until("document.querySelectorAll('tbody tr').length == 1")
	b.click("climate-model")
	b.sees("Why it waits", "busy with other jobs")
	b.inspect("waiting")
	b.click("Hold")
	b.sees("Job " + waiting + " is held")
	b.click("Release")
	b.until("document.querySelector('h1 .pending')")
}

func managesANode(b *browser) {
	b.tabTo("a.tile")
	b.press("ArrowRight")
	labtest.Equal(b.Room, "the tile after the first", eval[string](b, "document.activeElement.querySelector('strong').innerText"), "server-1")
	b.press("Enter")
	b.sees("This head has not seen it boot")
	b.visit("node?name=unplugged")
	b.click("Wake")
	b.sees("was sent a magic packet")
	b.visit("node?name=pc-1")
	b.until("document.querySelectorAll('.stages .reached').length >= 6 && document.querySelector('.line')?.getAttribute('d').split('L').length > 2")
	b.sees("CPU", "Memory", "Network", "protein-fold")
	b.inspect("node")
	b.click("24 hours")
	b.until("document.querySelector('.tabs [aria-current]').innerText == '24 hours'")
	b.click("Its log")
	b.sees("firmware asks to boot")
	b.click("Drain")
	b.until("document.querySelector('h1 .drained')")
	b.click("Resume")
	b.until("document.querySelector('h1 .busy')")
}

func TestATeacherNeedsNoMajority(t *testing.T) {
	first := labtest.New(t, programs)
	root, second := first.Root(), first.FurtherHead(2)
	first.Serve(school("Lab 1"), first.Listening()...)
	root.Run("room", "confirm-clock")
	first.Agent("server-1")
	root.Run("node", "approve", "server-1", "--room", "lab-1")
	second.Serve("", append(second.Listening(), "--name", "second", "--join", strings.TrimSpace(root.Run("head", "token")))...)
	first.Until("the second head to vote", func() bool {
		heads := labtest.JSON[[]api.Head](root, "head", "list")
		return len(heads) == 2 && heads[0].Votes && heads[1].Votes
	})
	b := newBrowser(first, beforeDawn)
	link := linkFor(root, "https://10.77.0.1", "--teacher", "Lab 1", "--name", "smith")
	b.open(strings.Replace(link, "https", "http", 1))
	b.passWarning()
	b.sees("The grid has the room", "1 of 1 machine is in the grid")
	b.inspect("teacher")
	second.KillHead()
	b.click("Give the room back now")
	b.sees("The room is for classes until", "no majority")
	b.inspect("teacher-done")
	first.Contains(root.Run("rooms"), "desktop", "set by hand")
	b.visit("jobs")
	b.sees("nightgrid dashboard")
	b.open(link[:len(link)-8])
	b.sees("This link no longer works")
}
