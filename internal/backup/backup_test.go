package backup

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

const content = "what a job has printed"

func sample(t testing.TB) []byte {
	t.Helper()
	var whole bytes.Buffer
	dir := t.TempDir()
	w, err := NewWriter(&whole, Label{Config: "listen = 1"})
	if err = errors.Join(err, os.MkdirAll(dir+"/spool/7", 0o700), os.WriteFile(dir+"/spool/7/log", []byte(content), 0o600), w.AddTree(dir, "spool"), w.AddTree(dir, "none"), w.Close()); err != nil {
		t.Fatal(err)
	}
	return whole.Bytes()
}

func unpack(t *testing.T, file []byte) (string, error) {
	t.Helper()
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return "", err
	}
	defer r.Close()
	parent := t.TempDir()
	dir := filepath.Join(parent, "state")
	_ = os.Mkdir(dir, 0o700)
	root, _ := os.OpenRoot(dir)
	defer root.Close()
	err = r.Unpack(root)
	if beside, _ := os.ReadDir(parent); len(beside) != 1 {
		t.Errorf("it has written %v", beside)
	}
	log, _ := root.ReadFile("spool/7/log")
	return r.Config + ", " + string(log), err
}

func TestABackupIsWholeOrRefused(t *testing.T) {
	whole, want := sample(t), "listen = 1, "+content
	if got, err := unpack(t, whole); got != want || err != nil {
		t.Fatalf("it holds %q, %v", got, err)
	}
	for at := range whole {
		flipped := slices.Clone(whole)
		flipped[at] ^= 4
		if got, err := unpack(t, flipped); err == nil && got != want {
			t.Errorf("with byte %d changed it holds %q", at, got)
		}
		if _, err := unpack(t, whole[:at]); err == nil {
			t.Errorf("its first %d bytes of %d pass for a backup", at, len(whole))
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, file []byte) { _, _ = unpack(t, file) })
}
