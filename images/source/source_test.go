package source

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"pgregory.net/rapid"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// archive takes dir/, file=content, link->target and link=>file.
func archive(entries ...string) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}
		if link, target, found := strings.Cut(entry, "->"); found {
			header = &tar.Header{Name: link, Typeflag: tar.TypeSymlink, Linkname: target}
		} else if target, found := strings.CutPrefix(content, ">"); found {
			header = &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
		}
		must(0, writer.WriteHeader(header))
		must(io.WriteString(writer, content[:header.Size]))
	}
	must(0, writer.Close())
	return out.Bytes()
}

func image(arch string, layers ...[]byte) v1.Image {
	built := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: v1.Config{Env: []string{"FOR=" + arch}}}))
	for _, layer := range layers {
		built = must(mutate.AppendLayers(built, must(tarball.LayerFromOpener(static.NewLayer(layer, types.OCIUncompressedLayer).Uncompressed))))
	}
	return built
}

type memoryStore struct{ sync.Map }

func (m *memoryStore) put(data chunk.Packed, _ int) error {
	m.Store(data.Digest(), data)
	return nil
}

func (m *memoryStore) get(digest job.Digest) (chunk.Packed, error) {
	stored, _ := m.Load(digest)
	if data, found := stored.(chunk.Packed); found {
		return data, nil
	}
	return nil, os.ErrNotExist
}

// describe spells an image as archive does, if the head would take it.
func (m *memoryStore) describe(digest job.Digest) (words []string) {
	survey := must(manifest.Chunks(m.get).Survey(digest))
	var walk func(*manifest.Entry, string)
	walk = func(dir *manifest.Entry, at string) {
		for _, e := range must(manifest.Chunks(m.get).List(dir)) {
			switch name := path.Join(at, e.Name); {
			case e.IsDir():
				walk(&e, name)
			case e.Target != "":
				words = append(words, name+"->"+e.Target)
			default:
				var content []byte
				for _, piece := range e.Pieces {
					content = append(content, must(must(m.get(piece.Digest)).Unpack(nil))...)
				}
				words = append(words, fmt.Sprintf("%s=%s%s", name, content, strings.Repeat("+", int(e.Links-1))))
			}
		}
	}
	walk(&survey.Root, "")
	return append(words, survey.Env...)
}

func read(t *testing.T, text string) (string, error) {
	t.Helper()
	var store memoryStore
	manifests, err := Source{Text: text, Sink: store.put}.Read(t.Context())
	var words []string
	for _, digest := range manifests {
		words = append(words, store.describe(digest)...)
	}
	return strings.Join(words, " "), err
}

func save(t *testing.T, content []byte) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "image")
	must(0, os.WriteFile(file, content, 0o600))
	return file
}

func zipped(content []byte) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	must(writer.Write(content))
	must(0, writer.Close())
	return out.Bytes()
}

func TestEveryKindOfSavedImageGivesTheSameFiles(t *testing.T) {
	layers := [][]byte{
		archive("usr/bin/a=1", "usr/bin/twin=>usr/bin/a", "bin->usr/bin", "gone/x=2", "opt/old=3", "kind=4", "was/linked=5", "was/twin=>was/linked"),
		archive("bin/b=6", ".wh.gone", "opt/new=7", "opt/.wh..wh..opq", "kind/", "kind/dir=8", "was/.wh.linked"),
	}
	const files = "bin->usr/bin kind/dir=8 opt/new=7 usr/bin/a=1+ usr/bin/b=6 usr/bin/twin=1+ was/twin=5 "
	var docker, oci bytes.Buffer
	must(0, tarball.Write(name.MustParseReference("example.org/tools"), image("amd64", layers...), &docker))
	dir := t.TempDir()
	must(layout.Write(dir, mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: image("arm64", layers...)}, mutate.IndexAddendum{Add: image("s390x")}, mutate.IndexAddendum{Add: image("amd64", layers...)})))
	writer := tar.NewWriter(&oci)
	must(0, writer.AddFS(os.DirFS(dir)))
	must(0, writer.Close())
	one, both := files+"FOR=amd64", files+"FOR=amd64 "+files+"FOR=arm64"
	for source, want := range map[string]string{
		save(t, docker.Bytes()): one, save(t, zipped(docker.Bytes())): one, dir: both, save(t, oci.Bytes()): both, save(t, zipped(oci.Bytes())): both,
	} {
		if got, err := read(t, source); got != want {
			t.Errorf("read %s:\n got %s, %v\nwant %s", source, got, err, want)
		}
	}
}

