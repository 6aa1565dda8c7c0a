package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/images"
	"nightgrid/internal/chunk"
	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
	"nightgrid/internal/quantity"
)

// Limits on one user.
const (
	maxBuilds  = 1000
	maxUploads = 8
	maxIdle    = 2 * time.Hour
	maxName    = 100
	diskBlock  = 4 << 10
)

// upload is an image on its way in. Store.mu guards it.
type upload struct {
	uid    uint32
	name   job.Image
	chunks map[job.Digest]quantity.Bytes
	stored quantity.Bytes
	active time.Time
}

// ParseName gives an image's name in lower case.
func ParseName(text string) (job.Image, error) {
	name := job.Image(strings.ToLower(strings.TrimSpace(text)))
	switch {
	case name == job.HostImage || name == job.DebianImage:
		return "", fmt.Errorf("%s is a built-in image; choose another name", name)
	case name == "" || len(name) > maxName || strings.Trim(string(name), "abcdefghijklmnopqrstuvwxyz0123456789._:+-") != "" || strings.ContainsAny(string(name[:1]), ".:+-"):
		return "", fmt.Errorf("%.60q cannot be an image's name; use up to %d letters, digits and . _ : + -, and give the name before the source", text, maxName)
	}
	return name, nil
}

// Begin opens an upload, in place of any of that name that the user left unfinished.
func (s *Store) Begin(uid uint32, name job.Image) (id string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(func(_ string, u *upload) bool { return u.uid == uid && u.name == name })
	uploads, builds := 0, 0
	for _, u := range s.uploads {
		if u.uid == uid {
			uploads++
		}
	}
	for _, b := range s.builds {
		if b.UID == uid {
			builds++
		}
	}
	if uploads >= maxUploads || builds >= maxBuilds {
		return "", fmt.Errorf("a user can have %d images, and add %d at once; remove one, or wait", maxBuilds, maxUploads)
	}
	id = rand.Text()
	s.uploads[id] = &upload{uid: uid, name: name, chunks: map[job.Digest]quantity.Bytes{}, active: time.Now()}
	return id, nil
}

func (s *Store) drop(which func(string, *upload) bool) {
	for id, u := range s.uploads {
		if which(id, u) {
			delete(s.uploads, id)
			s.litter = true
		}
	}
}

// Abandon ends an upload.
func (s *Store) Abandon(uid uint32, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(func(other string, u *upload) bool { return other == id && u.uid == uid })
}

var errNoUpload = errors.New("the head has restarted, or the same image is being added twice; add it again")

// Put stores chunks. One that is there already is compared, so that adding an
// image again repairs it.
func (s *Store) Put(uid uint32, id string, chunks ...chunk.Packed) error {
	s.sweeping.RLock()
	defer s.sweeping.RUnlock()
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, data := range chunks {
		digest := data.Digest()
		if fresh, err := s.charge(uid, id, digest, len(data)); err != nil {
			return err
		} else if !fresh {
			continue
		}
		if old, _ := s.Chunk(digest); bytes.Equal(old, data) {
			continue
		}
		if !disk.HasRoom(dir) {
			err = errors.New("the head's disk is nearly full; remove images or logs, or ask for a larger one")
		} else if err = os.MkdirAll(filepath.Dir(s.chunkPath(digest)), 0o700); err == nil {
			err = replace(s.chunkPath(digest), data)
		}
		if err != nil {
			s.Abandon(uid, id)
			return err
		}
	}
	return nil
}

func (s *Store) charge(uid uint32, id string, digest job.Digest, size int) (fresh bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.uploads[id]
	if u == nil || u.uid != uid {
		return false, errNoUpload
	}
	if size == 0 || size > chunk.MaxPacked {
		return false, chunk.ErrDamaged
	}
	if _, known := u.chunks[digest]; known {
		return false, nil
	}
	cost := quantity.Bytes((size + diskBlock - 1) / diskBlock * diskBlock)
	if uid != 0 && s.used(uid, u.name)+cost > s.quota() {
		return false, fmt.Errorf("your images would exceed their quota of %v; free some with `nightgrid image remove`, or have images.quota raised", s.quota())
	}
	u.chunks[digest], u.stored, u.active = cost, u.stored+cost, time.Now()
	return true, nil
}

