// Package store keeps the images that users add, on the head.
//
// It is a directory of chunks, each a file named by its digest, and a catalogue
// that names manifests. Chunks are synced before the catalogue names them, and
// deleted only after it has ceased to.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"nightgrid/internal/chunk"
	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

const catalogueFormat = 1

// Build is an image for one architecture.
type Build struct {
	UID      uint32         `cbor:"1,keyasint"`
	User     string         `cbor:"2,keyasint"`
	Name     job.Image      `cbor:"3,keyasint"`
	Arch     job.Arch       `cbor:"4,keyasint"`
	Manifest job.Digest     `cbor:"5,keyasint"`
	Source   string         `cbor:"6,keyasint"`
	Added    time.Time      `cbor:"7,keyasint"`
	Shared   bool           `cbor:"8,keyasint,omitempty"`
	Bytes    quantity.Bytes `cbor:"9,keyasint"`  // of its files
	Stored   quantity.Bytes `cbor:"10,keyasint"` // what the quota counts
	// Retired builds have lost their name, and stay only for jobs that have them.
	Retired bool `cbor:"11,keyasint,omitempty"`
	Removed bool `cbor:"12,keyasint,omitempty"` // by hand, so it is not kept for retries
	// KeepUntil gives the owner of a failed job time to retry it.
	KeepUntil time.Time `cbor:"13,keyasint,omitzero"`
	Desktop   bool      `cbor:"14,keyasint,omitempty"`
	// Previous is the retired desktop that a rollback returns to.
	Previous bool `cbor:"15,keyasint,omitempty"`
}

// FullName tells the image from other users' of that name.
func (b Build) FullName() job.Image { return job.Image(b.User + "/" + string(b.Name)) }

type catalogue struct {
	Format int     `cbor:"1,keyasint"`
	Builds []Build `cbor:"2,keyasint"`
}

// Store is the open directory.
type Store struct {
	dir   string
	quota func() quantity.Bytes

	// sweeping is held for reading while chunks are added or counted on.
	sweeping sync.RWMutex
	// writing is held for a change of the catalogue, so that mu need never wait for the disk.
	writing sync.Mutex

	mu      sync.Mutex
	builds  []Build // replaced, never changed
	uploads map[string]*upload
	litter  bool // some chunk may be unused
	copiers int
}

// Open keeps the store in dir, which users must not be able to enter.
func Open(dir string, quota func() quantity.Bytes) (*Store, error) {
	s := &Store{dir: dir, quota: quota, uploads: map[string]*upload{}, litter: true}
	if err := errors.Join(os.MkdirAll(s.path("chunks"), 0o700), os.MkdirAll(s.path("trails"), 0o700)); err != nil {
		return nil, err
	}
	return s, s.Reload()
}

