package nodeagent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/nodeagent/sandbox"
)

const (
	// keepEmpty is how long an emptied sandbox waits for another job like its last.
	keepEmpty = 2 * time.Second
	// keepLast is for someone who tries one command after another.
	keepLast = 5 * time.Minute
	// spareAfter lets the job that took the spare init start first.
	spareAfter = 100 * time.Millisecond
)

// sandboxes makes sandboxes. A new one costs several times what a small job
// does, so it keeps an init ready, and emptied ones for their owners' next jobs.
type sandboxes struct {
	*node

	mu        sync.Mutex
	empty     []*box // oldest first
	roots     map[job.Image]link.Root
	nodeFiles map[string]string

	spare  chan *sandbox.Sandbox
	images images
	shares shares
}

type box struct {
	*sandbox.Sandbox
	files   *mount.Mount
	tenant  atomic.Pointer[attempt]
	image   imageKey
	layout  sandbox.Layout
	last    series
	emptied time.Time
	expiry  *time.Timer
}

// series is tasks that expect nothing of one another, and so can keep the kernel's
// caches: those of one array, but not a workflow's steps or a retry.
type series struct {
	job     job.ID
	step    string
	attempt int
	memory  quantity.Bytes
	peers   string
}

func newSandboxes(n *node) *sandboxes {
	s := &sandboxes{node: n, images: images{node: n}, spare: make(chan *sandbox.Sandbox, 1)}
	go s.makeSpare()
	return s
}

func (s *sandboxes) makeSpare() {
	started, _ := sandbox.Start() // if it fails, the next job tries and says why
	s.spare <- started
}

func (s *sandboxes) newInit() (*sandbox.Sandbox, error) {
	select {
	case spare := <-s.spare:
		if time.AfterFunc(spareAfter, s.makeSpare); spare != nil && spare.Alive() {
			return spare, nil
		} else if spare != nil {
			spare.Close()
		}
	default:
	}
	return sandbox.Start()
}

func (s *sandboxes) configure(welcome link.Welcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.roots, s.nodeFiles = welcome.Roots, s.etc(welcome)
}

func (s *sandboxes) ownFiles() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodeFiles
}

// take returns an empty sandbox whose files are served through client.
func (s *sandboxes) take(assignment link.Assignment, img *image, client *mount.Client) (*box, error) {
	id := series{assignment.Attempt.Job, assignment.Spec.Name, assignment.Attempt.Number, assignment.Memory, assignment.Hosts}
	reuse := assignment.Save == nil // whose files must be seen as they are now
	if b := s.remove(func(b *box) bool { return reuse && b.last == id && b.image == img.imageKey }); b != nil {
		b.files.Use(client)
		return b, nil
	}
	go client.Connect()
	layout, err := s.layout(assignment, img)
	if err != nil {
		return nil, err
	}
	// The kernel's NFS client cannot be made to forget.
	if b := s.remove(func(b *box) bool {
		return reuse && len(layout.Shares) == 0 && b.image == img.imageKey && reflect.DeepEqual(b.layout, layout)
	}); b != nil {
		b.files.Use(client)
		if b.last = id; b.Alive() && b.files.Forget(append([]string{layout.Dir}, layout.Exports...)) {
			return b, nil
		}
		go b.Close()
	}
	b := &box{image: img.imageKey, layout: layout, last: id}
	if b.Sandbox, err = s.newInit(); err != nil {
		return nil, err
	}
	var tree *os.File
	if b.files, tree, err = mount.Files(client); err == nil {
		err = b.Build(layout, tree)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	go b.serveCalls(b.Socket)
	return b, nil
}

func (s *sandboxes) layout(assignment link.Assignment, img *image) (layout sandbox.Layout, err error) {
	s.mu.Lock()
	spec, root, etc := assignment.Spec, s.roots[img.name], s.nodeFiles
	s.mu.Unlock()
	layout = sandbox.Layout{
		Hostname: s.identity.name, Image: img.dir, Etc: withPeers(etc, assignment), Exports: spec.Exports, Scratch: map[string]quantity.Bytes{},
		Owner: spec.Owner, Dir: spec.Dir, Umask: spec.Umask, Pilot: spec.Pilot,
	}
	for _, dir := range tempDirs(spec) {
		layout.Scratch[dir] = assignment.Memory
	}
	if spec.Scratch > 0 {
		layout.Scratch[scratchDir(spec)] = spec.Scratch
	}
	if owner := &layout.Owner; img.name != job.HostImage && owner.Passwd == "" {
		// Only the host image knows the head's own accounts.
		owner.Passwd = fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\n", owner.Name, owner.UID, owner.GID, owner.Home)
		owner.Group += fmt.Sprintf("%s:x:%d:\n", owner.Name, owner.GID)
	}
	if img.added != nil {
		// Images keep software in root's home.
		hidden := slices.DeleteFunc(slices.Collect(maps.Keys(layout.Scratch)), func(dir string) bool { return dir == spec.Owner.Home })
		for _, link := range spec.Links {
			hidden = append(hidden, link.Path)
		}
		root, err = rootOf(img.added, append(hidden, spec.Exports...), slices.Collect(maps.Keys(layout.Scratch)))
	}
	layout.Trees, layout.Links = root.Trees, slices.Concat(root.Links, spec.Links)
	for _, wanted := range assignment.Shares {
		share, failure := s.shares.use(wanted)
		layout.Shares, err = append(layout.Shares, share), errors.Join(err, failure)
	}
	return layout, err
}

func (s *sandboxes) remove(wanted func(*box) bool) *box {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.empty, wanted)
	if at < 0 {
		return nil
	}
	b := s.empty[at]
	b.expiry.Stop()
	s.empty = slices.Delete(s.empty, at, at+1)
	return b
}

// release takes back a clean sandbox. Tearing one down need not delay a result.
func (s *sandboxes) release(b *box, reusable bool) {
	if !reusable {
		go b.Close()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.empty = append(s.empty, b); len(s.empty) > s.hardware.CPUs {
		go s.empty[0].Close()
		s.empty = slices.Delete(s.empty, 0, 1)
	}
	b.emptied, b.expiry = time.Now(), time.AfterFunc(keepEmpty, func() { s.expire(b) })
}

func (s *sandboxes) expire(b *box) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch at := slices.Index(s.empty, b); {
	case at < 0:
	case len(s.empty) == 1 && time.Since(b.emptied) < keepLast:
		b.expiry.Reset(keepEmpty)
	default:
		s.empty = slices.Delete(s.empty, at, at+1)
		go b.Close()
	}
}
