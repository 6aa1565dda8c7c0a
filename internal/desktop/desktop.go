// Package desktop is the optional service in a PC's own Windows or Linux. It
// tells the head whether anyone uses the PC, and restarts it into the grid if
// nobody does. The PC has the last word, and doubt means that it is in use.
package desktop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	// Path is where the head takes reports.
	Path = "/desktop"
	// ReportEvery is how often a PC calls.
	ReportEvery = 10 * time.Second
	// MaxReport bounds a report, and its answer.
	MaxReport = 16 << 10
)

const (
	serviceName = "nightgrid-desktop"
	description = "Restarts this PC into the grid when its room is free and nobody uses it"
)

// Report goes to the head.
type Report struct {
	Cards []string `json:"cards"`
	// Occupied says why the PC must be left alone. It names no person.
	Occupied string `json:"occupied,omitempty"`
}

// Answer is the head's wish.
type Answer struct {
	Restart bool   `json:"restart,omitempty"`
	Card    string `json:"card,omitempty"` // to boot from
}

// System is what differs between Windows and Linux.
type System interface {
	// Sessions counts those of people, locked and disconnected ones too.
	Sessions(ctx context.Context) (int, error)
	Updating(ctx context.Context) (bool, error)
	// ReadVariable and WriteVariable reach UEFI's global variables. Nil deletes one.
	ReadVariable(name string) ([]byte, error)
	WriteVariable(name string, value []byte) error
	// Restart never forces a program to close.
	Restart(ctx context.Context) error
}

// Service is one PC's.
type Service struct {
	System
	Head string // HOST:PORT, or several with commas between
	// Idle is how long nobody must have used the PC.
	Idle time.Duration
	Log  *slog.Logger

	lastUsed time.Time
}

// Run reports until ctx ends.
func (s *Service) Run(ctx context.Context) {
	s.lastUsed = time.Now() // someone may just have switched it on
	for last := ""; ; {
		err := s.step(ctx)
		if text := fmt.Sprint(err); err != nil && text != last {
			s.Log.Warn("the PC stays as it is", "error", err)
		}
		last = fmt.Sprint(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(ReportEvery):
		}
	}
}

func (s *Service) occupied(ctx context.Context) (why string) {
	sessions, sessionsErr := s.Sessions(ctx)
	updating, err := s.Updating(ctx)
	switch {
	case sessionsErr != nil || err != nil:
		why = "its sessions or updates cannot be read"
		s.Log.Warn(why, "error", errors.Join(sessionsErr, err))
	case sessions > 0:
		why = "someone is logged in"
	case updating:
		why = "an update is running"
	case time.Since(s.lastUsed) < s.Idle:
		return "it was used or switched on a moment ago"
	default:
		return ""
	}
	s.lastUsed = time.Now()
	return why
}

func (s *Service) step(ctx context.Context) error {
	answer, err := s.report(ctx, s.occupied(ctx))
	if err != nil || !answer.Restart {
		return err
	}
	card, _ := net.ParseMAC(answer.Card)
	entry := networkEntry(s, card)
	if entry != nil {
		if err := s.WriteVariable(bootNext, entry); err != nil {
			s.Log.Warn("the boot order must have the network first", "error", err)
		}
	}
	// Once more, since someone may have sat down while the head answered.
	if why := s.occupied(ctx); why != "" {
		err = errors.New(why)
	} else {
		s.Log.Info("restarting into the grid")
		err = s.Restart(ctx)
	}
	if err != nil && entry != nil {
		err = errors.Join(err, s.WriteVariable(bootNext, nil))
	}
	return err
}

func (s *Service) report(ctx context.Context, occupied string) (answer Answer, err error) {
	report := Report{Occupied: occupied}
	cards, _ := net.Interfaces()
	for _, card := range cards {
		report.Cards = append(report.Cards, card.HardwareAddr.String())
	}
	body, _ := json.Marshal(report) // it holds only strings
	heads := strings.Split(s.Head, ",")
	for _, head := range heads {
		ctx, cancel := context.WithTimeout(ctx, ReportEvery/time.Duration(len(heads)))
		answer, err = post(ctx, head, body)
		if cancel(); err == nil {
			break
		}
	}
	return answer, err
}

func post(ctx context.Context, head string, body []byte) (answer Answer, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+head+Path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	// Past any web proxy that the school has set.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return answer, fmt.Errorf("reach the head at %s: %w", head, err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, MaxReport)).Decode(&answer); err != nil {
		return Answer{}, fmt.Errorf("%s is no head: %w", head, err)
	}
	return answer, nil
}
