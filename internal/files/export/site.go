package export

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// Site is the head's rules for what jobs see. Its paths hold no symbolic links.
type Site struct {
	Software []string // trees that make up the host image
	Links    []job.Link
	Data     []string // exported to every job but root's
	Readable []string
	Hidden   []string // the head's own directories
}

// NewSite resolves the configured paths, and adds the system's software trees.
func NewSite(software, data, readable, hidden []string) (*Site, error) {
	site := &Site{Readable: readable}
	for _, tree := range []string{"/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64"} {
		if _, err := os.Stat(tree); err == nil {
			software = append(slices.Clip(software), tree)
		}
	}
	var err error
	if site.Software, err = site.resolve(software); err != nil {
		return nil, err
	}
	if site.Data, err = site.resolve(data); err != nil {
		return nil, err
	}
	if site.Hidden, err = new(Site).resolve(hidden); err != nil {
		return nil, err
	}
	for _, dir := range site.Data {
		if site.system(dir) {
			return nil, fmt.Errorf("the data path %s is a system directory; list a directory that holds users' data", dir)
		}
	}
	if slices.Contains(site.Software, "/") {
		return nil, fmt.Errorf("/ cannot be a software tree; list the directories that hold the software")
	}
	return site, nil
}

func (s *Site) resolve(paths []string) (resolved []string, err error) {
	for _, name := range paths {
		target, err := filepath.EvalSymlinks(name)
		if err != nil {
			return nil, fmt.Errorf("%w; create it, or take it out of the config", err)
		}
		if target != filepath.Clean(name) {
			s.Links = append(s.Links, job.Link{Path: name, Target: target})
		}
		resolved = append(resolved, target)
	}
	return outermost(resolved), nil
}

func outermost(paths []string) (outer []string) {
	for _, name := range slices.Sorted(slices.Values(paths)) {
		if !files.WithinAny(name, outer) {
			outer = append(outer, name)
		}
	}
	return outer
}

// system reports whether dir may never be exported.
func (s *Site) system(dir string) bool {
	trees := []string{"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr",
		"/var/backups", "/var/cache", "/var/log", "/var/spool", "/.nightgrid"}
	return slices.Contains([]string{"/", "/home", "/opt", "/var", "/var/lib"}, dir) ||
		files.WithinAny(dir, trees) && !files.Within(dir, "/run/media") || files.WithinAny(dir, s.Hidden)
}

// MayExport reports whether a desktop may have dir as its user's home.
func (s *Site) MayExport(dir string) bool { return path.IsAbs(dir) && !s.system(dir) }

// Exports works out which paths a job sees, or says why it cannot run as asked.
func (s *Site) Exports(spec *job.Spec) ([]string, error) {
	for _, name := range append([]string{spec.Dir}, spec.Mounts...) {
		if !path.IsAbs(name) || path.Clean(name) != name {
			return nil, fmt.Errorf("%q is not a clean absolute path; give it in full, without symbolic links", name)
		}
	}
	exports := slices.Clone(spec.Mounts)
	for _, mount := range spec.Mounts {
		if s.system(mount) {
			return nil, fmt.Errorf("%s is a system directory, which jobs never get; copy what the job needs into its own directory", mount)
		}
	}
	view := View{Home: spec.Owner.Home, Mounts: spec.Mounts}
	switch {
	case dotEntry(view.Home, spec.Dir) != "" && !view.named(spec.Dir):
		return nil, fmt.Errorf("%s is in a dot entry of your home, which jobs do not get unasked; submit from elsewhere, or add --mount %[1]s", spec.Dir)
	case !s.system(spec.Dir):
		exports = append(exports, spec.Dir)
	case spec.Dir != "/" && (!files.WithinAny(spec.Dir, s.Software) || files.WithinAny(spec.Dir, s.Hidden)):
		return nil, fmt.Errorf("%s is a system directory, which jobs never get; submit from a directory of your own", spec.Dir)
	}
	if spec.Owner.UID != 0 {
		if home := spec.Owner.Home; home != "" && !s.system(home) {
			exports = append(exports, home)
		}
		exports = append(exports, s.Data...)
	}
	return outermost(exports), nil
}

// ImageView is the host image.
func (s *Site) ImageView() View {
	return View{Image: true, Exports: s.Software, Hidden: s.Hidden}
}

// DebianRoot is how Debian's small image is laid out.
func DebianRoot() (trees []string, links []job.Link) {
	for _, name := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		links = append(links, job.Link{Path: name, Target: "/usr" + name})
	}
	return []string{"/etc", "/usr"}, links
}

// AttemptView is what one attempt of a job may reach.
func (s *Site) AttemptView(spec *job.Spec, attempt job.Attempt) View {
	return View{
		Shared:  spec.Head == job.AnyHead,
		Exports: spec.Exports, Hidden: s.Hidden, Home: spec.Owner.Home, Readable: s.Readable,
		Mounts: spec.Mounts, Attempt: attempt,
	}
}
