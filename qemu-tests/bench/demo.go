package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"nightgrid/internal/lab/manual"
)

// demo follows the README in a fresh clone, with no module, compiled package or boot kit at hand.
func (b bench) demo() {
	dir, checkout := get(os.MkdirTemp("", "nightgrid-clone-")), filepath.Dir(filepath.Dir(b.program))
	defer os.RemoveAll(dir)
	must(os.Chmod(dir, 0o755))
	cold := func(cache, line string) *exec.Cmd {
		cmd := exec.CommandContext(b.ctx, "sh", "-ec", line)
		cmd.Dir, cmd.Stderr = dir, os.Stderr
		cmd.Env = append(os.Environ(), "MAKEFLAGS=", "GOCACHE="+dir+"/compiled", "GOMODCACHE="+dir+"/modules", "NIGHTGRID_CACHE="+filepath.Join(dir, cache))
		return cmd
	}
	command := get(get(manual.Read(checkout + "/README.md")).Command("make demo"))
	demo := cold("kits", fmt.Sprintf("git -c safe.directory='*' clone -q %q clone; cd clone; %s", "file://"+checkout, command))
	lines, started := bufio.NewScanner(get(demo.StdoutPipe())), time.Now()
	must(demo.Start())
	var first time.Duration
	for lines.Scan() {
		if first == 0 && strings.Contains(lines.Text(), " ran on ") {
			first = time.Since(started)
		}
	}
	if must(demo.Wait()); first == 0 {
		panic("the demo ran no job")
	}
	started = time.Now()
	must(cold("more-kits", b.program+" kit fetch").Run())
	fmt.Printf("\nFrom a fresh clone to the demo's first job: %.0f s, with a target of 300 s. `kit fetch` alone takes %.0f s.\n", first.Seconds(), time.Since(started).Seconds())
}
