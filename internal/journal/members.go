package journal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

// Role is what a member does besides keeping a copy of the journal.
type Role string

// The roles.
const (
	Head    Role = "head"    // votes, and can lead
	Witness Role = "witness" // only votes
	Gateway Role = "gateway" // boots one room, and does neither
)

// Member is one of the machines that keep the journal. A site with one head lists none.
type Member struct {
	ID        job.HeadID `cbor:"1,keyasint"`
	Name      string     `cbor:"2,keyasint"`
	Role      Role       `cbor:"3,keyasint"`
	Addresses []string   `cbor:"4,keyasint"`
	Order     int        `cbor:"5,keyasint"` // of joining
	Leaving   bool       `cbor:"6,keyasint,omitempty"`
	Gone      bool       `cbor:"7,keyasint,omitempty"` // and never to be heard again
}

// Roll lists the members that are not gone, the oldest first.
func (s *State) Roll() []Member {
	roll := slices.SortedFunc(maps.Values(s.Members), func(a, b Member) int { return cmp.Compare(a.Order, b.Order) })
	return slices.DeleteFunc(roll, func(m Member) bool { return m.Gone })
}

// Epoch is one run of the journal, from its start, a promotion or a restore to the next.
type Epoch struct {
	Key link.Fingerprint `cbor:"1,keyasint"`
	// Secret shows the members of this epoch that a later one has begun.
	Secret string `cbor:"2,keyasint"`
	// Once it has ended, Addresses are where those were.
	Ended     time.Time `cbor:"3,keyasint,omitzero"`
	Addresses []string  `cbor:"4,keyasint,omitempty"`
}

// Document is a text that every member needs, such as the config. With no Path, it is deleted.
type Document struct {
	Name DocumentName `cbor:"1,keyasint"`
	Path string       `cbor:"2,keyasint,omitempty"`
	Text string       `cbor:"3,keyasint,omitempty"`
	From job.HeadID   `cbor:"4,keyasint,omitempty"`
}

// DocumentName tells documents apart.
type DocumentName string

// Raft takes no empty name.
const serverPrefix = "head"

func serverOf(id job.HeadID) (raft.ServerID, raft.ServerAddress) {
	return raft.ServerID(serverPrefix + id), raft.ServerAddress(serverPrefix + id)
}

func headOf[Name ~string](server Name) job.HeadID {
	return job.HeadID(server[min(len(server), len(serverPrefix)):])
}

func alone() raft.Configuration {
	id, address := serverOf(job.FirstHead)
	return raft.Configuration{Servers: []raft.Server{{ID: id, Address: address}}}
}

// Seats lists those to whom the log is sent, and whether each has a vote.
func (j *Journal) Seats() map[job.HeadID]bool {
	seats := map[job.HeadID]bool{}
	for _, server := range j.raft.GetConfiguration().Configuration().Servers {
		seats[headOf(server.ID)] = server.Suffrage == raft.Voter
	}
	return seats
}

// Seat has the leader send the log to a member. One that is far behind must not vote yet, or commits would wait for it.
func (j *Journal) Seat(member job.HeadID, votes bool) error {
	id, address := serverOf(member)
	if votes {
		return j.raft.AddVoter(id, address, 0, electionTimeout).Error()
	}
	return j.raft.AddNonvoter(id, address, 0, electionTimeout).Error()
}

// Unseat reverses Seat.
func (j *Journal) Unseat(member job.HeadID) error {
	id, _ := serverOf(member)
	return j.raft.RemoveServer(id, 0, electionTimeout).Error()
}
