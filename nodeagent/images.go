package nodeagent

import (
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/manifest"
	"nightgrid/nodeagent/sandbox"
)

// maxImages is how many images stay mounted, and so warm, while no job uses them.
const maxImages = 4

// images mounts what jobs run from.
type images struct {
	*node

	mu      sync.Mutex
	mounted []*image // the last to be used is last
	// spare are mount points to use again. Removing one would detach its mount
	// from an init that is still building its root.
	spare []string
}

type imageKey struct {
	name    job.Image // of a built-in one
	edition uint64
	build   job.Digest
}

type image struct {
	imageKey
	users int // guarded by images.mu

	ready sync.Once
	err   error
	dir   string
	added *mount.Added // nil for a built-in one
}

func (i *images) keyOf(assignment link.Assignment) imageKey {
	if build, added := assignment.Spec.Builds[job.Arch(i.hardware.Arch)]; added {
		return imageKey{build: build}
	}
	return imageKey{name: assignment.Image, edition: assignment.Edition}
}

// use gives a new edition a fresh mount, with empty caches. Running jobs keep the old one.
func (i *images) use(key imageKey) (*image, error) {
	i.mu.Lock()
	img := &image{imageKey: key}
	if at := slices.IndexFunc(i.mounted, func(m *image) bool { return m.imageKey == key }); at >= 0 {
		img = i.mounted[at]
		i.mounted = slices.Delete(i.mounted, at, at+1)
	}
	i.mounted, img.users = append(i.mounted, img), img.users+1
	i.mu.Unlock()
	if img.ready.Do(func() { img.err = i.mount(img) }); img.err != nil {
		i.release(img)
		return nil, img.err
	}
	return img, nil
}

func (i *images) release(img *image) {
	if img.added != nil {
		img.added.Recount()
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	img.users--
	for at, m := range slices.Backward(i.mounted) {
		later := i.mounted[at+1:]
		outdated := m.name != "" && slices.ContainsFunc(later, func(other *image) bool { return other.name == m.name })
		if m.users > 0 || m.err == nil && !outdated && len(later) < maxImages {
			continue
		}
		if m.dir != "" && (m.err != nil || unix.Unmount(m.dir, unix.MNT_DETACH) == nil) {
			i.spare = append(i.spare, m.dir)
		}
		i.mounted = slices.Delete(i.mounted, at, at+1)
	}
}

func (i *images) mount(img *image) (err error) {
	open := link.Open{Purpose: link.Image, Image: img.name}
	if img.name == "" {
		open = link.Open{Purpose: link.Chunks, Build: img.build}
	}
	client := i.fileClient(open)
	var tree *os.File
	if img.name != "" {
		tree, err = mount.Image(client)
	} else if img.added, err = mount.OpenAdded(client, img.build); err == nil {
		tree, err = img.added.Mount()
	}
	if err != nil {
		client.Close()
		return err
	}
	defer tree.Close()
	if img.dir, err = i.mountPoint(); err != nil {
		return err
	}
	return unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, img.dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (i *images) mountPoint() (dir string, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.spare) == 0 {
		return os.MkdirTemp(sandbox.WorkDir, "image")
	}
	dir, i.spare = i.spare[0], i.spare[1:]
	return dir, nil
}

func (img *image) failures() uint64 {
	if img.added == nil {
		return 0
	}
	return img.added.Failures()
}

func (img *image) environment() []string {
	if img.added == nil {
		return nil
	}
	return img.added.Env
}

// rootOf cuts an added image into the trees that leave room for the sandbox's
// own mounts, which a read-only tree cannot take. The image has nothing at the
// hidden paths, and shows through at the merged ones.
func rootOf(added *mount.Added, hidden, merged []string) (root link.Root, err error) {
	const maxTrees = 10_000
	hidden = append(hidden, "/proc", "/sys", "/dev", "/run", path.Dir(files.NodeEtc))
	var cut func(dir *manifest.Entry, at string) error
	cut = func(dir *manifest.Entry, at string) error {
		listing, err := added.List(dir, at)
		for i := 0; i < len(listing) && err == nil; i++ {
			switch e, name := &listing[i], path.Join(at, listing[i].Name); {
			case len(root.Trees)+len(root.Links) > maxTrees:
				err = fmt.Errorf("the image has more than %d files in %s, where the job needs a directory of its own; move them further down", maxTrees, at)
			case slices.Contains(hidden, name):
			case files.AboveAny(name, hidden) || files.AboveAny(name, merged):
				if e.IsDir() {
					err = cut(e, name)
				}
			case e.Type() == syscall.S_IFLNK:
				root.Links = append(root.Links, job.Link{Path: name, Target: e.Target})
			default:
				root.Trees = append(root.Trees, name)
			}
		}
		return err
	}
	err = cut(&added.Root, "/")
	return root, err
}
