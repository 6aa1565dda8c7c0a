package head

import (
	"errors"
	"net/http"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
)

// All that a teacher's token can call, for its own room.
const (
	showRoomRoute = "GET /v1/rooms/{room}"
	giveBackRoute = "POST /v1/rooms/{room}/desktop"
)

const maxGiveBack = 24 * time.Hour

// asTeacher confines a call before it is passed on, so the head that leads need know nothing of teachers.
func asTeacher(own job.RoomName, serve http.HandlerFunc) http.Handler {
	refuse := func(w http.ResponseWriter, r *http.Request) {
		fail(w, r, forbidden("this link can only give the room "+string(own)+" back; ask an administrator for anything else"))
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/", refuse)
	for _, pattern := range []string{showRoomRoute, giveBackRoute} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if room.Normal(job.RoomName(r.PathValue("room"))) == own {
				serve(w, r)
			} else {
				refuse(w, r)
			}
		})
	}
	return routes
}

// teachersRoom checks the room for which a token is asked, if there is one.
func (h *Head) teachersRoom(who caller, asked api.NewLogin) (name job.RoomName, err error) {
	switch {
	case asked.Room == "":
	case !who.admin:
		err = forbidden("only root and the admin group may make a teacher's link; run it with sudo")
	default:
		h.journal.View(func(state *journal.State) { name, err = h.planner(state).findRoom(string(asked.Room)) })
	}
	return name, err
}

// giveBack never lets the grid have the room sooner than it would have.
func (h *Head) giveBack(r *http.Request, who caller) (described api.Room, err error) {
	if !who.admin || who.inside != nil {
		return described, forbidden("only an administrator or a teacher's link can give a room back")
	}
	asked, err := decode[api.GiveBack](r)
	if err != nil {
		return described, err
	} else if asked.Seconds < time.Minute.Seconds() || asked.Seconds > maxGiveBack.Seconds() {
		return described, badRequest(errors.New("a room is given back for a minute to a day; for longer, use `nightgrid room set`"))
	}
	change := api.RoomChange{Mode: room.Desktop, Seconds: asked.Seconds}
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		if old := p.override(room.Normal(job.RoomName(r.PathValue("room")))); old.Mode == room.Desktop || old.Mode == room.Off {
			if change.Seconds = max(change.Seconds, old.Until.Sub(p.now).Seconds()); old.Until.IsZero() {
				change.Seconds = 0
			}
		}
	})
	return h.setRoom(r.PathValue("room"), change)
}
