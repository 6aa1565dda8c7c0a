package manifest_test

import (
	"strings"
	"syscall"
	"testing"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
	"nightgrid/internal/wire"
)

// survey takes an image in which the first digest is the manifest, and any other is the one listing.
func survey(format int, listing []byte) (*manifest.Survey, error) {
	root, err := wire.Marshal(manifest.Manifest{Format: format, Root: dir("", 1, len(listing))})
	return manifest.Chunks(func(digest job.Digest) (chunk.Packed, error) {
		if digest == (job.Digest{1}) {
			return chunk.Pack(root), err
		}
		return chunk.Pack(listing), nil
	}).Survey(job.Digest{1})
}

func dir(name string, inode uint64, size int) manifest.Entry {
	return manifest.Entry{Name: name, Inode: inode, Mode: syscall.S_IFDIR, Size: int64(size), Pieces: []manifest.Piece{{}}}
}

func file(name string) manifest.Entry {
	return manifest.Entry{Name: name, Inode: 2, Mode: syscall.S_IFREG, Size: 10}
}

func encode(entries ...manifest.Entry) []byte {
	encoded, _ := wire.Marshal(manifest.Listing(entries))
	return encoded
}

func TestSurvey(t *testing.T) {
	if got, err := survey(manifest.Format, encode(file("a"), file("b"))); err != nil || got.Bytes != 10 || got.Entries != 3 {
		t.Errorf("a file with two names = %+v, %v", got, err)
	}
	if _, err := survey(manifest.Format+1, encode()); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later format = %v", err)
	}
	for name, listing := range map[string][]byte{
		"a name with a slash":   encode(file("../a")),
		"a name twice":          encode(file("a"), file("a")),
		"a directory in itself": encode(dir("a", 2, 30)),
		"a device":              encode(manifest.Entry{Name: "a", Inode: 2, Mode: syscall.S_IFBLK}),
	} {
		if _, err := survey(manifest.Format, listing); err == nil || !strings.Contains(err.Error(), "wrongly") {
			t.Errorf("%s = %v, want a refusal", name, err)
		}
	}
}

func FuzzListing(f *testing.F) {
	f.Add(encode(file("a"), dir("b", 3, 30)))
	f.Add(encode(file("a"), file("b")))
	f.Fuzz(func(t *testing.T, listing []byte) {
		if got, err := survey(manifest.Format, listing); err == nil && (got.Bytes < 0 || got.Entries > len(listing)) {
			t.Errorf("%d bytes unfold to %d files of %d bytes", len(listing), got.Entries, got.Bytes)
		}
	})
}