// Reload takes notice of a catalogue that was copied in.
func (s *Store) Reload() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	encoded, err := os.ReadFile(s.path("catalogue"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	c, err := wire.Unmarshal[catalogue](encoded)
	if err != nil || c.Format != catalogueFormat {
		return fmt.Errorf("%s is damaged or from a later release; restore it, or delete it and add the images again", s.path("catalogue"))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builds = c.Builds
	return nil
}

func (s *Store) path(name ...string) string {
	return filepath.Join(append([]string{s.dir}, name...)...)
}

func (s *Store) chunkPath(digest job.Digest) string {
	name := digest.String()
	return s.path("chunks", name[:2], name)
}

// Chunk reads a chunk, which whoever uses it must verify.
func (s *Store) Chunk(digest job.Digest) (chunk.Packed, error) {
	return os.ReadFile(s.chunkPath(digest))
}

// HasChunk reports whether a digest is that of an image's chunk.
func (s *Store) HasChunk(digest job.Digest) bool {
	_, err := os.Stat(s.chunkPath(digest))
	return err == nil
}

func (s *Store) verified(digest job.Digest) (chunk.Packed, error) {
	data, err := s.Chunk(digest)
	if err == nil && data.Digest() != digest {
		err = chunk.ErrDamaged
	}
	return data, err
}

// Holds reports whether a build has a file, at a path without symbolic links.
func (s *Store) Holds(build job.Digest, file string) bool {
	chunks := manifest.Chunks(s.verified)
	m, _ := chunks.Manifest(build) // what is damaged is not there
	entry := &m.Root
	for name := range strings.SplitSeq(file, "/") {
		listing, _ := chunks.List(entry)
		if entry = listing.Find(name); entry == nil {
			return false
		}
	}
	return true
}

// Builds lists the catalogue, for reading.
func (s *Store) Builds() []Build {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.builds
}

// Has reports whether nodes can read a build.
func (s *Store) Has(manifest job.Digest) bool {
	return slices.ContainsFunc(s.Builds(), func(b Build) bool { return b.Manifest == manifest })
}

// Visible lists the builds that a user may run.
func (s *Store) Visible(uid uint32) []Build {
	return slices.DeleteFunc(slices.Clone(s.Builds()), func(b Build) bool { return b.Retired || b.UID != uid && !b.Shared })
}

// Find picks the builds that a user means by a name. A bare one is their own or
// else root's, so that nobody can slip an image into another's job.
func Find(builds []Build, uid uint32, name job.Image) (found []Build) {
	for _, owner := range []uint32{uid, 0} {
		for _, b := range builds {
			if !b.Retired && (strings.EqualFold(string(b.FullName()), string(name)) || b.UID == owner && strings.EqualFold(string(b.Name), string(name))) {
				found = append(found, b)
			}
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}

// Remove takes a user's name for an image away. Collect frees its space.
func (s *Store) Remove(uid uint32, name job.Image) error {
	return s.change(func(builds []Build) []Build {
		for i, b := range builds {
			if b.UID == uid && b.Name == name {
				builds[i].Retired, builds[i].Removed, builds[i].Previous, builds[i].KeepUntil = true, true, false, time.Time{}
			}
		}
		return builds
	})
}

// RollBack has a desktop and the one that it replaced change places, for each architecture that has both.
func (s *Store) RollBack(uid uint32, name job.Image) (found bool, err error) {
	err = s.change(func(builds []Build) []Build {
		before := slices.Clone(builds)
		for i, b := range before {
			isPrevious := func(other Build) bool {
				return other.UID == uid && other.Name == name && other.Arch == b.Arch && other.Previous
			}
			if b.UID == uid && b.Name == name && (b.Previous || !b.Retired) && slices.ContainsFunc(before, isPrevious) {
				builds[i].Retired, builds[i].Previous, found = !b.Retired, !b.Retired, true
			}
		}
		return builds
	})
	return found, err
}

func (s *Store) change(edit func([]Build) []Build) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	old := s.Builds()
	builds := edit(slices.Clone(old))
	if slices.Equal(builds, old) {
		return nil
	}
	slices.SortStableFunc(builds, func(a, b Build) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID), cmp.Compare(a.Arch, b.Arch))
	})
	encoded, err := wire.Marshal(catalogue{catalogueFormat, builds})
	if err == nil {
		err = renameio.WriteFile(s.path("catalogue"), encoded, 0o600, renameio.WithTempDir(s.dir))
	}
	if err = errors.Join(err, disk.Sync(s.dir)); err != nil {
		return fmt.Errorf("write the list of images: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builds, s.litter = builds, s.litter || len(builds) < len(old)
	return nil
}

// Trail gives the digests that a node last read of a build, if any has.
func (s *Store) Trail(manifest job.Digest) []byte {
	trail, _ := os.ReadFile(s.path("trails", manifest.String()))
	return trail
}

// SetTrail does not sync: a trail that is torn or lost costs only time.
func (s *Store) SetTrail(manifest job.Digest, trail []byte) error {
	return replace(s.path("trails", manifest.String()), trail)
}

// replace shows readers the old content or the new, and leaves syncing to its caller.
func replace(name string, content []byte) error {
	file, err := os.CreateTemp(filepath.Dir(name), "partial")
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
