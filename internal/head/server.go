package head

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
)

func (h *Head) routes() http.Handler {
	routes := http.NewServeMux()
	for pattern, handler := range h.handlers() {
		routes.Handle(pattern, handler)
	}
	return routes
}

func (h *Head) handlers() map[string]handler {
	all := map[string]handler{
		"POST /v1/jobs": withBody(h.submit),
		"GET /v1/jobs":  h.listJobs,
		"GET /v1/jobs/{job}": onJob(func(r *http.Request, who caller, ref job.Ref) (api.Detail, error) {
			return h.getJob(r.Context(), who, ref, flag(r, "wait"))
		}),
		"POST /v1/jobs/{job}/cancel": onJob(func(_ *http.Request, who caller, ref job.Ref) (api.Detail, error) { return h.cancelJob(who, ref) }),
		"POST /v1/jobs/{job}/retry": onJob(func(r *http.Request, who caller, ref job.Ref) (api.Retried, error) {
			return h.retryJob(who, ref, flag(r, "afresh"))
		}),
		"POST /v1/jobs/{job}/hold": onJob(func(_ *http.Request, who caller, ref job.Ref) (api.None, error) {
			return api.None{}, h.holdJob(who, ref, true)
		}),
		"POST /v1/jobs/{job}/release": onJob(func(_ *http.Request, who caller, ref job.Ref) (api.None, error) {
			return api.None{}, h.holdJob(who, ref, false)
		}),
		"GET /v1/jobs/{job}/why": onJob(func(_ *http.Request, who caller, ref job.Ref) (api.Why, error) { return h.why(who, ref) }),
		"GET /v1/usage": reply(func(r *http.Request, who caller) ([]api.Usage, error) {
			return h.listUsage(who, r.FormValue("from"), r.FormValue("to"))
		}),
		"GET /v1/history": reply(func(_ *http.Request, who caller) ([]api.Ran, error) { return h.listHistory(who) }),
		"PUT /v1/jobs/{job}/input": func(w http.ResponseWriter, r *http.Request, who caller) error {
			return onJob(func(r *http.Request, who caller, ref job.Ref) (api.None, error) {
				return api.None{}, h.putInput(w, r, who, ref)
			})(w, r, who)
		},
		"DELETE /v1/jobs/{job}/output": onJob(func(_ *http.Request, who caller, ref job.Ref) (api.None, error) {
			return api.None{}, h.deleteOutput(who, ref)
		}),
		"GET /v1/jobs/{job}/output": func(w http.ResponseWriter, r *http.Request, who caller) error {
			ref, err := job.ParseRef(r.PathValue("job"))
			if err != nil {
				return badRequest(err)
			}
			return h.serveOutput(w, r, who, ref)
		},
		"GET /v1/nodes": reply(func(*http.Request, caller) ([]api.Node, error) { return h.listNodes(), nil }),
		"GET /v1/nodes/{node}/log": forAdmins(reply(func(r *http.Request, _ caller) ([]api.LogLine, error) {
			return h.nodeLog(r.PathValue("node"))
		})),
		"POST /v1/nodes/{node}/{action}": forAdmins(reply(func(r *http.Request, _ caller) (node api.Node, err error) {
			change, err := decode[api.NodeChange](r)
			if err != nil {
				return node, err
			}
			return h.changeNode(r.PathValue("node"), api.NodeAction(r.PathValue("action")), change)
		})),
		"POST /v1/inventory": forAdmins(withBody(h.importInventory)),
		"GET /v1/doctor": forAdmins(reply(func(r *http.Request, _ caller) ([]api.Finding, error) {
			return h.doctor(r.Context(), flag(r, "quick")), nil
		})),
		"GET /v1/rooms": reply(func(*http.Request, caller) ([]api.Room, error) { return h.listRooms(), nil }),
		"GET /v1/rooms/{room}/lessons": reply(func(r *http.Request, _ caller) ([]room.Span, error) {
			return h.planRoom(r.Context(), r.PathValue("room"), r.FormValue("from"), r.FormValue("to"))
		}),
		"POST /v1/rooms/{room}": forAdmins(reply(func(r *http.Request, _ caller) (changed api.Room, err error) {
			change, err := decode[api.RoomChange](r)
			if err != nil {
				return changed, err
			}
			return h.setRoom(r.PathValue("room"), change)
		})),
		"POST /v1/clock":  forAdmins(withBody(h.confirmClock)),
		"POST /v1/tokens": forAdmins(withBody(h.joinToken)),
		"GET /v1/backup":  forRoot(h.serveBackup),
	}
	maps.Copy(all, h.imageRoutes())
	maps.Copy(all, h.loginRoutes())
	maps.Copy(all, h.memberRoutes())
	maps.Copy(all, h.overviewRoutes())
	maps.Copy(all, h.runningRoutes())
	maps.Copy(all, h.stepRoutes())
	return all
}

