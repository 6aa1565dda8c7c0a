package journal

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/mac"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Journal {
	t.Helper()
	j, err := start(dir)
	must(t, err)
	return j
}

func start(dir string) (*Journal, error) {
	j, err := Open(dir, Options{Settle: func(*Tx) {}, Begin: func(*Tx) {}})
	if err != nil {
		return nil, err
	}
	return j, j.Start()
}

func submit(j *Journal, size int) error {
	return j.Update(func(tx *Tx) error {
		id := tx.Queue.LastID() + 1
		noise := make([]byte, size) // which does not compress
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		spec := &job.Spec{CPUs: 1, Args: []string{"caf\xe9", string(noise)}, Env: job.NewEnvironment([]string{"A=b"})}
		tx.DoQueue(scheduler.Change{Add: &scheduler.Job{ID: id, Spec: spec, Submitted: tx.Now}})
		tx.DoQueue(scheduler.Change{Start: &scheduler.Start{Attempt: job.Attempt{Job: id, Number: 1}, Node: "pc"}})
		tx.Do(Change{Put: &Machine{Name: "pc", MAC: mac.Address{2, 0, 0, 0, 0, byte(id)}}})
		tx.Do(Change{Lease: &Lease{Machine: mac.Address{2, 0, 0, 0, 0, byte(id)}, Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(id % 7)})}})
		return nil
	})
}

type contents struct {
	Jobs     map[job.ID]string
	Running  []job.Attempt
	Machines map[job.NodeName]Machine
	Leases   map[mac.Address]string
}

func read(j *Journal) (c contents) {
	j.View(func(state *State) {
		c = contents{map[job.ID]string{}, state.Queue.Running("pc"), state.Machines, map[mac.Address]string{}}
		for stored := range state.Queue.Jobs() {
			encoded, _ := wire.Marshal(stored)
			c.Jobs[stored.ID] = string(encoded)
		}
		for machine, address := range state.Leases {
			c.Leases[machine] = address.Address.String()
		}
	})
	return c
}

func TestSnapshotAndLogGiveBackTheState(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	for round := range 2 {
		var writers sync.WaitGroup
		for range 50 {
			writers.Go(func() {
				if err := submit(j, 0); err != nil {
					t.Error(err)
				}
			})
		}
		if writers.Wait(); round == 0 {
			must(t, j.Compact())
		}
	}
	before := read(j)
	must(t, j.Close())
	j = open(t, dir)
	defer j.Close()
	if diff := cmp.Diff(before, read(j)); diff != "" || len(before.Running) != 100 || len(before.Leases) != 7 {
		t.Errorf("%d running jobs and %d leases, want 100 and 7; after reopening: %s", len(before.Running), len(before.Leases), diff)
	}
}

func TestPromise6TheJournalOutlastsAFullDisk(t *testing.T) {
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=300m"))
	defer func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) }()
	j := open(t, dir)
	filler, err := os.Create(filepath.Join(dir, "filler"))
	must(t, err)
	for offset := int64(0); unix.Fallocate(int(filler.Fd()), 0, offset, 1<<16) == nil; {
		offset += 1 << 16
	}
	acknowledged := 0
	for submit(j, 2<<20) == nil {
		acknowledged++
	}
	must(t, filler.Truncate(0), filler.Close(), j.Close())
	j = open(t, dir)
	defer j.Close()
	if kept := len(read(j).Jobs); acknowledged < 4 || kept != acknowledged {
		t.Errorf("on a full disk %d large jobs were acknowledged and %d kept, want the same, and at least 4", acknowledged, kept)
	}
}
