package qemutests

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/bcrypt"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/quantity"
)

const (
	science        = "127.0.0.1:5000/science:1"
	registryConfig = `version: 0.1
http: {addr: "127.0.0.1:5000"}
storage: {filesystem: {rootdirectory: %q}}
auth: {htpasswd: {realm: school, path: %q}}
`
)

// plainLayer is a tar archive that is not compressed, which would take minutes.
type plainLayer struct {
	open   func() (io.ReadCloser, error)
	digest v1.Hash
	size   int64
}

func (l plainLayer) Digest() (v1.Hash, error)            { return l.digest, nil }
func (l plainLayer) DiffID() (v1.Hash, error)            { return l.digest, nil }
func (l plainLayer) Size() (int64, error)                { return l.size, nil }
func (l plainLayer) Compressed() (io.ReadCloser, error)  { return l.open() }
func (l plainLayer) MediaType() (types.MediaType, error) { return types.OCIUncompressedLayer, nil }

func randomFile(name string, size int64) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		content, out := io.Pipe()
		go func() {
			archive := tar.NewWriter(out)
			_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size})
			_, _ = io.CopyBuffer(archive, io.LimitReader(rand.NewChaCha8([32]byte{}), size), make([]byte, 1<<20))
			out.CloseWithError(archive.Close())
		}()
		return content, nil
	}
}

func debianWith(r labtest.Room, arch images.Arch, packages ...string) func() (io.ReadCloser, error) {
	file := r.Path(string(arch) + ".tar")
	r.Must(images.Packages(r.Context(), arch, packages, r.T.Output(), func(archive io.Reader) error {
		content, err := io.ReadAll(archive)
		r.Must(err)
		return os.WriteFile(file, content, 0o600)
	}))
	return func() (io.ReadCloser, error) { return os.Open(file) }
}

func ociImage(r labtest.Room, arch images.Arch, layers ...func() (io.ReadCloser, error)) mutate.IndexAddendum {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: string(arch), Config: v1.Config{Env: []string{"BUILT_FOR=" + string(arch)}}})
	for _, open := range layers {
		r.Must(err)
		content, failure := open()
		r.Must(failure)
		plain := plainLayer{open: open}
		plain.digest, plain.size, failure = v1.SHA256(content)
		r.Must(failure, content.Close())
		layer, failure := partial.CompressedToLayer(plain)
		r.Must(failure)
		image, err = mutate.AppendLayers(image, layer)
	}
	r.Must(err)
	return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: string(arch)}}}
}

// publish starts Debian's registry on the head's loopback, with the images in it.
func publish(r labtest.Room, builds ...mutate.IndexAddendum) {
	hash, err := bcrypt.GenerateFromPassword([]byte("open sesame"), bcrypt.MinCost)
	r.Must(err)
	r.Append(r.Path("htpasswd"), "alice:"+string(hash))
	r.Append(r.Path("registry.yml"), fmt.Sprintf(registryConfig, r.Path("registry"), r.Path("htpasswd")))
	r.Daemon(r.Host, "registry", "listening on", "/usr/bin/docker-registry serve "+r.Path("registry.yml"))
	r.Must(remote.WriteIndex(name.MustParseReference(science), mutate.AppendManifests(empty.Index, builds...),
		remote.WithTransport(&http.Transport{DialContext: r.Dial}), remote.WithAuth(&authn.Basic{Username: "alice", Password: "open sesame"})))
}

func TestImageLargerThanANodesMemory(t *testing.T) {
	long(t)
	t.Parallel()
	r := withARM(t)
	alice, bob := r.AddUser("alice"), r.AddUser("bob")
	publish(r, ociImage(r, images.AMD64, debianWith(r, images.AMD64, "python3-numpy"), randomFile("reference", 3e9)),
		ociImage(r, images.ARM64, debianWith(r, images.ARM64, "bc")))
	server, err := r.ServeNFS(r.Context(), bob.Home)
	r.Must(err)
	defer server.Kill()
	r.Serve(fmt.Sprintf("[[nfs]]\npath = %q\nsource = %q\n", bob.Home, lab.NFSSource)+lab.Alone, lab.OwnNetwork("--enrol", "1h")...)
	pc := r.Boot(lab.Model{Firmware: lab.UEFI, Memory: quantity.GiB})
	arm := r.Boot(lab.Model{Firmware: lab.ARM64})

	alice.Stdin = strings.NewReader("wrong\n")
	r.Contains(alice.Try("image", "add", "--username", "alice", "science", science).Stderr, "other credentials")
	alice.Stdin = strings.NewReader("open sesame\r\n")
	r.Contains(alice.Run("image", "add", "--username", "alice", "science", science), "amd64", "arm64")
	r.Must(os.RemoveAll(r.Path("registry")))

	node := runsAJob(r, pc)
	on := func(pc *lab.PC, args ...string) []string {
		return append([]string{"run", "--room", pc.Name, "--image", "science"}, args...)
	}
	labtest.Equal(r, "NumPy's answer", alice.Run(on(pc, "python3", "-c", "import numpy, os; print(os.environ['BUILT_FOR'], numpy.linalg.solve([[2, 0], [0, 4]], [2, 8]))")...), "amd64 [1. 2.]\n")

	// A job then takes all the memory that is offered, the cache's too.
	alice.Run(on(pc, "sh", "-c", "head -c 100M /reference > /dev/null")...)
	hog := alice.Wait(alice.Submit("--room", pc.Name, "--mem", fmt.Sprint(int64(node.Memory>>20), "M"), "dd", "if=/dev/zero", "of=/dev/null", "count=1", fmt.Sprint("bs=", int64(node.Memory-30*quantity.MiB))))
	if hog.State != job.Completed || hog.Attempts != 1 {
		t.Errorf("a job that needs the cache's memory is %s after %d attempts: %s", hog.State, hog.Attempts, hog.Reason)
	}
	start := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(start)
	labtest.Equal(r, "what is read again", alice.Run(on(pc, "sh", "-c", "head -c 8M /reference | sha256sum")...), fmt.Sprintf("%x  -\n", sha256.Sum256(start)))

	bob.Write("input", "made\n")
	labtest.Equal(r, "where a home on the file server is", bob.Run("run", "--room", pc.Name, "sh", "-c", "cat input > file; stat -f -c %T ."), "nfs\n")
	labtest.Equal(r, "what was written there", bob.Shell("cat file; stat -c %U file"), "made\nbob\n")

	alice.Root().Run("node", "approve", string(r.Node(arm, api.Ready).Name), "--room", arm.Name)
	labtest.Equal(r, "the other architecture", alice.Run(on(arm, "sh", "-c", "echo $BUILT_FOR $(uname -m) $(echo 6*7 | bc | awk 1)")...), "arm64 aarch64 42\n")
}
