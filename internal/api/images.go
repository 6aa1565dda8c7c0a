package api

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Image is an added image for one architecture.
type Image struct {
	Name   job.Image      `json:"name"` // as the caller writes it after --image
	Arch   job.Arch       `json:"arch"`
	User   string         `json:"user"`
	Shared bool           `json:"shared"`
	Size   quantity.Bytes `json:"size_bytes"`
	Stored quantity.Bytes `json:"stored_bytes"` // what the quota counts
	Digest string         `json:"digest"`
	Source string         `json:"source"`
	Added  time.Time      `json:"added"`
	// Retired means replaced or removed, and kept for jobs that were submitted with it.
	Retired bool `json:"retired,omitempty"`
	Desktop bool `json:"desktop,omitempty"`
	// Previous is the desktop that a rollback returns to.
	Previous bool `json:"previous,omitempty"`
}

// NewImage begins an upload.
type NewImage struct {
	Name    string `json:"name"`
	Desktop bool   `json:"desktop,omitempty"` // so that a refusal comes before the work
}

// Upload is an image on its way to the head.
type Upload struct {
	ID string `json:"id"`
}

// Commit ends an upload.
type Commit struct {
	Manifests []job.Digest `json:"manifests"`
	Source    string       `json:"source"`
	Desktop   bool         `json:"desktop,omitempty"`
	Shared    *bool        `json:"shared,omitempty"` // default: as before, or for a new image whether it is root's
}

// Images lists the images that the caller may run, or for an administrator all.
func (c *Client) Images(ctx context.Context) ([]Image, error) { return get[[]Image](ctx, c, "/images") }

// RemoveImage returns once the space that no job needs is free.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	_, err := send[None](ctx, c, http.MethodDelete, "/images/"+url.PathEscape(name), nil)
	return err
}

// RollBackImage returns a desktop to the one that it replaced.
func (c *Client) RollBackImage(ctx context.Context, name string) ([]Image, error) {
	return post[[]Image](ctx, c, "/images/"+url.PathEscape(name)+"/rollback", None{})
}

// BeginUpload starts to add an image.
func (c *Client) BeginUpload(ctx context.Context, image NewImage) (Upload, error) {
	return post[Upload](ctx, c, "/uploads", image)
}

// PutChunks sends chunks, as a CBOR sequence of byte strings of up to MaxRequest.
func (c *Client) PutChunks(ctx context.Context, upload Upload, chunks []byte) error {
	_, err := send[None](ctx, c, http.MethodPut, "/uploads/"+upload.ID, chunks)
	return err
}

// CommitUpload returns the image once it is on disk.
func (c *Client) CommitUpload(ctx context.Context, upload Upload, commit Commit) ([]Image, error) {
	return post[[]Image](ctx, c, "/uploads/"+upload.ID, commit)
}

// AbandonUpload frees what was sent.
func (c *Client) AbandonUpload(ctx context.Context, upload Upload) error {
	_, err := send[None](ctx, c, http.MethodDelete, "/uploads/"+upload.ID, nil)
	return err
}
