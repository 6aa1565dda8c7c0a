package nodeagent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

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

	mu    sync.Mutex
	empty []*box

	// building is held for reading while an init copies the mounts.
	building  sync.RWMutex
	roots     map[job.Image]link.Root
	nodeFiles map[string]string
	mounted   map[job.Image]mountedImage
}

type mountedImage struct {
	dir     string
	edition uint64
}

type box struct {
	*sandbox.Sandbox
	files  *mount.Mount
	kind   boxKind
	expiry *time.Timer
}

// boxKind is all that can differ between two sandboxes of one node.
type boxKind struct {
	job     job.ID
	image   job.Image
	edition uint64
	memory  quantity.Bytes
}

func newSandboxes(n *node) *sandboxes {
	return &sandboxes{node: n, mounted: map[job.Image]mountedImage{}}
}

func (s *sandboxes) configure(welcome link.Welcome) {
	s.building.Lock()
	defer s.building.Unlock()
	s.roots, s.nodeFiles = welcome.Roots, s.etc(welcome)
}

// take returns an empty sandbox whose files are served through client.
func (s *sandboxes) take(assignment link.Assignment, client *mount.Client) (*box, error) {
	kind := boxKind{assignment.Attempt.Job, assignment.Image, assignment.Edition, assignment.Memory}
	if b := s.remove(func(b *box) bool { return b.kind == kind }); b != nil {
		b.expiry.Stop()
		b.files.Use(client)
		return b, nil
	}
	if err := s.mountImage(assignment.Image, assignment.Edition); err != nil {
		return nil, fmt.Errorf("mount the %s image: %w", assignment.Image, err)
	}
	files, tree, err := mount.Files(client)
	if err != nil {
		return nil, err
	}
	s.building.RLock()
	started, err := sandbox.Start(s.layout(assignment), tree)
	s.building.RUnlock()
	if err != nil {
		return nil, err
	}
	if err := started.Ready(); err != nil {
		started.Close()
		return nil, err
	}
	return &box{Sandbox: started, files: files, kind: kind}, nil
}

func (s *sandboxes) layout(assignment link.Assignment) sandbox.Layout {
	spec, root, owner := assignment.Spec, s.roots[assignment.Image], assignment.Spec.Owner
	if assignment.Image != job.HostImage && owner.Passwd == "" {
		// Only the host image knows the head's own accounts.
		owner.Passwd = fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\n", owner.Name, owner.UID, owner.GID, owner.Home)
		owner.Group += fmt.Sprintf("%s:x:%d:\n", owner.Name, owner.GID)
	}
	return sandbox.Layout{
		Hostname: s.identity.name, Image: s.mounted[assignment.Image].dir, Trees: root.Trees, Links: slices.Concat(root.Links, spec.Links), Etc: s.nodeFiles,
		Exports: spec.Exports, Scratch: scratchDirs(spec), Size: assignment.Memory, Owner: owner, Dir: spec.Dir, Umask: spec.Umask,
	}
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

// mountImage gives later sandboxes a fresh mount, with empty caches, when the
// head's software has changed. Running jobs keep the old one.
func (s *sandboxes) mountImage(image job.Image, edition uint64) error {
	s.building.RLock()
	current := s.mounted[image].edition == edition
	s.building.RUnlock()
	if current {
		return nil
	}
	s.building.Lock()
	defer s.building.Unlock()
	if s.mounted[image].edition == edition {
		return nil
	}
	tree, err := mount.Image(s.uplink.fileClient(link.Open{Purpose: link.Image, Image: image}))
	if err != nil {
		return err
	}
	defer tree.Close()
	dir, err := os.MkdirTemp(sandbox.WorkDir, "image")
	if err != nil {
		return err
	}
	if err := unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return errors.Join(err, os.Remove(dir))
	}
	old := s.mounted[image].dir
	s.mounted[image] = mountedImage{dir, edition}
	if old == "" {
		return nil
	}
	// The directory stays: removing it would detach the mount from an init that
	// is still building its root.
	return unix.Unmount(old, unix.MNT_DETACH)
}
