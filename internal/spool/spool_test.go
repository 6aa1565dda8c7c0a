package spool

import (
	"strings"
	"testing"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

func small() Limits { return Limits{Task: 100, User: 100} }

func put(j Job, offset int64, text string) (int64, error) {
	writer, err := j.Writer(job.Attempt{})
	if err != nil {
		return 0, err
	}
	defer writer.Close()
	return writer.Put(link.Chunk{Descriptor: link.Stdout, Offset: offset}, []byte(text))
}

func TestAChunkSentTwiceIsStoredOnce(t *testing.T) {
	j := New(t.TempDir(), small).Job(1, 1)
	_, _ = put(j, 0, "a")
	next, _ := put(j, 0, "a")
	_, _ = put(j, next, "b")
	var got string
	err := j.Reader(job.Attempt{}).Drain(func(_ link.Descriptor, data []byte) error { got += string(data); return nil })
	if err != nil || got != "ab" {
		t.Errorf("the log is %q, %v; want ab", got, err)
	}
}

func TestPromise6AQuotaIsOneUsersAndSurvivesARestart(t *testing.T) {
	dir, limits, text := t.TempDir(), small, strings.Repeat("x", 60)
	if _, err := put(New(dir, limits).Job(1, 1), 0, text); err != nil {
		t.Fatal(err)
	}
	store := New(dir, limits)
	if _, err := put(store.Job(1, 2), 0, text); err == nil || !strings.Contains(err.Error(), "quota") {
		t.Errorf("past the quota, Put = %v", err)
	}
	if _, err := put(store.Job(2, 3), 0, text); err != nil {
		t.Errorf("for another user, Put = %v", err)
	}
	_ = store.Job(1, 1).Delete()
	if _, err := put(store.Job(1, 2), 0, text); err != nil {
		t.Errorf("after a delete, Put = %v", err)
	}
}
