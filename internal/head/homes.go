package head

import (
	"context"
	"net"

	"nightgrid/internal/files/export"
	"nightgrid/internal/job"
)

func (h *Head) openHostImage() (net.Conn, error) {
	return h.files.OpenImage("/", h.settings().site.ImageView())
}

func (h *Head) unlessElsewhere(err error) error { return err }

func (h *Head) openFiles(_ context.Context, spec *job.Spec, view export.View) (net.Conn, error) {
	return h.files.Open(spec.Owner, view)
}

func (h *Head) locate(_ context.Context, _ caller, spec *job.Spec) (err error) {
	spec.Exports, err = h.settings().site.Exports(spec)
	return err
}

func (h *Head) headsAway() []job.HeadID { return nil }
