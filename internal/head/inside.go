package head

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/account"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
)

// insider is a job that calls the API. Only its node vouches for it, so it may
// reach no more of its owner's files than that node does, and nothing that outlasts it but jobs.
type insider struct {
	attempt job.Attempt
	spec    *job.Spec
}

func (h *Head) serveInsiders(routes http.Handler) {
	h.serveCalls(h.insiders, 0, func(w http.ResponseWriter, r *http.Request, c *call) {
		if c.closed.Err() != nil {
			return
		}
		serve := routes
		if !mayAskFromJob(r) {
			serve = handler(func(http.ResponseWriter, *http.Request, caller) error { return errNotFromJob })
		}
		h.serveAs(c.caller, serve, w, r)
	})
}

var errNotFromJob = forbidden("that cannot be done from inside a job; run it on the head")

func mayAskFromJob(r *http.Request) bool {
	subject, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), "/")
	return subject == "jobs" || r.Method == http.MethodGet && subject != "logins"
}

// serveInsider hands a node's stream to the API, until ctx ends with the attempt.
func (h *Head) serveInsider(ctx context.Context, stream net.Conn, from *insider) {
	owner := from.spec.Owner
	release := h.calls.take(owner.UID)
	if release == nil {
		return
	}
	c := newCall(stream, release)
	defer c.Close()
	c.caller = caller{Credentials: account.Credentials{UID: owner.UID, GID: owner.GID, Groups: owner.Groups}, remote: true, inside: from}
	h.insiders.hand(c)
	select {
	case <-ctx.Done():
		_ = stream.SetDeadline(time.Unix(1, 0))
	case <-c.closed.Done():
	}
}

// confine gives a job that another submits the files of that one.
func (i *insider) confine(spec *job.Spec) error {
	if i == nil {
		return nil
	}
	for _, name := range spec.Exports {
		if !files.WithinAny(name, i.spec.Exports) {
			return fmt.Errorf("a job that job %d submits sees only that job's files, and %s is none of them; give that job --mount %[2]s", i.attempt.Job, name)
		}
	}
	spec.Exports, spec.Mounts = i.spec.Exports, i.spec.Mounts
	spec.Links = slices.Concat(i.spec.Links, slices.DeleteFunc(spec.Links, func(l job.Link) bool { return slices.Contains(i.spec.Links, l) }))
	return nil
}
