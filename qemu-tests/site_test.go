package qemutests

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

// member is a head, a witness or a gateway, on a machine of its own.
type member struct {
	labtest.Room
	config  string
	options []string
}

func (m member) start() { m.Serve(m.config, m.options...) }

// die leaves the others with silence, as a power cut does.
func (m member) die() {
	m.Must(m.Mute(lab.Switch))
	m.KillHead()
}

func (m member) revive() {
	m.Must(m.Unmute(lab.Switch))
	m.start()
}

// site is the heads of one grid. Its Room is the first one's.
type site struct {
	labtest.Room
	members []member
}

func newSite(r labtest.Room, program, config string) *site {
	r.HeadProgram = filepath.Join(programs, program)
	first := member{r, config, r.Listening()}
	first.start()
	return &site{r, []member{first}}
}

func (s *site) join(at labtest.Room, config string, options ...string) member {
	at.HeadProgram = s.HeadProgram
	m := member{at, config, append(options, "--join", strings.TrimSpace(s.Root().Run("head", "token")))}
	m.start()
	s.members = append(s.members, m)
	return m
}

// gather adds a second head with the given config, and a witness.
func (s *site) gather(config ...string) {
	second, witness := s.FurtherHead(2), s.FurtherHead(3)
	s.join(second, strings.Join(config, ""), append(second.Listening(), "--name", "second")...)
	s.join(witness, "", append(witness.Listening(), "--name", "witness", "--witness")...)
	s.settle()
}

// settle waits until every member has all that the leader has.
func (s *site) settle() {
	s.Until("the members to catch up", func() bool {
		heads, _ := s.Client.Heads(s.T.Context())
		return len(heads) == len(s.members) && !slices.ContainsFunc(heads, func(h api.Head) bool { return h.State != api.Leading && h.State != api.Following })
	})
}

func (s *site) leader() (leader member) {
	s.Until("a head to lead", func() bool {
		for _, m := range s.members {
			ctx, cancel := context.WithTimeout(s.T.Context(), time.Second)
			heads, _ := m.Client.Heads(ctx)
			cancel()
			if at := slices.IndexFunc(heads, func(h api.Head) bool { return h.State == api.Leading }); at >= 0 {
				leader = s.members[at]
				return true
			}
		}
		return false
	})
	return leader
}

func (s *site) besides(m member) []member {
	return slices.DeleteFunc(slices.Clone(s.members), func(other member) bool { return other.Classroom == m.Classroom })
}
