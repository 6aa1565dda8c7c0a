package head

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"nightgrid/images/store"
	"nightgrid/internal/api"
	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/spelling"
	"nightgrid/internal/wire"
)

const maxSource = 200

func (h *Head) imageRoutes() map[string]handler {
	return map[string]handler{
		"GET /v1/images": reply(func(_ *http.Request, who caller) ([]api.Image, error) { return h.listImages(who), nil }),
		"DELETE /v1/images/{image}": reply(func(r *http.Request, who caller) (api.None, error) {
			return api.None{}, h.removeImage(who, job.Image(r.PathValue("image")))
		}),
		"POST /v1/images/{image}/rollback": reply(h.rollBackImage),
		"POST /v1/uploads":                 withBody(h.beginUpload),
		"PUT /v1/uploads/{upload}":         reply(h.putChunks),
		"POST /v1/uploads/{upload}":        reply(h.commitUpload),
		"DELETE /v1/uploads/{upload}": reply(func(r *http.Request, who caller) (api.None, error) {
			h.images.Abandon(who.UID, r.PathValue("upload"))
			h.collectImages()
			return api.None{}, nil
		}),
	}
}

func (h *Head) listImages(who caller) []api.Image {
	listed, visible := []api.Image{}, h.images.Visible(who.UID)
	for _, b := range h.images.Builds() {
		if !who.admin && b.UID != who.UID && (b.Retired || !b.Shared) {
			continue
		}
		name := b.FullName()
		if b.UID == who.UID || b.UID == 0 && slices.Contains(store.Find(visible, who.UID, b.Name), b) {
			name = b.Name
		}
		listed = append(listed, api.Image{
			Name: name, Arch: b.Arch, User: b.User, Shared: b.Shared, Size: b.Bytes, Stored: b.Stored,
			Digest: b.Manifest.String(), Source: b.Source, Added: b.Added, Retired: b.Retired, Desktop: b.Desktop, Previous: b.Previous,
		})
	}
	return listed
}

func (h *Head) noImage(who caller, name job.Image) error {
	known := []string{string(job.HostImage), string(job.DebianImage)}
	for _, image := range h.listImages(who) {
		if !image.Retired && image.Name != name {
			known = append(known, string(image.Name))
		}
	}
	fix := "see `nightgrid image list`, or add it with `nightgrid image add`"
	if nearest, found := spelling.Nearest(string(name), known); found {
		fix = "did you mean " + nearest + "?"
	}
	return &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("you have no image %.60q; %s", name, fix)}
}

// pinImage gives a job the builds that its image has now. It must be called in
// the decision that adds the job, or they could be collected in between.
func (h *Head) pinImage(who caller, spec *job.Spec) error {
	if slices.Contains([]job.Image{job.DefaultImage, job.HostImage, job.DebianImage}, spec.Image) {
		return nil
	}
	builds := store.Find(h.images.Visible(who.UID), who.UID, spec.Image)
	if len(builds) == 0 {
		return h.noImage(who, spec.Image)
	}
	spec.Builds = map[job.Arch]job.Digest{}
	for _, b := range builds {
		spec.Builds[b.Arch] = b.Manifest
	}
	return nil
}

func (h *Head) removeImage(who caller, name job.Image) error {
	// One that is kept only for jobs still has its owner's name for it.
	builds := slices.Clone(h.images.Builds())
	for i, b := range builds {
		builds[i].Retired = !who.admin && b.UID != who.UID && (b.Retired || !b.Shared)
	}
	found := store.Find(builds, who.UID, name)
	switch {
	case len(found) == 0:
		return h.noImage(who, name)
	case found[0].UID != who.UID && !who.admin:
		return &api.Error{Status: http.StatusForbidden, Message: fmt.Sprintf("the image %s belongs to %s; only they and administrators may remove it", found[0].Name, found[0].User)}
	}
	defer func() { h.copies.Push(imagesDir)() }()
	defer h.collectImages()
	return h.images.Remove(found[0].UID, found[0].Name)
}