func TestAnArchiveStaysInsideItsImage(t *testing.T) {
	outside := t.TempDir()
	whole := archive("a=" + strings.Repeat("x", 5000))
	for want, content := range map[string][]byte{
		"leads out of the image":    archive("a/../../x=1"),
		"no file of the image":      archive("x=>/etc/passwd"),
		"is no directory":           archive("a->b", "b->a", "a/x=1"),
		"levels":                    archive(strings.Repeat("a/", 300) + "x=1"),
		"cut short":                 whole[:3000],
		"up->../../.. x=1":          archive("up->../../..", "up/x=1"),
		outside[1:] + "/x=1":        archive("a->"+outside, "a/x=1"),
		outside[1:] + "/absolute=1": archive(outside + "/absolute=1"),
	} {
		if got, err := read(t, save(t, content)); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	if left := must(os.ReadDir(outside)); len(left) > 0 {
		t.Errorf("an archive wrote %v", left)
	}
}

func TestLayersAddUpAsOnADisk(t *testing.T) {
	dirs := rapid.SampledFrom([]string{"", "a/", "b/", "a/b/"})
	rapid.Check(t, func(t *rapid.T) {
		disk, layers := map[string]int{}, [][]byte{}
		for layer := range rapid.IntRange(1, 4).Draw(t, "layers") {
			var entries []string
			for range rapid.IntRange(0, 6).Draw(t, "entries") {
				dir, base, hidden := dirs.Draw(t, "dir"), rapid.SampledFrom([]string{"x", "y", ".wh.x", ".wh.b", opaque}).Draw(t, "name"), "none"
				switch base {
				case opaque:
					hidden = dir
				case "x", "y":
					disk[dir+base] = layer
				default:
					hidden = dir + strings.TrimPrefix(base, whiteout)
				}
				maps.DeleteFunc(disk, func(name string, from int) bool { return from < layer && strings.HasPrefix(name, hidden) })
				entries = append(entries, fmt.Sprint(dir, base, "=", layer))
			}
			layers = append(layers, archive(entries...))
		}
		var want []string
		for _, name := range slices.Sorted(maps.Keys(disk)) {
			want = append(want, fmt.Sprint(name, "=", disk[name]))
		}
		var store memoryStore
		digest := must(Source{Sink: store.put}.build(t.Context(), "", nil, func(tree *tree) error {
			for _, layer := range layers {
				tree.layer++
				must(0, tree.addTar(bytes.NewReader(layer)))
			}
			return tree.addTar(bytes.NewReader(archive("z=last")))
		}))
		if got := store.describe(digest); !slices.Equal(got, append(want, "z=last")) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

// FuzzLayer holds that the head takes whatever the command has made.
func FuzzLayer(f *testing.F) {
	f.Add(archive("a/", "a/b=1", "c=>a/b", "d->a", "d/.wh.b", "a/.wh..wh..opq"))
	f.Fuzz(func(t *testing.T, layer []byte) {
		var store memoryStore
		digest, err := Source{Sink: store.put}.build(t.Context(), "", nil, func(tree *tree) error {
			tree.layer, tree.bytes = 1, manifest.MaxBytes-1<<20 // a sparse file takes its time
			return tree.addTar(bytes.NewReader(layer))
		})
		if err == nil {
			must(manifest.Chunks(store.get).Survey(digest))
		}
	})
}
