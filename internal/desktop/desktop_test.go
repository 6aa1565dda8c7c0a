package desktop

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

const card = "52:54:00:00:00:01"

func option(address string, nodes ...byte) []byte {
	hardware, _ := net.ParseMAC(address)
	path := slices.Concat([]byte{3, 11, 37, 0}, hardware, make([]byte, 27))
	for _, subtype := range nodes {
		path = append(path, 3, subtype, 4, 0)
	}
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte{1, 0, 0, 0}, uint16(len(path))), []byte("P\x00X\x00E\x00\x00\x00"), path)
}

// pc stands for Windows or Linux.
type pc struct {
	sessions  []int // at each look
	unknown   error
	updating  bool
	variables map[string][]byte
	restarted bool
}

func (p *pc) Sessions(context.Context) (count int, err error) {
	if len(p.sessions) > 0 {
		count, p.sessions = p.sessions[0], p.sessions[1:]
	}
	return count, p.unknown
}
func (p *pc) Updating(context.Context) (bool, error)        { return p.updating, nil }
func (p *pc) ReadVariable(name string) ([]byte, error)      { return p.variables[name], nil }
func (p *pc) WriteVariable(name string, value []byte) error { p.variables[name] = value; return nil }
func (p *pc) Restart(context.Context) error                 { p.restarted = true; return nil }

func TestPromise1ThePCHasTheLastWord(t *testing.T) {
	head := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(Answer{Restart: true, Card: card})
	}))
	defer head.Close()
	for name, p := range map[string]*pc{
		"unattended": {}, "logged in": {sessions: []int{1, 1}}, "logs in at the last moment": {sessions: []int{0, 1}},
		"has just logged out": {sessions: []int{1, 0}}, "unknown": {unknown: errors.New("no logind")}, "updating": {updating: true},
	} {
		const ipv4, ipv6, uri = 12, 13, 24
		p.variables = map[string][]byte{
			"BootOrder": {0, 0, 1, 0, 2, 0, 3, 0, 0x1a, 0}, "Boot0000": []byte("Windows"), "Boot0001": option("52:54:00:00:00:02", ipv4),
			"Boot0002": option(card, ipv6), "Boot0003": option(card, ipv4, uri), "Boot001A": option(card, ipv4),
		}
		s := &Service{System: p, Head: strings.TrimPrefix(head.URL, "http://"), Idle: time.Minute, Log: slog.New(slog.DiscardHandler)}
		err := s.step(t.Context())
		if want := map[string]string{"unattended": "\x1a\x00"}[name]; p.restarted != (want != "") || string(p.variables[bootNext]) != want {
			t.Errorf("%s: restarted = %t with BootNext %q (%v), want BootNext %q", name, p.restarted, p.variables[bootNext], err, want)
		}
	}
}

func TestWhoCountsAsPresent(t *testing.T) {
	const active, connected, connecting, disconnected, listening = 0, 1, 2, 4, 6
	for session, want := range map[windowsSession]int{
		{ID: 0, State: disconnected}: 0, {ID: 1, State: connected}: 0, {ID: 65536, State: listening}: 0,
		{ID: 1, State: active, User: "locked or not"}: 1, {ID: 2, State: disconnected, User: "switched away"}: 1,
		{ID: 1, State: connecting}: 1, {ID: 1, State: connected, Unread: true}: 1,
	} {
		if got := countWindows([]windowsSession{session}); got != want {
			t.Errorf("countWindows(%+v) = %d, want %d", session, got, want)
		}
	}
	if !windowsUpdating([]string{"svchost.exe", "TiWorker.exe"}) || windowsUpdating([]string{"svchost.exe", "LogonUI.exe"}) {
		t.Error("windowsUpdating goes by the wrong programs")
	}
	if got := countLogind("Class=greeter\n\nClass=manager\n\nClass=user\n\nClass=lock-screen\n\nClass=invented\n"); got != 3 {
		t.Errorf("countLogind = %d, want 3", got)
	}
}

func FuzzBootsFrom(f *testing.F) {
	f.Add(option(card, 12))
	f.Fuzz(func(t *testing.T, option []byte) {
		hardware, _ := net.ParseMAC(card)
		if boots, _ := bootsFrom(option, hardware); boots && !strings.Contains(string(option), string(hardware)) {
			t.Errorf("%x does not name the card", option)
		}
	})
}
