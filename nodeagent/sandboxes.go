package nodeagent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/nodeagent/sandbox"
)

// keepEmpty is how long an emptied sandbox waits for its array's next task.
const keepEmpty = 500 * time.Millisecond

// sandboxes makes sandboxes, and keeps emptied ones for an array's next tasks,
// since a new one costs several times what a small task does.
type sandboxes struct {
	*node

	mu        sync.Mutex
	empty     []*box
	roots     map[job.Image]link.Root
	nodeFiles map[string]string

	images images
	shares shares
}

type box struct {
	*sandbox.Sandbox
	files  *mount.Mount
	kind   boxKind
	expiry *time.Timer
}

// boxKind is all that can differ between two sandboxes of one node.
type boxKind struct {
	job    job.ID
	image  imageKey
	memory quantity.Bytes
}

func newSandboxes(n *node) *sandboxes {
	return &sandboxes{node: n, images: images{node: n}}
}

func (s *sandboxes) configure(welcome link.Welcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.roots, s.nodeFiles = welcome.Roots, s.etc(welcome)
}

// take returns an empty sandbox whose files are served through client.
func (s *sandboxes) take(assignment link.Assignment, img *image, client *mount.Client) (*box, error) {
	kind := boxKind{assignment.Attempt.Job, img.imageKey, assignment.Memory}
	if b := s.remove(func(b *box) bool { return b.kind == kind }); b != nil {
		b.expiry.Stop()
		b.files.Use(client)
		return b, nil
	}
	layout, err := s.layout(assignment, img)
	if err != nil {
		return nil, err
	}
	files, tree, err := mount.Files(client)
	if err != nil {
		return nil, err
	}
	started, err := sandbox.Start(layout, tree)
	if err != nil {
		return nil, err
	}
	if err := started.Ready(); err != nil {
		started.Close()
		return nil, err
	}
	return &box{Sandbox: started, files: files, kind: kind}, nil
}

func (s *sandboxes) layout(assignment link.Assignment, img *image) (layout sandbox.Layout, err error) {
	s.mu.Lock()
	spec, root, etc := assignment.Spec, s.roots[img.name], s.nodeFiles
	s.mu.Unlock()
	layout = sandbox.Layout{
		Hostname: s.identity.name, Image: img.dir, Etc: etc, Exports: spec.Exports, Scratch: map[string]quantity.Bytes{},
		Owner: spec.Owner, Dir: spec.Dir, Umask: spec.Umask,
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
	s.empty = append(s.empty, b)
	b.expiry = time.AfterFunc(keepEmpty, func() {
		if s.remove(func(other *box) bool { return other == b }) != nil {
			b.Close()
		}
	})
}
