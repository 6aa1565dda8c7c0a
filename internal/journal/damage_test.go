package journal

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

// spoil damages one file of a journal in one of the ways that disks do, and says how.
func spoil(t *testing.T, random *rand.Rand, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	must(t, err)
	// Most of a database's file is zeros.
	at := random.IntN(len(content))
	for content[at] == 0 {
		at = random.IntN(len(content))
	}
	how := []string{"a flipped bit", "a flipped bit", "a sector of zeros", "a sector of noise", "a lost end", "deletion"}[random.IntN(6)]
	switch sector := content[at&^511 : min(len(content), at&^511+512)]; how {
	case "a flipped bit":
		content[at] ^= 1 << random.IntN(8)
	case "a sector of zeros":
		clear(sector)
	case "a sector of noise":
		for i := range sector {
			sector[i] = byte(random.Uint32())
		}
	case "a lost end":
		content = content[:at]
	default:
		must(t, os.Remove(name))
		return how
	}
	must(t, os.WriteFile(name, content, 0o600))
	return how
}

func TestPromise4ADamagedJournalIsWholeOrRefused(t *testing.T) {
	original := t.TempDir()
	j := open(t, original)
	for number := range 40 {
		if must(t, submit(j, 300)); number == 20 {
			must(t, j.Compact())
		}
	}
	want := read(j)
	must(t, j.Close(), os.Truncate(filepath.Join(original, ballastName), 0))
	snapshot, _ := filepath.Glob(original + "/snapshots/*/*")
	names := []string{logName, logName, logName, "mark", snapshot[0][len(original):], snapshot[1][len(original):]}
	refused := 0
	for seed := range uint64(150) {
		dir, random := t.TempDir(), rand.New(rand.NewPCG(seed, 0))
		must(t, os.CopyFS(dir, os.DirFS(original)))
		name := names[random.IntN(len(names))]
		how := spoil(t, random, filepath.Join(dir, name))
		j, err := start(dir)
		if errors.Is(err, ErrDamaged) {
			refused++
			continue
		} else if err != nil {
			t.Fatalf("after %s in %s with seed %d: %v", how, name, seed, err)
		}
		if diff := cmp.Diff(want, read(j)); diff != "" {
			t.Errorf("after %s in %s with seed %d the state differs: %.300s", how, name, seed, diff)
		}
		must(t, j.Close(), os.RemoveAll(dir))
	}
	if refused < 30 {
		t.Errorf("only %d of the damaged journals were refused", refused)
	}
}

func TestADamagedJobInTheHistoryIsNotShown(t *testing.T) {
	dir := t.TempDir()
	history, err := OpenHistory(dir)
	must(t, err)
	must(t, history.Put([]*scheduler.Job{{ID: 1, Spec: &job.Spec{Name: "first"}}, {ID: 2, Spec: &job.Spec{Name: "second"}}}), history.Close())
	content, err := fs.ReadFile(os.DirFS(dir), historyName)
	must(t, err, os.WriteFile(filepath.Join(dir, historyName), bytes.ReplaceAll(content, []byte("first"), []byte("fIrst")), 0o600))
	history, err = OpenHistory(dir)
	must(t, err)
	defer history.Close()
	if err := history.Export(t.TempDir()); !errors.Is(err, ErrDamaged) {
		t.Errorf("its export gives %v", err)
	}
	_, spoilt := history.Get(1)
	if sound, err := history.Get(2); !errors.Is(spoilt, ErrDamaged) || err != nil || sound.Spec.Name != "second" {
		t.Errorf("the damaged job gives %v, and the other %v and %v", spoilt, sound, err)
	}
}