// mayChangeDesktops allows root alone, since a desktop runs as root and sees passwords.
func mayChangeDesktops(who caller) error {
	if who.UID != 0 {
		return &api.Error{Status: http.StatusForbidden, Message: "only root may change desktops; run it with sudo"}
	}
	return nil
}

func (h *Head) rollBackImage(r *http.Request, who caller) ([]api.Image, error) {
	name := job.Image(r.PathValue("image"))
	builds := store.Find(h.images.Builds(), 0, name)
	if err := mayChangeDesktops(who); err != nil {
		return nil, err
	} else if len(builds) == 0 {
		return nil, h.noImage(who, name)
	}
	switch found, err := h.images.RollBack(builds[0].UID, builds[0].Name); {
	case err != nil:
		return nil, err
	case !found:
		return nil, badRequest(fmt.Errorf("%s has replaced no desktop; add the image that you want with `nightgrid image add --desktop`", builds[0].Name))
	}
	return h.publishImage(who, builds[0].Name), nil
}

// publishImage gives an image's present builds, once the other heads have them.
func (h *Head) publishImage(who caller, name job.Image) []api.Image {
	h.copies.Push(imagesDir)()
	return slices.DeleteFunc(h.listImages(who), func(image api.Image) bool { return image.Name != name || image.Retired })
}

func (h *Head) beginUpload(_ context.Context, who caller, image api.NewImage) (upload api.Upload, err error) {
	if err := mayChangeDesktops(who); image.Desktop && err != nil {
		return upload, err
	}
	name, err := store.ParseName(image.Name)
	if err == nil {
		upload.ID, err = h.images.Begin(who.UID, name)
	}
	if err != nil {
		return upload, badRequest(err)
	}
	return upload, nil
}

func (h *Head) putChunks(r *http.Request, who caller) (api.None, error) {
	var chunks []chunk.Packed
	for decoder := wire.NewDecoder(r.Body); ; {
		var data chunk.Packed
		err := decoder.Decode(&data)
		if errors.Is(err, io.EOF) {
			if err = h.images.Put(who.UID, r.PathValue("upload"), chunks...); err == nil {
				return api.None{}, nil
			}
		}
		if chunks = append(chunks, data); err != nil {
			return api.None{}, badRequest(err)
		}
	}
}

func (h *Head) commitUpload(r *http.Request, who caller) ([]api.Image, error) {
	commit, err := decode[api.Commit](r)
	if err == nil && commit.Desktop {
		err = mayChangeDesktops(who)
	}
	if err != nil {
		return nil, err
	}
	owner, err := h.accounts.Owner(r.Context(), who.Credentials)
	if err != nil {
		return nil, err
	}
	like := store.Build{UID: who.UID, User: owner.Name, Source: printable(commit.Source, maxSource), Desktop: commit.Desktop}
	name, err := h.images.Commit(r.PathValue("upload"), like, commit.Shared, commit.Manifests...)
	if err != nil {
		return nil, badRequest(err)
	}
	return h.publishImage(who, name), nil
}

func (h *Head) collectImages() {
	if !h.leads() {
		return
	}
	before := h.images.Builds()
	defer func() {
		if !slices.Equal(before, h.images.Builds()) {
			h.copies.Push(imagesDir)
		}
	}()
	h.warn("collect unused chunks", h.images.Collect(time.Now(), func() (map[job.Digest]store.Need, error) {
		needs := map[job.Digest]store.Need{}
		// As a decision, so that it sees the submissions that are not yet on disk.
		return needs, h.journal.Update(func(tx *journal.Tx) error {
			for name, machine := range tx.Machines {
				if machine.Session != nil {
					needs[machine.Session.Build] = store.ForJobs
				}
				needs[h.roster.presence(name).seat.Build] = store.ForJobs
			}
			for j := range tx.Queue.Jobs() {
				for _, build := range j.Spec.Builds {
					if !j.State().Final() {
						needs[build] = store.ForJobs
					} else if j.State() != job.Completed {
						needs[build] = max(needs[build], store.ForRetry)
					}
				}
			}
			return nil
		})
	}))
}
