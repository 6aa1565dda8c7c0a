package main

import (
	"fmt"
	"os"
	"strings"

	"nightgrid/internal/lab/chromium"
	"nightgrid/qemu-tests/timed"
)

// visit gives the milliseconds from a change of address to a page that is laid out with its data.
const visit = `new Promise((done, fail) => {
	const began = performance.now(), address = %q, drawn = address.startsWith('#/teacher') ? 'main.teacher p[aria-live]:not(:empty)' : 'main.' + address.match(/\w+/) + ' h1';
	if (location.hash === address) return done(0);
	new MutationObserver((_, watch) => {
		if (document.querySelector(drawn)) { watch.disconnect(); document.body.offsetHeight; done(performance.now() - began); }
	}).observe(document.body, {childList: true, subtree: true, attributes: true});
	setTimeout(() => fail(new Error(document.body.innerText)), 60000);
	location.hash = address;
})`

func (b bench) timePages(s site) (took []float64) {
	tab := get(chromium.Start(s.room, "UTC", "--ignore-certificate-errors", "--window-size=1200,700"))
	defer tab.Close()
	link, _, _ := strings.Cut(s.bash("nightgrid dashboard"), "\n")
	must(tab.Do("Page.navigate", chromium.Params{"url": link}))
	must(s.room.Await(b.ctx, "the dashboard", func() bool { return get(chromium.Eval[bool](tab, "!!document.querySelector('a.tile')")) }))
	open := func(page string) float64 { return get(chromium.Eval[float64](tab, fmt.Sprintf(visit, "#/"+page))) }
	for _, page := range timed.Pages() {
		page, from := os.Expand(page, func(name string) string { return s.bash("echo $" + name) }), "submit"
		if page == from {
			from = "health"
		}
		took = append(took, medianOf(5, func() float64 {
			open(from)
			return open(page)
		}))
	}
	return took
}

func (b bench) pages() {
	s, done := b.site(1)
	usual := b.timePages(s)
	done()
	s, done = b.site(10)
	defer done()
	large := b.timePages(s)
	b.fill(s, 9*usualJobs)
	crowded := b.timePages(s)
	fmt.Print("\n| Page | Usual | Ten times | That, with 100,000 jobs queued |\n|---|---|---|---|\n")
	for i, page := range timed.Pages() {
		fmt.Printf("| `%s` | %.0f ms | %.0f ms | %.0f ms |\n", page, usual[i], large[i], crowded[i])
	}
}
