package head

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/account"
	"nightgrid/internal/config"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/scheduler"
)

func TestPagesGiveEachJobOnce(t *testing.T) {
	const jobs = maxSearched + 700
	c := config.Default()
	c.Listen = netip.MustParseAddrPort("127.0.0.1:0")
	h, err := Start(t.Context(), Options{State: t.TempDir(), Log: io.Discard, Config: func() (*config.Config, error) { return c, nil }})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	// Most are in the history, some in the queue, and some, having been retried, in both.
	queued, rare := func(id job.ID) bool { return id%7 == 0 }, func(id job.ID) bool { return id%1400 <= 1 }
	var finished []*scheduler.Job
	err = h.journal.Update(func(tx *journal.Tx) error {
		for id := job.ID(1); id <= jobs; id++ {
			j := scheduler.Job{ID: id, Spec: &job.Spec{Name: "usual", CPUs: 1}, OnHold: true}
			if rare(id) {
				j.Spec.Name, j.Spec.Owner.UID = "Rare", 1000
			}
			if queued(id) {
				tx.DoQueue(scheduler.Change{Add: new(j)})
			}
			if j.Cancelled = true; !queued(id) || id%2 == 0 {
				finished = append(finished, &j)
			}
		}
		return h.history.Put(finished)
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		who   caller
		query string
		shown func(job.ID) bool
	}{
		{caller{admin: true}, "", func(job.ID) bool { return true }},
		{caller{admin: true}, "show=waiting", queued},
		{caller{admin: true}, "show=ended&search=RAR", func(id job.ID) bool { return rare(id) && !queued(id) }},
		{caller{Credentials: account.Credentials{UID: 1000}}, "", rare},
	} {
		var got, want []job.ID
		for id := job.ID(jobs); id > 0; id-- {
			if c.shown(id) {
				want = append(want, id)
			}
		}
		for before := job.ID(jobs + 1); before != 0; {
			page, err := h.pageOfJobs(httptest.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("/?%s&before=%d", c.query, before), nil), c.who)
			if err != nil || len(page.Jobs) > pageSize || page.Before >= before {
				t.Fatalf("%q before %d: %d jobs, then before %d, %v", c.query, before, len(page.Jobs), page.Before, err)
			}
			for _, j := range page.Jobs {
				got = append(got, j.ID)
			}
			before = page.Before
		}
		if diff := cmp.Diff(fmt.Sprint(want), fmt.Sprint(got)); diff != "" {
			t.Errorf("%q for user %d: %s", c.query, c.who.UID, diff)
		}
	}
}
