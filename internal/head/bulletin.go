package head

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"nightgrid/images"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
	"nightgrid/internal/room"
)

const (
	bulletinEvery = 500 * time.Millisecond
	// awayAfter is when a member that has not answered counts as away.
	awayAfter = 2 * time.Second
)

const (
	bulletinCall members.Call[bulletin, status]             = "bulletin"
	announceCall members.Call[journal.Member, members.None] = "announce"
)

// bulletin is what the leader tells each member, besides the log.
type bulletin struct {
	Applied uint64                     `cbor:"1,keyasint"`
	Now     time.Time                  `cbor:"2,keyasint,omitzero"` // if its clock can be trusted
	Kits    map[images.Arch]kitVersion `cbor:"3,keyasint,omitempty"`
	// PowerCutNoted names the boot of the member's machine before which it lost power.
	PowerCutNoted string `cbor:"4,keyasint,omitempty"`
}

// status answers a bulletin.
type status struct {
	Term      journal.Term `cbor:"1,keyasint"`
	Applied   uint64       `cbor:"2,keyasint"`
	Addresses []string     `cbor:"3,keyasint"`
	PowerCut  string       `cbor:"4,keyasint,omitempty"`
	// Needed are the rooms that classes have now, by its clock and its timetables.
	Needed    []job.RoomName                 `cbor:"5,keyasint,omitempty"`
	Overrides map[job.RoomName]room.Override `cbor:"6,keyasint,omitempty"` // that the journal lacks
	Trouble   string                         `cbor:"7,keyasint,omitempty"`
	Behind    bool                           `cbor:"8,keyasint,omitempty"` // its history is
}

// hearsay is what the leader has last heard of each member.
type hearsay struct {
	mu      sync.Mutex
	members map[job.HeadID]report
}

type report struct {
	status
	heard, since time.Time // since when it has answered without a break
	caughtUp     bool
	noted        string
}

func (r report) present() bool { return time.Since(r.heard) < awayAfter }

// hasFiles is false after a power cut until the jobs that it may have hurt are dealt with.
func (r report) hasFiles() bool { return r.present() && r.PowerCut == "" }

func (s *hearsay) of(id job.HeadID) report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[id]
}

func (s *hearsay) all() map[job.HeadID]report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.members)
}

func (s *hearsay) put(id job.HeadID, r report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[job.HeadID]report{}
	}
	s.members[id] = r
}

// address keeps a member informed, until ctx ends.
func (h *Head) address(ctx context.Context, id job.HeadID) {
	defer h.council.hearsay.put(id, report{})
	var last report
	for applied := uint64(0); ctx.Err() == nil; {
		b := bulletin{Now: h.trustedNow(), Kits: h.boot.parts.versions(), PowerCutNoted: last.noted}
		_, b.Applied = h.journal.Progress()
		asked := time.Now()
		asking, answered := context.WithTimeout(ctx, awayAfter)
		s, err := bulletinCall.Ask(asking, &h.council.network, id, b)
		if answered(); err == nil {
			h.journal.Vouch(id, s.Term, asked)
			if !last.present() {
				last.since = asked
				h.roster.changes.Add(1)
			}
			last.status, last.heard, last.caughtUp = s, time.Now(), applied > 0 && s.Applied >= applied
			h.council.hearsay.put(id, last)
			if h.heed(id, s, last.noted) == nil {
				last.noted = s.PowerCut
			}
		}
		applied = b.Applied
		pause(ctx, bulletinEvery)
	}
}

func pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}

// heed stores what a member knows and the journal does not.
func (h *Head) heed(id job.HeadID, s status, noted string) error {
	if m, _ := h.member(id); slices.Equal(m.Addresses, s.Addresses) && (s.PowerCut == "" || s.PowerCut == noted) && len(s.Overrides) == 0 {
		return nil
	}
	return h.journal.Update(func(tx *journal.Tx) error {
		if m, known := tx.Members[id]; known && !slices.Equal(m.Addresses, s.Addresses) {
			m.Addresses = s.Addresses
			tx.Do(journal.Change{Member: &m})
		}
		if s.PowerCut != "" && s.PowerCut != noted {
			h.afterPowerCut(tx, id)
		}
		for name, override := range s.Overrides {
			if record := tx.Rooms[name]; override.Since.After(record.Override.Since) {
				record.Name, record.Override = name, override
				tx.Do(journal.Change{Room: &record})
			}
		}
		return nil
	})
}

func (h *Head) hearBulletin(_ context.Context, b bulletin) (status, error) {
	if b.PowerCutNoted == h.bootID && h.council.lostPower.Swap(false) {
		h.warn("mark the head as running", h.dir.markRunning())
	}
	s := h.status()
	if s.Applied >= b.Applied && !h.council.current.Load() {
		h.adoptLeases()
		h.council.current.Store(true)
	}
	h.compareClock(b.Now)
	h.copyKits(b.Kits)
	return s, nil
}

func (h *Head) status() (s status) {
	s.Term, s.Applied = h.journal.Progress()
	s.Addresses, s.Behind = h.ownAddresses(), h.is(journal.Head) && h.history.IsBehind()
	if h.council.lostPower.Load() {
		s.PowerCut = h.bootID
	}
	h.journal.View(func(state *journal.State) {
		p := h.planner(state)
		for _, finding := range p.findings {
			if finding.Code == configRefused {
				s.Trouble = finding.Cause + "; " + finding.Next
			}
		}
		if h.is(journal.Head) && p.clockDoubt == "" {
			s.Needed = p.neededRooms()
		}
		s.Overrides = h.unsavedOverrides.notIn(state)
	})
	return s
}

// announce is for a member that no leader reaches, since its address may have changed. It is also how one learns of its removal.
func (h *Head) announce() {
	if r := h.reign(); r.led && h.council.current.Load() || r.term != 0 {
		return
	}
	self := journal.Member{ID: h.self(), Addresses: h.ownAddresses()}
	var calls sync.WaitGroup
	for _, m := range h.others() {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(h.ctx, awayAfter)
			defer cancel()
			if _, err := announceCall.Ask(ctx, &h.council.network, m.ID, self); errors.Is(err, members.ErrRemoved) {
				h.retire(members.ErrRemoved.Error())
			}
		})
	}
	calls.Wait()
}

func (h *Head) hearAnnouncement(_ context.Context, m journal.Member) (members.None, error) {
	h.council.announced.Store(m.ID, m.Addresses)
	return members.None{}, nil
}
