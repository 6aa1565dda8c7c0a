package head

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"

	"nightgrid/internal/account"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
)

// forwardedCaller is a caller for whom another member vouches.
type forwardedCaller struct {
	Credentials account.Credentials `cbor:"1,keyasint"`
	Name        string              `cbor:"2,keyasint"`
	Admin       bool                `cbor:"3,keyasint,omitempty"`
	Remote      bool                `cbor:"4,keyasint,omitempty"`
	Head        job.HeadID          `cbor:"5,keyasint,omitempty"`
}

var (
	errNoMajority = &api.Error{Status: api.StatusNoMajority, Message: "this head has no majority, so it takes no decisions; " + noMajorityAdvice}
	errUsersHere  = forbidden("a witness or a gateway does not know the site's users; run this on a head, or use `nightgrid login`")
)

func fail(w http.ResponseWriter, r *http.Request, err error) {
	handler(func(http.ResponseWriter, *http.Request, caller) error { return err }).ServeHTTP(w, r)
}

// lead serves a call here, or has the leader serve it. It is cut off when the leader changes, and the client asks again.
func (h *Head) lead(who caller, routes http.Handler, w http.ResponseWriter, r *http.Request) {
	current := h.reign()
	setsRoom := r.Method == http.MethodPost && strings.HasPrefix(r.URL.Path, "/v1/rooms/")
	if !setsRoom { // no election may stand between a teacher and the room
		current = h.awaitLeader(r.Context())
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(current.ctx, cancel)()
	r = r.WithContext(ctx)
	switch waits := flag(r, "wait") || flag(r, "follow") || r.Method == http.MethodPut; {
	case !h.is(journal.Head) && who.UID != 0:
		fail(w, r, errUsersHere)
	case current.term != 0 || r.URL.Path == promotePath:
		routes.ServeHTTP(w, r)
	case current.led:
		h.forward(who, current.leader, w, r)
	case waits:
		fail(w, r, journal.ErrNotLeading)
	case r.Method == http.MethodGet || setsRoom:
		w.Header().Set(api.NoticeHeader, "this head has no majority, and may not know the latest")
		routes.ServeHTTP(w, r)
	default:
		fail(w, r, errNoMajority)
	}
}

func (h *Head) forward(who caller, leader job.HeadID, w http.ResponseWriter, r *http.Request) {
	owner, err := h.accounts.Owner(r.Context(), who.Credentials)
	if err = errors.Join(err, members.Attach(r.Header, forwardedCaller{who.Credentials, owner.Name, who.admin, who.remote, who.head})); err != nil {
		fail(w, r, err)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 can
	(&httputil.ReverseProxy{
		Transport: &h.council.network.Transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite:      func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", members.Host(leader) },
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) { fail(w, r, journal.ErrNotLeading) },
	}).ServeHTTP(w, r)
}

func (h *Head) serveForwarded(w http.ResponseWriter, r *http.Request) {
	from, err := members.Attached[forwardedCaller](r.Header)
	var owner job.Owner
	if err == nil {
		owner, err = h.accounts.Owner(r.Context(), from.Credentials)
	}
	if err == nil && owner.Name != from.Name {
		err = forbidden("your user id is " + owner.Name + " on the head that leads; give each user the same id on every head")
	} else if err == nil && h.awaitLeader(r.Context()).term == 0 {
		err = journal.ErrNotLeading
	}
	if err != nil {
		fail(w, r, err)
		return
	}
	h.serveAs(caller{Credentials: from.Credentials, admin: from.Admin, remote: from.Remote, head: from.Head}, h.api, w, r)
}
