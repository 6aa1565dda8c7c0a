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

func (m member) die() { m.Must(m.Die()) }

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
	options, err := s.AddMember(s.Context(), at.Classroom, config, options...)
	s.Must(err)
	m := member{at, config, options}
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

func (s *site) settle() {
	_, err := s.AwaitMembers(s.Context(), len(s.members))
	s.Must(err)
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
