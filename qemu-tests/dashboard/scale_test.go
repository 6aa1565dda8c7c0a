package dashboard

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab/labtest"
)

func TestALargeSite(t *testing.T) {
	const jobs, callers = 100_000, 50
	r := labtest.New(t, programs)
	root := r.Root()
	r.Serve(school("Lab 1") + school("Lab 2") + school("Library"))
	root.Run("room", "confirm-clock")
	_, err := r.StartPuppets(r.Context(), puppets, 2*time.Minute)
	r.Must(err)
	for number := 1; number <= puppets; number++ {
		room := []job.RoomName{"lab-1", "lab-1", "lab-1", "lab-2", "lab-2"}[(number-1)/100]
		if number > 476 {
			room = "library"
		}
		_, err := r.Client.ChangeNode(t.Context(), fmt.Sprint("pc-", number), api.Approve, api.NodeChange{Room: room})
		if r.Must(err); number%41 == 0 {
			root.Run("node", "drain", fmt.Sprint("pc-", number))
		}
	}
	submit := func(count int) {
		var calling sync.WaitGroup
		for range callers {
			calling.Go(func() {
				client := api.NewClient(r.State())
				defer client.Close()
				for range count / callers {
					if _, err := client.Submit(t.Context(), api.Submission{Name: "sweep", Command: []api.Text{"/bin/true"}, Dir: api.Text(root.Dir), Seconds: time.Hour.Seconds()}); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		calling.Wait()
	}
	submit(1000)
	b := newBrowser(r, beforeDawn)
	b.open(linkFor(root, "https://127.0.0.1"))
	b.passWarning()
	b.until(fmt.Sprint("document.querySelectorAll('a.tile').length == ", puppets))
	b.inspect("large-rooms")
	b.tabTo("a.tile")
	b.press("ArrowDown")
	b.until("document.activeElement.offsetTop > document.querySelector('a.tile').offsetTop")
	b.visit("submit")
	submit(jobs - 1000)
	b.click("Jobs")
	b.until("document.querySelector('tbody a')?.innerText == '100000' && document.querySelectorAll('tbody tr').length == 50")
	b.inspect("large-jobs")
	b.click("Older")
	b.until("document.querySelector('tbody a').innerText == '99950'")
	b.fill("text", "99999")
	b.press("Enter")
	b.sees("Why it waits")
	b.click("Week")
	b.sees("sweep")
	b.inspect("large-week")
}
