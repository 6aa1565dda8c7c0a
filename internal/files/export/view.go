// Package export serves the head's files to nodes.
//
// Each user's requests go to a helper process that runs as that user, so the
// kernel checks permissions. On top of that a View limits the paths. The server
// follows no symbolic link, so a path that a View allows is the file it names.
package export

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// View is what one stream may reach.
type View struct {
	// Image makes the view read-only and limits it to what everyone may read.
	Image      bool
	Unchanging bool // so it needs no watching
	// Shared means that another head may carry on with the stream: from its own copy
	// of an image, or else from the same storage.
	Shared  bool
	Exports []string
	Hidden  []string // never shown, even inside an export

	Home     string
	Readable []string // the dot entries of Home that are shown
	Mounts   []string // named by the user: shared, whatever the rules for Home say

	Attempt job.Attempt
	Part    int // which of the attempt's nodes asks
	Retried int // attempts up to this one are never rolled back
	// Woken counts the attempts in a row, up to this one, that have carried on from a save.
	Woken int
	// PowerBack is when the head came up after a power cut since that save, if there was one.
	PowerBack time.Time
}

// began is the attempt that started from the beginning.
func (v *View) began() int { return v.Attempt.Number - v.Woken }

type zone int

const (
	outside zone = iota
	above        // a directory on the way to an export; shown bare
	shared
	private // a dot entry of home; changes stay with the attempt
)

// secrets are the usual homes of keys. They stay hidden inside a readable dot
// entry, and where a symbolic link leads them out of the dot entries.
func secrets() []string {
	return []string{".ssh", ".gnupg", ".aws", ".kube", ".netrc", ".local/share/keyrings", ".local/share/jupyter/runtime"}
}

// hideSecrets runs as the user, since root may be shut out of a home on NFS.
func (v *View) hideSecrets() (hidden []string) {
	if v.Home == "" {
		return nil
	}
	for _, name := range secrets() {
		if resolved, err := filepath.EvalSymlinks(path.Join(v.Home, name)); err == nil {
			hidden = append(hidden, resolved)
		}
	}
	return hidden
}

// dotEntry returns the dot entry of home that holds name, or "".
func dotEntry(home, name string) string {
	rest, found := strings.CutPrefix(name, home+"/.")
	if home == "" || !found {
		return ""
	}
	first, _, _ := strings.Cut(rest, "/")
	return home + "/." + first
}

// named reports whether the user asked for name itself. A mount of home, or of
// something above it, does not name its dot entries.
func (v *View) named(name string) bool {
	return slices.ContainsFunc(v.Mounts, func(mount string) bool {
		return files.Within(name, mount) && !files.Within(v.Home, mount)
	})
}

func (s *session) zone(name string) zone {
	v := &s.view
	switch {
	case !path.IsAbs(name) || path.Clean(name) != name || files.WithinAny(name, v.Hidden):
		return outside
	case !files.WithinAny(name, v.Exports):
		if files.AboveAny(name, v.Exports) {
			return above
		}
		return outside
	case v.named(name):
		return shared
	case dotEntry(v.Home, name) != "":
		return private
	case files.WithinAny(name, s.secrets):
		return outside
	}
	return shared
}

// showsThrough reports whether the head's file at a private path is visible.
func (s *session) showsThrough(name string) bool {
	v := &s.view
	if s.removed.holds(name) {
		return false
	}
	if files.AboveAny(name, v.Mounts) {
		return true
	}
	return !files.WithinAny(name, s.secrets) && slices.ContainsFunc(v.Readable, func(entry string) bool {
		readable := path.Join(v.Home, entry)
		return files.Within(name, readable) || files.Within(readable, name)
	})
}

// pinned reports whether renaming name would move something protected out from
// under the rules, which go by path.
func (s *session) pinned(name string) bool {
	return files.Within(s.view.Home, name) || files.AboveAny(name, s.view.Hidden) ||
		files.AboveAny(name, s.secrets) && s.zone(name) == shared && !s.view.named(name)
}