// used leaves out the largest build of the name that is being replaced, or a
// large image could never be updated.
func (s *Store) used(uid uint32, replaced job.Image) (total quantity.Bytes) {
	var spared quantity.Bytes
	for _, b := range s.builds {
		if b.UID == uid {
			if total += b.Stored; b.Name == replaced && !b.Retired {
				spared = max(spared, b.Stored)
			}
		}
	}
	for _, u := range s.uploads {
		if u.uid == uid {
			total += u.stored
		}
	}
	return total - spared
}

// Commit ends an upload, and gives its name to the manifests in place of the
// builds for their architectures. like has their owner and source. Unless shared
// says otherwise, an image stays as shared as it was, and a new one is if it is root's.
func (s *Store) Commit(id string, like Build, shared *bool, manifests ...job.Digest) (name job.Image, err error) {
	s.sweeping.RLock()
	defer s.sweeping.RUnlock()
	s.mu.Lock()
	u := s.uploads[id]
	s.mu.Unlock()
	if u == nil || u.uid != like.UID {
		return "", errNoUpload
	}
	defer s.Abandon(like.UID, id)
	like.Name, like.Added = u.name, time.Now().Round(0).UTC()
	like.Shared = like.UID == 0
	old := Find(s.Builds(), like.UID, like.FullName())
	if !like.Desktop && slices.ContainsFunc(old, func(b Build) bool { return b.Desktop }) {
		return "", fmt.Errorf("%s is a desktop; add --desktop, or choose another name", u.name)
	}
	if shared != nil {
		like.Shared = *shared
	} else if len(old) > 0 {
		like.Shared = old[0].Shared
	}
	var added []Build
	for _, digest := range manifests {
		b, err := s.inspect(u, like, digest)
		if err != nil {
			return "", err
		}
		if slices.ContainsFunc(added, func(other Build) bool { return other.Arch == b.Arch }) {
			return "", fmt.Errorf("there are two images for %s; add them under two names", b.Arch)
		}
		added = append(added, b)
	}
	if err := s.sync(); err != nil {
		return "", err
	}
	return u.name, s.change(func(builds []Build) []Build {
		before := slices.Clone(builds)
		for i, b := range before {
			if b.UID == like.UID && b.Name == like.Name {
				builds[i].Shared = like.Shared
				at := slices.IndexFunc(added, func(a Build) bool { return a.Arch == b.Arch })
				builds[i].Retired = b.Retired || at >= 0
				// Adding the same desktop again must not lose the way back.
				if at >= 0 && !slices.ContainsFunc(before, func(other Build) bool {
					return other.FullName() == b.FullName() && !other.Retired && other.Manifest == added[at].Manifest
				}) {
					builds[i].Previous = !b.Retired && b.Desktop
				}
			}
		}
		return append(builds, added...)
	})
}

// inspect takes only chunks that came with the upload. Naming any other would
// show what someone else's image holds.
func (s *Store) inspect(u *upload, b Build, digest job.Digest) (Build, error) {
	cost := func(digest job.Digest) (quantity.Bytes, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if u.chunks[digest] == 0 {
			return 0, errors.New("the image names a chunk that did not come with it; add it again")
		}
		return u.chunks[digest], nil
	}
	survey, err := manifest.Chunks(func(digest job.Digest) (chunk.Packed, error) {
		if _, err := cost(digest); err != nil {
			return nil, err
		}
		return s.verified(digest)
	}).Survey(digest)
	if err != nil {
		return b, err
	}
	if images.Arch(survey.Arch).EFI() == "" {
		return b, fmt.Errorf("the image is for %.20q, and nodes are amd64 or arm64", survey.Arch)
	}
	for _, program := range []string{"usr/lib/systemd/systemd", "usr/sbin/lightdm"} {
		if b.Desktop && !s.Holds(digest, program) {
			return b, fmt.Errorf("a desktop needs /%s; install it in the image, or leave the source out to get Debian's", program)
		}
	}
	b.Arch, b.Manifest, b.Bytes = survey.Arch, digest, quantity.Bytes(survey.Bytes)
	for digest := range survey.Chunks {
		size, err := cost(digest)
		if err != nil {
			return b, err
		}
		b.Stored += size
	}
	return b, nil
}

func (s *Store) sync() error {
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
