// Package pilot is the job that makes a node part of another batch system for a
// while. It runs that system's own daemons, drains at SIGUSR1, and leaves at SIGTERM.
//
// The pool's keys go to the node with each start, and are never stored with the job.
package pilot

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
)

// System is a kind of pool.
type System string

// The systems.
const (
	Slurm    System = "slurm"
	HTCondor System = "htcondor"
)

// DrainSignal has a pilot take no more jobs, and leave once it has none or its time is up.
const DrainSignal = int(syscall.SIGUSR1)

const (
	maxFiles = 256 * quantity.KiB
	// reserve is the memory that the daemons keep for themselves.
	reserve = 128 * quantity.MiB
)

// Pool is another batch system, and the terms on which rooms are lent to it.
type Pool struct {
	Rooms     []job.RoomName
	System    System
	Directory string
	Image     job.Image
	// Paths are the file servers' exports that its jobs see.
	Paths        []string
	After, Drain time.Duration
	TrustNetwork bool
}

//go:embed *.sh
var scripts embed.FS

// Spec is the job for one node, as the queue has it.
func (p *Pool) Spec(root job.Owner, node job.NodeName, room job.RoomName, cpus int) *job.Spec {
	return &job.Spec{
		Name: "lent-to-" + string(p.System), Owner: root, Args: []string{"pilot"}, Dir: "/", Umask: 0o022, Image: p.Image,
		Env:  job.NewEnvironment([]string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}),
		CPUs: cpus, Room: room, Only: []job.NodeName{node}, Exclusive: true, Once: true, Pilot: true,
		// Below every user's.
		Priority: -101, Warning: job.Warning{Signal: DrainSignal, Lead: p.Drain + link.EvictLead},
	}
}

// Script has the pool's files in it.
func (p *Pool) Script(room job.RoomName, memory quantity.Bytes) (string, error) {
	var script strings.Builder
	// A feature in Slurm has only these letters.
	feature := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, string(room))
	fmt.Fprintf(&script, "#!/bin/sh\nset -e\nroom=%s megabytes=%d patience=%.0f\nmkdir /tmp/pilot\ncd /tmp/pilot\n", feature, max(1, (memory-reserve)/quantity.MiB), p.Drain.Seconds())
	if err := p.writeFiles(&script); err != nil {
		return "", fmt.Errorf("the directory for %s: %w", p.System, err)
	}
	for _, name := range []string{string(p.System), "pilot"} {
		text, _ := scripts.ReadFile(name + ".sh")
		script.Write(text)
	}
	return script.String(), nil
}

// writeFiles leaves each to root, since the pool's users run beside them.
func (p *Pool) writeFiles(script *strings.Builder) error {
	entries, err := os.ReadDir(p.Directory)
	if err != nil {
		return err
	}
	needed, total := map[System]string{Slurm: "slurm.conf", HTCondor: "condor_config"}[p.System], quantity.Bytes(0)
	if !slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() == needed }) {
		return fmt.Errorf("%s has no %s; copy the pool's there", p.Directory, needed)
	}
	for _, entry := range entries {
		name := filepath.Join(p.Directory, entry.Name())
		info, err := os.Stat(name)
		if err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			continue
		} else if total += quantity.Bytes(info.Size()); total > maxFiles {
			return fmt.Errorf("%s holds more than %v; keep only the pool's config and keys there", p.Directory, maxFiles)
		}
		content, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		fmt.Fprintf(script, "(umask 077; printf '%s' > \"./$(printf '%s')\")\n", escaped(string(content)), escaped(entry.Name()))
	}
	return nil
}

// escaped is a format from which printf gives the text.
func escaped(text string) string {
	var format strings.Builder
	for i, b := range []byte(text) {
		if b < ' ' || b > '~' || strings.IndexByte(`'\%`, b) >= 0 || i == 0 {
			fmt.Fprintf(&format, `\%03o`, b)
		} else {
			format.WriteByte(b)
		}
	}
	return format.String()
}
