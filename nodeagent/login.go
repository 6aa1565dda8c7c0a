package nodeagent

import (
	"context"
	"os"
	"time"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/desk"
)

func (s *showing) answer(ctx context.Context, call desk.Call) {
	if isUnlocking := call.Hook == link.Authenticating && s.now().loggedIn; !call.FromRoot && !isUnlocking {
		call.Answer(link.Admission{Refusal: "Only the login screen may ask that."})
		return
	}
	switch call.Hook {
	case link.Authenticating:
		admission, home := s.logIn(ctx, call.Login)
		call.Answer(admission, home...)
		return
	case link.Greeted:
		if s.now().loggedIn && !s.endsAt.IsZero() { // the session has closed, and the PC is not on its way down
			s.endsAt = time.Now()
		}
		s.update(func(state *seatState) { state.Greeting, state.Failure = true, "" })
		time.AfterFunc(settledAfter, s.recount)
	case link.Opened:
		s.endsAt = time.Time{}
	case link.Closed:
		s.endsAt = time.Now().Add(windDown)
	}
	call.Answer(link.Admission{})
}

func (s *showing) logIn(ctx context.Context, login link.Login) (link.Admission, []*os.File) {
	if s.now().loggedIn && !s.endsAt.IsZero() {
		return link.Admission{Refusal: "The last session is ending. Try again in a moment."}, nil
	} else if s.now().loggedIn {
		return link.Admission{Refusal: s.ask(ctx, login).Refusal}, nil
	}
	s.serial++
	login.Serial = s.serial
	admission := s.ask(ctx, login)
	var home []*os.File
	if admission.Files != (job.Attempt{}) {
		s.home = s.fileClient(link.Open{Purpose: link.Home, Attempt: admission.Files})
		if _, tree, err := mount.Files(s.home); err != nil {
			admission = link.Admission{Refusal: "Your home could not be mounted: " + err.Error()}
		} else {
			home = append(home, tree)
		}
	}
	s.endsAt = time.Now().Add(openWithin)
	s.update(func(state *seatState) {
		if state.loggedIn = admission.Refusal == ""; !state.loggedIn {
			state.Over = s.serial
		}
	})
	return admission, home
}

func (s *showing) ask(ctx context.Context, login link.Login) (admission link.Admission) {
	ctx, cancel := context.WithTimeout(ctx, link.Patience)
	defer cancel()
	stream, err := s.uplink.open(ctx, link.Open{Purpose: link.Logins})
	if err == nil {
		defer stream.Close()
		_ = stream.SetDeadline(time.Now().Add(loginPatience))
		if err = wire.Send(stream, login, nil); err == nil {
			admission, _, err = wire.Receive[link.Admission](stream)
		}
	}
	if err != nil {
		return link.Admission{Refusal: "The server does not answer. Try again in a minute."}
	}
	return admission
}

// closeHome waits, for as long as the head is away, until all that was saved is on its disk.
func (s *showing) closeHome() {
	if s.home != nil {
		if err := s.home.Sync(); err != nil {
			s.log.Warn("a session's files may not be whole", "error", err)
		}
		s.home.Close()
	}
}
