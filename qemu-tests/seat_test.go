package qemutests

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/api"
	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

// seatStandIn speaks the link as a PC whose desktop comes from the head.
type seatStandIn struct {
	standIn
	session *yamux.Session
	control net.Conn
}

func (s standIn) sit() seatStandIn {
	encoded := s.token()
	token, err := link.ParseToken(encoded)
	public, private, _ := ed25519.GenerateKey(nil)
	key, failure := x509.MarshalPKIXPublicKey(public)
	s.Must(err, failure)
	certificate := tls.Certificate{Certificate: [][]byte{s.offer(link.Enrolment{Version: link.Version, Token: encoded, PublicKey: key}).Certificate}, PrivateKey: private}
	seat := seatStandIn{standIn: s}
	s.Must(s.host.Do(func() error {
		conn, err := link.DialKey(s.Context(), token.Addresses[0], token.Head, certificate)
		if err == nil {
			seat.session, err = yamux.Client(conn, link.Multiplexing())
		}
		return err
	}))
	s.T.Cleanup(func() { seat.session.Close() })
	seat.control, err = seat.open(link.Open{Purpose: link.Control})
	s.Must(err, wire.Send(seat.control, link.Hello{Hardware: link.Hardware{Arch: "amd64", CPUs: 1, Memory: quantity.GiB}}, nil))
	return seat
}

func (s seatStandIn) open(open link.Open) (net.Conn, error) {
	stream, err := s.session.Open()
	s.Must(err)
	_, err = link.Ask(stream, open)
	return stream, err
}

func (s seatStandIn) logIn(login link.Login) link.Admission {
	s.Must(wire.Send(s.control, link.FromNode{}, nil)) // a sign of life
	stream, err := s.open(link.Open{Purpose: link.Logins})
	s.Must(err, wire.Send(stream, login, nil))
	admission, _, err := wire.Receive[link.Admission](stream)
	s.Must(err)
	return admission
}

func statThrough(home net.Conn, name string) error {
	err := wire.Send(home, files.Request{Op: files.Stat, Path: name}, nil)
	reply, _, failure := wire.Receive[files.Reply](home)
	if reply.Errno() != 0 {
		return reply.Errno()
	}
	return errors.Join(err, failure)
}

func TestPromise7AHomeIsOpenOnlyForItsSession(t *testing.T) {
	t.Parallel()
	s := newStandIn(t)
	alice, bob := s.AddUser("alice"), s.AddUser("bob")
	s.AddUser("open")
	numbered := s.AddUser("61001") // which is alice's uid
	s.SetPasswords(map[string]string{"alice": "hers", "bob": "his", "open": "", "61001": "a pupil's", "root": "almighty"})
	alice.Write(".ssh/key", "")
	s.root.Shell("mkdir -p tree/usr/sbin tree/usr/lib/systemd; touch tree/usr/sbin/lightdm tree/usr/lib/systemd/systemd")
	s.KillHead()
	s.Serve("[[node]]\nname = 'pc'\ndesktop = 'school'\n"+standInConfig, lab.OwnNetwork()...)
	s.root.Run("room", "set", "lab", "grid")
	seat := s.sit()
	_, err := seat.open(link.Open{Purpose: link.Logins})
	s.Contains(err.Error(), "no desktop from the head")
	s.Contains(s.root.Try("doctor").Stdout, `there is no desktop "school" for amd64`)
	s.root.Run("image", "add", "--desktop", "--arch", "amd64", "school", "tree")

	for user, password := range map[string]string{"alice": "his", "root": "almighty", "open": "any", "guest": ""} {
		labtest.Equal(s.Room, "the answer to "+user, seat.logIn(link.Login{User: user, Password: password, Serial: 1}).Refusal, "Wrong name or password.")
	}
	admission := seat.logIn(link.Login{User: "alice", Password: "hers", Serial: 2})
	home, err := seat.open(link.Open{Purpose: link.Home, Attempt: admission.Files})
	s.Must(err, statThrough(home, alice.Home+"/.ssh/key"))
	labtest.Equal[error](s.Room, "another's home", statThrough(home, bob.Home), syscall.ENOENT)
	labtest.Equal(s.Room, "what bob hears at her locked screen", seat.logIn(link.Login{User: "bob", Password: "his"}).Refusal, "Someone else is logged in here.")
	labtest.Equal(s.Room, "the node's note", labtest.JSON[[]api.Node](s.root, "nodes")[0].Note, "alice is logged in")
	s.Contains(s.root.Try("node", "forget", standInName).Stderr, "alice is logged in")

	s.Must(wire.Send(seat.control, link.FromNode{Seat: link.SeatReport{Over: 2}}, nil))
	s.Until("her home to close", func() bool { return statThrough(home, alice.Home) != nil })
	for _, records := range []job.Attempt{admission.Files, {}} {
		_, err = seat.open(link.Open{Purpose: link.Home, Attempt: records})
		s.Contains(err.Error(), "the session is over")
	}

	s.Must(os.Remove(numbered.Home))
	labtest.Equal(s.Room, "the home of a name that is a number", seat.logIn(link.Login{User: "61001", Password: "a pupil's", Serial: 3}).Owner.Home, numbered.Home)
	s.Until("too many guesses", func() bool {
		return seat.logIn(link.Login{User: "alice", Serial: 4}).Refusal == "Too many wrong passwords; wait a minute."
	})
}