// handler writes nothing if it fails.
type handler func(http.ResponseWriter, *http.Request, caller) error

func (handle handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	r.Body = http.MaxBytesReader(w, r.Body, api.MaxRequest)
	who, _ := r.Context().Value(callerKey{}).(caller)
	err := handle(w, r, who)
	if err == nil {
		return
	}
	refusal, refused := errors.AsType[*api.Error](err)
	switch {
	case refused:
	case errors.Is(err, journal.ErrClosed) || errors.Is(err, journal.ErrNotLeading) || r.Context().Err() != nil:
		refusal = &api.Error{Status: http.StatusServiceUnavailable, Message: err.Error()}
	default:
		refusal = &api.Error{Status: http.StatusInternalServerError, Message: err.Error()}
	}
	w.WriteHeader(refusal.Status)
	_ = json.NewEncoder(w).Encode(refusal)
}

func badRequest(why error) error {
	return &api.Error{Status: http.StatusBadRequest, Message: why.Error()}
}

func flag(r *http.Request, name string) bool { return r.URL.Query().Get(name) == "true" }

func reply[Reply any](answer func(*http.Request, caller) (Reply, error)) handler {
	return func(w http.ResponseWriter, r *http.Request, who caller) error {
		value, err := answer(r, who)
		if err == nil {
			_ = json.NewEncoder(w).Encode(value) // the caller has gone
		}
		return err
	}
}

func decode[Request any](r *http.Request) (request Request, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return request, &api.Error{Status: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("a request can have %d MiB; put long lists in a file", api.MaxRequest>>20)}
	} else if err != nil {
		return request, badRequest(fmt.Errorf("the request cannot be read: %w; use a command of the same release as the head", err))
	}
	return request, nil
}

func withBody[Request, Reply any](answer func(context.Context, caller, Request) (Reply, error)) handler {
	return reply(func(r *http.Request, who caller) (none Reply, err error) {
		request, err := decode[Request](r)
		if err != nil {
			return none, err
		}
		return answer(r.Context(), who, request)
	})
}

func onJob[Reply any](answer func(*http.Request, caller, job.Ref) (Reply, error)) handler {
	return reply(func(r *http.Request, who caller) (none Reply, err error) {
		ref, err := job.ParseRef(r.PathValue("job"))
		if err != nil {
			return none, badRequest(err)
		}
		return answer(r, who, ref)
	})
}

func forAdmins(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request, who caller) error {
		if who.inside != nil {
			return errNotFromJob
		}
		if !who.admin {
			return forbidden("only root and the admin group may do that; run it with sudo")
		}
		return handle(w, r, who)
	}
}

// forRoot guards what reaches beyond running the grid, such as all users' environments.
func forRoot(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request, who caller) error {
		if who.inside != nil {
			return errNotFromJob
		}
		if who.UID != 0 && int(who.UID) != os.Geteuid() {
			return forbidden("only root may do that; run it with sudo")
		}
		return handle(w, r, who)
	}
}
