package store

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
)

// keepForRetry is how long a replaced build outlives a job that failed with it.
const keepForRetry = 7 * 24 * time.Hour

// Need is how much jobs depend on a build.
type Need uint8

// The needs, from the least.
const (
	Unneeded Need = iota
	ForRetry
	ForJobs // that have not ended
)

// Collect deletes the retired builds that no job needs, and the chunks of no build.
func (s *Store) Collect(now time.Time, jobs func() (map[job.Digest]Need, error)) error {
	// Builds are listed before jobs: none can gain a job once it is retired.
	if retired := slices.DeleteFunc(slices.Clone(s.Builds()), func(b Build) bool { return !b.Retired }); len(s.Builds()) > 0 {
		needs, err := jobs()
		if err == nil {
			err = s.change(func(builds []Build) []Build { return prune(builds, retired, needs, now) })
		}
		if err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.drop(func(_ string, u *upload) bool { return now.Sub(u.active) > maxIdle })
	litter := s.litter && s.copiers == 0
	s.litter = s.litter && !litter
	s.mu.Unlock()
	if !litter {
		return nil
	}
	return s.sweep()
}

// Keep spares every chunk until release, so that the directory can be copied: its catalogue first.
func (s *Store) Keep() (release func()) {
	count := func(change int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.copiers += change
	}
	count(1)
	return func() { count(-1) }
}

func prune(builds, retired []Build, needs map[job.Digest]Need, now time.Time) (kept []Build) {
	for _, b := range builds {
		need, unnamed := needs[b.Manifest], slices.Contains(retired, b)
		again := slices.ContainsFunc(builds, func(other Build) bool { return !other.Retired && other.Manifest == b.Manifest && other.UID == b.UID })
		if need == ForRetry && !b.Removed { // while it has its name too, as the job soon leaves the queue
			b.KeepUntil = now.Add(keepForRetry).Truncate(time.Hour).UTC()
		}
		if unnamed && !b.Previous && (again || need != ForJobs && now.After(b.KeepUntil)) {
			continue
		}
		kept = append(kept, b)
	}
	return kept
}

// sweep deletes nothing unless it has read every image to its end.
func (s *Store) sweep() error {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	used := map[job.Digest]struct{}{}
	for _, b := range s.Builds() {
		survey, err := manifest.Chunks(s.verified).Survey(b.Manifest)
		if err != nil {
			return fmt.Errorf("read the image %s: %w; add it again, or remove it", b.FullName(), err)
		}
		maps.Copy(used, survey.Chunks)
	}
	s.mu.Lock()
	for _, u := range s.uploads {
		for digest := range u.chunks {
			used[digest] = struct{}{}
		}
	}
	s.mu.Unlock()
	root, err := os.OpenRoot(s.path())
	if err != nil {
		return err
	}
	defer root.Close()
	remove := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if digest, _ := hex.DecodeString(entry.Name()); len(digest) == len(job.Digest{}) {
			if _, found := used[job.Digest(digest)]; found {
				return nil
			}
		}
		if err := root.Remove(name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	return errors.Join(fs.WalkDir(root.FS(), "chunks", remove), fs.WalkDir(root.FS(), "trails", remove))
}
