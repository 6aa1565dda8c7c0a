package swarm

import (
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

const (
	maxTracked = 1 << 17 // chunks: 16 GiB in use at once
	maxHolders = 64      // of one chunk in one room
)

// Secret is shared by the head and one node.
type Secret [sha256.Size]byte

func (s *Secret) ticket(name job.Digest, borrower link.Fingerprint) chunk.Ticket {
	mac := hmac.New(sha256.New, s[:])
	mac.Write(append(name[:], borrower[:]...))
	return chunk.Ticket(mac.Sum(nil))
}

// Member is a node, for as long as it is connected to the head.
type Member struct {
	Room    job.RoomName
	Address string
	Key     link.Fingerprint
	Secret  Secret
	Gone    atomic.Bool
}

// Tracker is the head's memory of who has asked for which chunk.
type Tracker struct {
	mu      sync.Mutex
	holders *simplelru.LRU[roomChunk, []*Member]
	turn    int
}

type roomChunk struct {
	room job.RoomName
	name job.Digest
}

// NewTracker knows of no chunk.
func NewTracker() *Tracker {
	holders, _ := simplelru.NewLRU[roomChunk, []*Member](maxTracked, nil)
	return &Tracker{holders: holders}
}

// Refer names the neighbour that a member should ask, or nil for the head.
//
// A chunk's holders form a binary tree in the order in which they asked. So
// nobody serves it more than twice, and no two nodes can wait for each other.
func (t *Tracker) Refer(asker *Member, name job.Digest) *chunk.Referral {
	lender := t.choose(asker, roomChunk{asker.Room, name})
	if lender == nil {
		return nil
	}
	return &chunk.Referral{Address: lender.Address, Key: lender.Key, Ticket: lender.Secret.ticket(name, asker.Key)}
}

func (t *Tracker) choose(asker *Member, key roomChunk) *Member {
	t.mu.Lock()
	defer t.mu.Unlock()
	holders, _ := t.holders.Get(key)
	holders = slices.DeleteFunc(holders, func(m *Member) bool { return m.Gone.Load() })
	at := slices.Index(holders, asker)
	if at < 0 && len(holders) < maxHolders {
		at, holders = len(holders), append(holders, asker)
	}
	t.holders.Add(key, holders)
	switch at {
	case 0:
		return nil
	case -1: // the leaves take turns
		t.turn++
		return holders[maxHolders/2+t.turn%(maxHolders/2)]
	}
	return holders[(at-1)/2]
}
