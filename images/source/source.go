package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nightgrid/images"
	"nightgrid/internal/job"
)

// Source is where an image comes from.
type Source struct {
	// Text is a path, a registry's reference, or apt: and a list of packages.
	Text string
	// Arches are those to take. With none, it takes what the source has.
	Arches []images.Arch
	// Desktop puts a list of packages, which may then be empty, on top of a desktop.
	Desktop bool
	// Username and Password stand in for the user's own `docker login`.
	Username, Password string
	Sink               Sink
	Notes              io.Writer
}

// Read passes every chunk to the sink, and gives a manifest for each architecture.
func (s Source) Read(ctx context.Context) (manifests []job.Digest, err error) {
	info, missing := os.Stat(s.Text)
	switch packages, isList := strings.CutPrefix(strings.ToLower(s.Text), "apt:"); {
	case missing == nil && info.IsDir() && isLayout(s.Text):
		manifests, err = s.readLayout(ctx, s.Text)
	case missing == nil && info.IsDir():
		manifests, err = s.readRoot(ctx, func(t *tree) error { return t.addDir(s.Text) })
	case missing == nil:
		manifests, err = s.readArchive(ctx, info)
	case isList:
		manifests, err = s.readPackages(ctx, packages)
	case looksLikePath(s.Text) || errors.Is(missing, fs.ErrPermission):
		return nil, fmt.Errorf("%w; name a directory or an archive that you can read", missing)
	default:
		manifests, err = s.readRegistry(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("read %.200s: %w", s.Shown(), err)
	}
	return manifests, nil
}

func looksLikePath(text string) bool {
	return text == "" || strings.ContainsAny(text[:1], "/.~") ||
		slices.Contains([]string{".tar", ".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip", ".sif"}, strings.ToLower(filepath.Ext(text)))
}

// Shown is the source for listings, without a password that was typed into it.
func (s Source) Shown() string {
	if secret, rest, found := strings.Cut(s.Text, "@"); found && !looksLikePath(s.Text) && !strings.HasPrefix(rest, "sha256:") && strings.Contains(secret, ":") {
		return rest
	}
	return s.Text
}

// build makes one architecture's image. With none given, its programs tell.
func (s Source) build(ctx context.Context, arch images.Arch, env []string, fill func(*tree) error) (digest job.Digest, err error) {
	t := newTree(ctx, s.Sink)
	defer t.fail(nil)
	if err := fill(t); err != nil {
		return digest, cmp.Or(t.wait(), err)
	}
	return t.finish(cmp.Or(arch, t.likelyArch(), images.Native), env)
}

// readRoot is for a source that is one root file system and says nothing of itself.
func (s Source) readRoot(ctx context.Context, fill func(*tree) error) ([]job.Digest, error) {
	if len(s.Arches) > 1 {
		return nil, errors.New("it is one system, for one architecture; add each under the same name")
	}
	digest, err := s.build(ctx, cmp.Or(s.Arches...), nil, fill)
	return []job.Digest{digest}, err
}
