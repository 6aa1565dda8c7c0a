package dashboard

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab/labtest"
)

// timePages gives the median milliseconds from a change of address to a page that is laid out with its data.
func timePages(b *browser) (took []float64) {
	for _, page := range timedPages() {
		var times []float64
		for range 5 {
			b.visit("submit")
			b.sees("Array of tasks")
			times = append(times, eval[float64](b, fmt.Sprintf(`new Promise(done => {
				const began = performance.now();
				new MutationObserver((_, watch) => {
					if (document.querySelector('main:not(.submit) h1')) { watch.disconnect(); document.body.offsetHeight; done(performance.now() - began); }
				}).observe(document.body, {childList: true, subtree: true});
				location.hash = %q;
			})`, "#/"+page)))
		}
		slices.Sort(times)
		took = append(took, times[len(times)/2])
	}
	return took
}

func timedPages() []string {
	return []string{"rooms", "node?name=pc-1", "jobs", "jobs?search=nothing", "jobs?before=500", "job?id=100", "week", "night", "health"}
}

// TestALargeSite prints how long pages take, and fails on none of those figures.
func TestALargeSite(t *testing.T) {
	const jobs, callers = 100_000, 50
	r := labtest.New(t, programs)
	root := r.Root()
	r.Serve(school("Lab 1") + school("Lab 2") + school("Library"))
	root.Run("room", "confirm-clock")
	self, err := os.Executable()
	_, startErr := r.StartLogged(&exec.Cmd{Path: self, Args: []string{"puppets", r.State()}}, r.Path("puppets.log"))
	r.Must(err, startErr)
	_, err = r.AwaitNode(r.Context(), fmt.Sprint("pc-", puppets), api.Ready)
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
	small := timePages(b)
	b.visit("submit")
	submit(jobs - 1000)
	large := timePages(b)
	for at, page := range timedPages() {
		t.Logf("%-22s %4.0f ms with 1,000 jobs, %4.0f ms with 100,000", page, small[at], large[at])
	}
	t.Logf("the head has %v", r.Head.Memory())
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
