// Command bench measures Nightgrid beside the floor and its peers, in one run
// on one machine. docs/benchmarks.md gives the methods.
//
//	bench NIGHTGRID [SECTION...]
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"nightgrid/images"
	"nightgrid/internal/lab"
)

// bench is one run.
type bench struct {
	ctx     context.Context //nolint:containedctx // ends at Ctrl-C
	program string
}

func main() {
	if part := parts()[os.Args[0]]; part != nil {
		part(os.Args[1:])
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := bench{ctx, os.Args[1]}
	get(images.DefaultCache().Ensure(ctx, images.AMD64, os.Stderr))
	sections := b.sections()
	for _, name := range os.Args[2:] {
		if !slices.ContainsFunc(sections, func(s section) bool { return s.name == name }) {
			log.Fatalf("there is no section %q; docs/benchmarks.md lists them", name) //nolint:gocritic,gosec // nothing has started
		}
	}
	for _, section := range sections {
		if len(os.Args) == 2 || slices.Contains(os.Args[2:], section.name) {
			section.run()
		}
	}
}

type section struct {
	name string
	run  func()
}

func (b bench) sections() []section {
	return []section{
		{"boot", b.boot}, {"dhcp", b.dhcp}, {"tftp", b.tftp}, {"demo", b.demo},
		{"jobs", b.jobs}, {"sbatch", b.sbatch}, {"queue", b.queue}, {"scale", b.scale}, {"steps", b.steps}, {"hpl", b.linpack},
		{"schedules", b.schedules},
		{"diskless", b.diskless}, {"walk-in", b.walkIn}, {"images", b.images}, {"files", b.files}, {"nfs", b.nfs}, {"sleep", b.sleep}, {"failover", b.failover}, {"backup", b.backup},
		{"sizes", b.sizes}, {"pages", b.pages},
	}
}

// parts are the servers and clients that must be processes inside a classroom.
func parts() map[string]func(args []string) {
	return map[string]func([]string){"plain-boot": servePlainBoot, "bare-tftp": serveBareTFTP, "tftp-clients": fetchTFTP,
		"http-server": serveHTTP, "http-client": downloadHTTP, lab.PuppetsPart: func(args []string) { must(lab.RunPuppets(args)) }}
}

func part(name string, args ...string) *exec.Cmd {
	return &exec.Cmd{Path: get(os.Executable()), Args: append([]string{name}, args...)}
}

// must panics, so that deferred calls clear the classroom away.
func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

func (b bench) room() (*lab.Classroom, func()) {
	room := get(lab.New(b.program))
	return room, func() { must(room.Close()) }
}

// output runs a program in the classroom to its end.
func output(room *lab.Classroom, cmd *exec.Cmd) string {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if get(room.Start(cmd)).Wait() != 0 {
		must(fmt.Errorf("%v failed: %s", cmd.Args, &stderr))
	}
	return strings.TrimSpace(stdout.String())
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func medianOf(count int, measure func() float64) float64 {
	samples := make([]float64, count)
	for i := range samples {
		samples[i] = measure()
	}
	return median(samples)
}

func heading(title, other string) {
	fmt.Printf("\n| %s | Nightgrid | %s | Against it | Target |\n|---|---|---|---|---|\n", title, other)
}

func ratio(name, unit string, ours, other float64, target string) {
	fmt.Printf("| %s | %.1f %s | %.1f %[3]s | %.3[5]g x | %[6]s |\n", name, ours, unit, other, ours/other, target)
}

func difference(name, unit string, ours, other float64, target string) {
	fmt.Printf("| %s | %.1f %s | %.1f %[3]s | %+.1[5]f %[3]s | %[6]s |\n", name, ours, unit, other, ours-other, target)
}
