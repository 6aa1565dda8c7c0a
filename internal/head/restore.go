package head

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/backup"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// Restored is what a restore has made.
type Restored struct {
	Held   int // jobs
	NextID job.ID
	// Aside holds the state that was there before, if there was one.
	Aside string
}

// Restore fills a state directory from a backup, once ready has agreed. The head
// gets a new key, so no node, token or other head from before is accepted.
func Restore(state string, from *backup.Reader, ready func() error) (restored Restored, err error) {
	age := time.Since(from.Made)
	if age < 0 {
		return restored, fmt.Errorf("the backup is of %s, which this machine's clock has not reached; set the clock", from.Made.Format(time.DateTime))
	}
	dir, err := claimStateDir(state)
	if err != nil {
		return restored, err
	}
	defer dir.release() //nolint:errcheck // it was not marked
	staged := filepath.Join(dir.path, "restoring")
	defer os.RemoveAll(staged)
	if err := errors.Join(os.RemoveAll(staged), unpack(from, staged)); err != nil {
		return restored, err
	}
	export, err := os.Open(filepath.Join(staged, exportName))
	if err != nil {
		return restored, err
	}
	defer export.Close()
	skipped := idsToSkip(age)
	err = journal.Import(filepath.Join(staged, "journal"), export, skipped, func(tx *journal.Tx) {
		restored.NextID = tx.Queue.LastID() + skipped + 1
		restored.Held = beginEpoch(tx, "the head was restored from a backup of "+from.Made.Local().Format(time.DateTime))
		for name := range tx.Documents {
			tx.Do(journal.Change{Document: &journal.Document{Name: name}}) // the backup has the config and the calendars as files
		}
	})
	if err = errors.Join(err, os.Remove(export.Name()), unix.Syncfs(int(dir.lock.Fd()))); err == nil {
		err = ready()
	}
	if err == nil {
		restored.Aside, err = dir.replace(staged)
	}
	return restored, err
}

// idsToSkip allows for a full queue, and a thousand jobs in each second of which nothing is known.
func idsToSkip(unknown time.Duration) job.ID {
	return job.ID(maxQueued + max(0, unknown.Milliseconds()))
}

func unpack(from *backup.Reader, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return from.Unpack(root)
}

// replace swaps in another private directory, and gives the name of the old one unless that was empty.
func (d *stateDir) replace(staged string) (aside string, err error) {
	aside = filepath.Join(d.path, "before-"+time.Now().Format("20060102-150405.000"))
	// In this order, no crash leaves the old state where the next restore would delete it.
	if err := os.Rename(staged, aside); err != nil {
		return "", err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, aside, unix.AT_FDCWD, d.private(""), unix.RENAME_EXCHANGE); err != nil {
		return "", &fs.PathError{Op: "swap in", Path: aside, Err: err}
	}
	if os.Remove(aside) == nil {
		aside = ""
	}
	return aside, d.lock.Sync()
}

// beginEpoch takes back all that later decisions, which are lost, may have made untrue.
func beginEpoch(tx *journal.Tx, why string) (held int) {
	for _, j := range slices.Collect(tx.Queue.Jobs()) {
		for _, number := range slices.Sorted(maps.Keys(j.Tasks)) {
			switch task := j.Tasks[number]; {
			case task.Stopping:
				tx.DoQueue(scheduler.Change{End: &scheduler.End{Attempt: task.Grant.Attempt, Outcome: job.Outcome{State: job.Cancelled, ExitCode: job.ExitCancelled}}})
			case task.State == job.Running:
				tx.DoQueue(scheduler.Change{End: &scheduler.End{Attempt: task.Grant.Attempt, Outcome: job.Outcome{State: job.Pending}, Kept: true}})
			case task.IsAsleep():
				tx.DoQueue(scheduler.Change{Retry: &job.Ref{Job: j.ID, Task: &number}, Afresh: true})
			}
		}
		switch {
		case j.Count(job.Pending) == 0:
		case j.Spec.Attached && !j.Summary.Retried:
			tx.DoQueue(scheduler.Change{Cancel: &job.Ref{Job: j.ID}, Reason: why + ", and its `run` is gone"})
		default:
			tx.DoQueue(scheduler.Change{Hold: j.ID, Reason: why + ", and it may have run since"})
			held++
		}
	}
	for _, record := range tx.Rooms {
		if record.Override.Mode == room.Grid {
			record.Override = room.Override{}
			tx.Do(journal.Change{Room: &record})
		}
	}
	for _, epoch := range tx.Epochs {
		if epoch.Ended.IsZero() {
			for _, m := range tx.Roll() {
				epoch.Addresses = append(epoch.Addresses, m.Addresses...)
			}
			epoch.Ended = time.Now().Round(0)
			tx.Do(journal.Change{Epoch: &epoch})
		}
	}
	for _, machine := range tx.Machines {
		if machine.Gateway != "" {
			machine.Gateway = ""
			tx.Do(journal.Change{Put: &machine})
		}
	}
	for id := range tx.Logins {
		tx.Do(journal.Change{Revoke: &id})
	}
	return held
}
