package source

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"nightgrid/images"
	"nightgrid/internal/job"
)

const (
	maxLayers  = 1000
	maxIndexed = 1000 // images in one index
	maxNesting = 4
)

func isLayout(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "oci-layout"))
	return err == nil
}

func (s Source) readLayout(ctx context.Context, dir string) ([]job.Digest, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	return s.readIndex(ctx, index)
}

func (s Source) readRegistry(ctx context.Context) ([]job.Digest, error) {
	if s.Shown() != s.Text {
		return nil, errors.New("a password does not belong in the name; use --username, or `docker login`")
	}
	var parsing []name.Option
	text, plain := strings.CutPrefix(s.Text, "http://")
	if plain {
		parsing = append(parsing, name.Insecure)
	}
	reference, err := name.ParseReference(strings.TrimPrefix(strings.TrimPrefix(text, "docker://"), "https://"), parsing...)
	if err != nil {
		return nil, errors.New("it is no file, directory or image of a registry; write a path, REGISTRY/NAME:TAG or apt:PACKAGE,PACKAGE")
	}
	credentials := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	if s.Username != "" {
		credentials = remote.WithAuth(&authn.Basic{Username: s.Username, Password: s.Password})
	}
	found, err := remote.Get(reference, credentials, remote.WithContext(ctx), remote.WithTransport(secured{plain}))
	if err != nil {
		return nil, explainRegistry(err)
	}
	if found.MediaType.IsIndex() {
		index, err := found.ImageIndex()
		if err != nil {
			return nil, err
		}
		return s.readIndex(ctx, index)
	}
	image, err := found.Image()
	if err != nil {
		return nil, err
	}
	return s.readImages(ctx, image)
}

// secured stops the library from trying plain HTTP by itself on private
// addresses, where a school's network would see the password.
type secured struct{ plainAsked bool }

func (s secured) RoundTrip(request *http.Request) (*http.Response, error) {
	address, _ := netip.ParseAddr(request.URL.Hostname())
	if request.URL.Scheme == "http" && !s.plainAsked && !address.IsLoopback() && request.URL.Hostname() != "localhost" {
		return nil, errors.New("plain HTTP was not asked for")
	}
	return remote.DefaultTransport.RoundTrip(request)
}

func explainRegistry(err error) error {
	refusal, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered:
		return fmt.Errorf("there is no such file, and no registry answers (%w); check the name, or put http:// before a registry without TLS", err)
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return errors.New("the registry has no such image, or wants other credentials; check the name, then use --username or `docker login`")
	case refusal.StatusCode == http.StatusNotFound:
		return errors.New("the registry has no such image; check its name and tag")
	}
	return err
}

func (s Source) readIndex(ctx context.Context, index v1.ImageIndex) ([]job.Digest, error) {
	found, err := s.indexed(index, 0, new(0))
	if err != nil {
		return nil, err
	}
	return s.readImages(ctx, found...)
}

// indexed passes over what an index says is for other platforms.
func (s Source) indexed(index v1.ImageIndex, depth int, seen *int) (found []v1.Image, err error) {
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	if *seen += len(listed.Manifests); *seen > maxIndexed || depth > maxNesting {
		return nil, fmt.Errorf("its index lists more than %d images or %d levels; name one image", maxIndexed, maxNesting)
	}
	for _, entry := range listed.Manifests {
		switch {
		case entry.MediaType.IsIndex():
			inner, err := index.ImageIndex(entry.Digest)
			if err != nil {
				return nil, err
			}
			more, err := s.indexed(inner, depth+1, seen)
			if found = append(found, more...); err != nil {
				return nil, err
			}
		case entry.MediaType.IsImage() && (entry.Platform == nil || s.wants(entry.Platform.OS, entry.Platform.Architecture)):
			image, err := index.Image(entry.Digest)
			if found = append(found, image); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func (s Source) wants(system, architecture string) bool {
	arch, err := images.ParseArch(architecture)
	return err == nil && (system == "linux" || system == "") && (len(s.Arches) == 0 || slices.Contains(s.Arches, arch))
}

// readImages takes the most widely runnable variant for each architecture.
func (s Source) readImages(ctx context.Context, found ...v1.Image) (manifests []job.Digest, err error) {
	type choice struct {
		v1.Image
		config *v1.ConfigFile
	}
	chosen := map[images.Arch]choice{}
	for _, image := range found {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		if !s.wants(config.OS, config.Architecture) {
			continue
		}
		arch, _ := images.ParseArch(config.Architecture)
		switch other, taken := chosen[arch]; {
		case !taken || config.Variant < other.config.Variant:
			chosen[arch] = choice{image, config}
		case config.Variant == other.config.Variant && !reflect.DeepEqual(config, other.config):
			return nil, fmt.Errorf("it holds several images for %s; save one by itself", arch)
		}
	}
	if len(chosen) == 0 || len(chosen) < len(s.Arches) {
		missing := slices.DeleteFunc(slices.Clone(s.Arches), func(arch images.Arch) bool { return chosen[arch].Image != nil })
		return nil, fmt.Errorf("it has no Linux image for %s; build it for that platform, or change --arch", cmp.Or(append(missing, "amd64 or arm64")...))
	}
	for _, arch := range slices.Sorted(maps.Keys(chosen)) {
		image := chosen[arch]
		digest, err := s.build(ctx, arch, image.config.Config.Env, func(t *tree) error { return t.addLayers(image, image.config.RootFS.DiffIDs) })
		if manifests = append(manifests, digest); err != nil {
			return nil, err
		}
	}
	return manifests, nil
}

func (t *tree) addLayers(image v1.Image, digests []v1.Hash) error {
	layers, err := image.Layers()
	if err == nil && (len(layers) > maxLayers || len(layers) != len(digests)) {
		err = fmt.Errorf("it has more than %d layers, or not those that it lists; build it again", maxLayers)
	}
	for err == nil && t.layer < len(layers) {
		t.layer++
		err = t.addLayer(layers[t.layer-1], digests[t.layer-1])
	}
	return err
}

// addLayer checks the digest itself, as the library does that only for registries.
func (t *tree) addLayer(layer v1.Layer, want v1.Hash) error {
	content, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	hashed := bufio.NewReaderSize(io.TeeReader(content, hash), 64<<10)
	if err := t.addTar(hashed); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(hashed, 1<<30)); err != nil || hex.EncodeToString(hash.Sum(nil)) != want.Hex {
		return fmt.Errorf("its layer %d is damaged; make or copy the image again", t.layer)
	}
	return nil
}
