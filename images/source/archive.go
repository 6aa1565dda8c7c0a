package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/go-archive/compression"

	"nightgrid/internal/job"
	"nightgrid/internal/manifest"
)

type archiveKind int

const (
	rootArchive archiveKind = iota
	dockerArchive
	ociArchive
)

const maxArchiveEntries = 10_000 // of a Docker or OCI archive, whose files are layers

// decompressed lends the content of a file that may be compressed.
func decompressed(name string, use func(io.Reader) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := compression.DecompressStream(file)
	if err != nil {
		return err
	}
	defer content.Close()
	return use(content)
}

func (s Source) readArchive(ctx context.Context, info os.FileInfo) (manifests []job.Digest, err error) {
	kind := rootArchive
	if info.Mode().IsRegular() { // a pipe can be read only once
		if err := decompressed(s.Text, func(content io.Reader) error { kind = kindOf(content); return nil }); err != nil {
			return nil, err
		}
	}
	if kind == rootArchive {
		return s.readRoot(ctx, func(t *tree) error {
			return decompressed(s.Text, func(content io.Reader) error {
				if err := t.addTar(content); err != nil {
					return err
				}
				if t.root.children["oci-layout"] != nil || t.root.children["repositories"] != nil && t.root.children["manifest.json"] != nil {
					return errors.New("it is a saved image that came down a pipe or has other files in it; save the image alone, to a file")
				}
				_, err := io.Copy(io.Discard, io.LimitReader(content, 1<<20)) // the checksum comes last
				return err
			})
		})
	}
	// Layers are read in their own order, and not in the archive's.
	dir, err := os.MkdirTemp("", "nightgrid-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if kind == ociArchive {
		if err := decompressed(s.Text, func(content io.Reader) error { return unpackLayout(content, dir) }); err != nil {
			return nil, err
		}
		return s.readLayout(ctx, dir)
	}
	plain := filepath.Join(dir, "image.tar")
	if err := decompressed(s.Text, func(content io.Reader) error { return spool(plain, content) }); err != nil {
		return nil, err
	}
	image, err := tarball.ImageFromPath(plain, nil)
	if err != nil {
		return nil, fmt.Errorf("%w; save one image to the archive", err)
	}
	return s.readImages(ctx, image)
}

// kindOf stops at the first name that no saved image has.
func kindOf(content io.Reader) (kind archiveKind) {
	saved := regexp.MustCompile(`^(\.|blobs(/.*)?|oci-layout|index\.json|manifest\.json|repositories|(sha256:)?[0-9a-f]{64}([./].*)?)$`)
	entries := tar.NewReader(content)
	for range maxArchiveEntries {
		header, err := entries.Next()
		if err != nil {
			return kind // whoever reads it next says what is wrong
		}
		switch name := path.Clean(header.Name); {
		case !saved.MatchString(name):
			return rootArchive
		case name == "manifest.json":
			return dockerArchive
		case name == "oci-layout":
			kind = ociArchive
		}
	}
	return rootArchive
}

// unpackLayout writes only plain files, under names that can lead nowhere else.
func unpackLayout(content io.Reader, dir string) error {
	wanted := regexp.MustCompile(`^(oci-layout|index\.json|blobs/sha256/[0-9a-f]{64})$`)
	err := os.MkdirAll(filepath.Join(dir, "blobs", "sha256"), 0o700)
	for entries := tar.NewReader(content); err == nil; {
		var header *tar.Header
		if header, err = entries.Next(); errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && header.Typeflag == tar.TypeReg && wanted.MatchString(path.Clean(header.Name)) {
			err = spool(filepath.Join(dir, path.Clean(header.Name)), entries)
		}
	}
	return err
}

func spool(name string, content io.Reader) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, io.LimitReader(content, manifest.MaxBytes))
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("%w; if the disk is full, set TMPDIR to a larger one", err)
	}
	return nil
}
