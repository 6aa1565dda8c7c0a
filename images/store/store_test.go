package store_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"nightgrid/images/source"
	"nightgrid/images/store"
	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
	"nightgrid/internal/quantity"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(dir string) *store.Store {
	return must(store.Open(dir, func() quantity.Bytes { return quantity.GiB }))
}

// upload sends an image of one file.
func upload(t *testing.T, s *store.Store, uid uint32, content string) (id string, build job.Digest) {
	t.Helper()
	dir, id := t.TempDir(), must(s.Begin(uid, "tools"))
	must(0, os.WriteFile(filepath.Join(dir, "file"), []byte(content), 0o600))
	return id, must(source.Source{Text: dir, Sink: func(data chunk.Packed, _ int) error { return s.Put(uid, id, data) }}.Read(t.Context()))[0]
}

func add(t *testing.T, s *store.Store, uid uint32, content string) job.Digest {
	t.Helper()
	id, build := upload(t, s, uid, content)
	must(s.Commit(id, store.Build{UID: uid}, nil, build))
	return build
}

func whole(s *store.Store, build job.Digest) bool {
	survey, err := manifest.Chunks(s.Chunk).Survey(build)
	if err != nil {
		return false
	}
	for digest := range survey.Chunks {
		if _, err := s.Chunk(digest); err != nil {
			return false
		}
	}
	return true
}

func TestAReplacedImageStaysWhileItIsNeeded(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	s := open(dir)
	old := add(t, s, 1, "one")
	must(0, s.Collect(now, func() (map[job.Digest]store.Need, error) { return map[job.Digest]store.Need{old: store.ForRetry}, nil }))
	latest := add(t, s, 1, "two")
	for _, step := range []struct {
		days int
		need store.Need
		want bool
	}{{1, store.Unneeded, true}, {20, store.ForJobs, true}, {30, store.ForRetry, true}, {36, store.Unneeded, true}, {38, store.Unneeded, false}} {
		s = open(dir)
		must(0, s.Collect(now.AddDate(0, 0, step.days), func() (map[job.Digest]store.Need, error) { return map[job.Digest]store.Need{old: step.need}, nil }))
		if whole(s, old) != step.want || !whole(s, latest) {
			t.Errorf("after %d days the old and the latest are whole: %v, %v", step.days, whole(s, old), whole(s, latest))
		}
	}
}

func TestCollectingSparesAnUpload(t *testing.T) {
	s := open(t.TempDir())
	id, build := upload(t, s, 1, "one")
	must(0, s.Collect(time.Now(), nil))
	if _, err := s.Commit(id, store.Build{UID: 1}, nil, build); err != nil || !whole(s, build) {
		t.Errorf("commit = %v, whole = %v", err, whole(s, build))
	}
}

func TestADigestDoesNotOpenAnotherUsersImage(t *testing.T) {
	s := open(t.TempDir())
	private := add(t, s, 1, "secret")
	if _, err := s.Commit(must(s.Begin(2, "copy")), store.Build{UID: 2}, nil, private); err == nil || !strings.Contains(err.Error(), "did not come with it") {
		t.Errorf("commit = %v, want a refusal", err)
	}
}
