package journal

import (
	"maps"
	"net/netip"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/mac"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// Machine is a node that the head has agreed to use. The cbor field numbers
// here and below are on disk: never reuse one.
type Machine struct {
	Name     job.NodeName  `cbor:"1,keyasint"`
	MAC      mac.Address   `cbor:"2,keyasint,omitzero"` // none for a machine that joined with a token
	Drained  bool          `cbor:"3,keyasint,omitempty"`
	Hardware link.Hardware `cbor:"4,keyasint,omitzero"`
	// Key is that of its latest enrolment. No other certificate is accepted.
	Key     link.Fingerprint `cbor:"5,keyasint,omitzero"`
	Room    job.RoomName     `cbor:"6,keyasint,omitempty"`
	Fixed   bool             `cbor:"7,keyasint,omitempty"`  // a person chose its lease's address
	Relayed bool             `cbor:"8,keyasint,omitempty"`  // the head's broadcasts do not reach it
	WalkIn  time.Time        `cbor:"9,keyasint,omitzero"`   // when someone last took it back
	Faulty  bool             `cbor:"10,keyasint,omitempty"` // the head has drained it
	// TPM is the key with which its TPM first signed, and must ever after.
	TPM link.Fingerprint `cbor:"11,keyasint,omitzero"`
	// Gateway boots it, if no head does.
	Gateway job.HeadID `cbor:"12,keyasint,omitempty"`
	Session *Session   `cbor:"13,keyasint,omitempty"`
}

// Session is someone who is logged in at a PC whose desktop comes from the head.
type Session struct {
	Serial uint64    `cbor:"1,keyasint"` // of the node's login
	Owner  job.Owner `cbor:"2,keyasint"`
	// Files names the records of its home, and Head has that. A guest has neither.
	Files job.Attempt `cbor:"3,keyasint,omitzero"`
	Head  job.HeadID  `cbor:"4,keyasint,omitempty"`
	Build job.Digest  `cbor:"5,keyasint"` // of its desktop, which is kept for it
}

// Room is what the config does not say of one.
type Room struct {
	Name     job.RoomName  `cbor:"1,keyasint"`
	Override room.Override `cbor:"2,keyasint,omitzero"`
	Usage    Usage         `cbor:"3,keyasint,omitzero"`
}

// Usage is what a room has given and cost.
type Usage struct {
	CoreHours    float64 `cbor:"1,keyasint"`
	PoweredHours float64 `cbor:"2,keyasint"`
	WattHours    float64 `cbor:"3,keyasint"`
}

// Plus adds two.
func (u Usage) Plus(more Usage) Usage {
	return Usage{u.CoreHours + more.CoreHours, u.PoweredHours + more.PoweredHours, u.WattHours + more.WattHours}
}

// Clock is what is known of the head's time of day.
type Clock struct {
	Latest time.Time `cbor:"1,keyasint"` // that any entry had
	// Boot and Origin are the kernel's boot id, and its time by a clock that a person confirmed.
	Boot   string    `cbor:"2,keyasint,omitempty"`
	Origin time.Time `cbor:"3,keyasint,omitzero"`
}

// Lease gives an address to a machine.
type Lease struct {
	Machine mac.Address `cbor:"1,keyasint"`
	Address netip.Addr  `cbor:"2,keyasint"`
	Gateway job.HeadID  `cbor:"3,keyasint,omitempty"` // whose private network it is on
}

// place is a lease without its machine.
func (l Lease) place() Lease { return Lease{Address: l.Address, Gateway: l.Gateway} }

// Nonce names a token that joins one machine.
type Nonce [12]byte

// Spent is a token that was used, and is remembered until it expires.
type Spent struct {
	Nonce   Nonce     `cbor:"1,keyasint"`
	Expires time.Time `cbor:"2,keyasint"`
}

// Login lets whoever has its secret act as one user, from another machine.
type Login struct {
	ID      link.Fingerprint `cbor:"1,keyasint"` // of the secret
	UID     uint32           `cbor:"2,keyasint"`
	User    string           `cbor:"3,keyasint"`
	Name    string           `cbor:"4,keyasint"`
	Made    time.Time        `cbor:"5,keyasint"`
	Expires time.Time        `cbor:"6,keyasint"`
	Head    job.HeadID       `cbor:"7,keyasint,omitempty"` // whose files its jobs see
	Room    job.RoomName     `cbor:"8,keyasint,omitempty"` // if set, it can only give that room back
}

// Change is one step of the state. Exactly one field is set.
type Change struct {
	Queue    *scheduler.Change `cbor:"1,keyasint,omitempty"`
	Put      *Machine          `cbor:"2,keyasint,omitempty"`
	Forget   job.NodeName      `cbor:"3,keyasint,omitempty"`
	Lease    *Lease            `cbor:"4,keyasint,omitempty"`
	Spend    *Spent            `cbor:"5,keyasint,omitempty"`
	Room     *Room             `cbor:"6,keyasint,omitempty"`
	Clock    *Clock            `cbor:"7,keyasint,omitempty"`
	Login    *Login            `cbor:"8,keyasint,omitempty"`
	Revoke   *link.Fingerprint `cbor:"9,keyasint,omitempty"`
	Member   *Member           `cbor:"10,keyasint,omitempty"`
	Epoch    *Epoch            `cbor:"11,keyasint,omitempty"` // one that has ended takes its members with it
	Document *Document         `cbor:"12,keyasint,omitempty"`
	Hour     *Hour             `cbor:"20,keyasint,omitempty"` // is added to what that hour has
}

// State is all that the head must not forget. Only a Change alters it.
type State struct {
	Queue     *scheduler.Queue
	Machines  map[job.NodeName]Machine
	Leases    map[mac.Address]Lease
	Spent     map[Nonce]time.Time
	Rooms     map[job.RoomName]Room
	Logins    map[link.Fingerprint]Login
	Clock     Clock
	Members   map[job.HeadID]Member
	Epochs    map[link.Fingerprint]Epoch
	Documents map[DocumentName]Document
	Hours     Hours
	// SiteChanges rises with each change that is not the queue's. It is not stored.
	SiteChanges uint64

	names   map[mac.Address]job.NodeName
	holders map[Lease]mac.Address
}

func newState(lastID job.ID) *State {
	return &State{
		Queue: scheduler.NewQueue(lastID), Machines: map[job.NodeName]Machine{}, Leases: map[mac.Address]Lease{},
		Rooms: map[job.RoomName]Room{}, Spent: map[Nonce]time.Time{}, names: map[mac.Address]job.NodeName{}, holders: map[Lease]mac.Address{},
		Logins: map[link.Fingerprint]Login{}, Members: map[job.HeadID]Member{}, Epochs: map[link.Fingerprint]Epoch{}, Documents: map[DocumentName]Document{},
		Hours: Hours{},
	}
}

// ByMAC finds the machine that boots from a network card.
func (s *State) ByMAC(address mac.Address) (Machine, bool) {
	machine, found := s.Machines[s.names[address]]
	return machine, found
}

// Addresses gives the leases of a gateway, or with none those of the heads.
func (s *State) Addresses(gateway job.HeadID) map[mac.Address]netip.Addr {
	addresses := map[mac.Address]netip.Addr{}
	for machine, lease := range s.Leases {
		if lease.Gateway == gateway {
			addresses[machine] = lease.Address
		}
	}
	return addresses
}

func (s *State) apply(change Change, now time.Time) {
	if now.After(s.Clock.Latest) {
		s.Clock.Latest = now
	}
	if change.Queue == nil {
		s.SiteChanges++
	}
	switch {
	case change.Room != nil:
		s.Rooms[change.Room.Name] = *change.Room
	case change.Hour != nil:
		s.Hours.keep(*change.Hour)
	case change.Clock != nil:
		s.Clock = *change.Clock
	case change.Queue != nil:
		s.Queue.Apply(*change.Queue, now)
	case change.Put != nil:
		s.forget(change.Put.Name)
		s.Machines[change.Put.Name] = *change.Put
		if change.Put.MAC.IsUnicast() {
			s.names[change.Put.MAC] = change.Put.Name
		}
	case change.Forget != "":
		s.forget(change.Forget)
		s.Queue.Apply(scheduler.Change{Pardon: change.Forget}, now)
	case change.Lease != nil:
		delete(s.holders, s.Leases[change.Lease.Machine].place())
		delete(s.Leases, s.holders[change.Lease.place()])
		s.Leases[change.Lease.Machine], s.holders[change.Lease.place()] = *change.Lease, change.Lease.Machine
	case change.Member != nil:
		s.Members[change.Member.ID] = *change.Member
	case change.Epoch != nil:
		if s.Epochs[change.Epoch.Key] = *change.Epoch; !change.Epoch.Ended.IsZero() {
			clear(s.Members)
		}
	case change.Document != nil && change.Document.Path == "":
		delete(s.Documents, change.Document.Name)
	case change.Document != nil:
		s.Documents[change.Document.Name] = *change.Document
	case change.Login != nil:
		s.Logins[change.Login.ID] = *change.Login
	case change.Revoke != nil:
		delete(s.Logins, *change.Revoke)
	case change.Spend != nil:
		maps.DeleteFunc(s.Spent, func(_ Nonce, expires time.Time) bool { return expires.Before(now) })
		s.Spent[change.Spend.Nonce] = change.Spend.Expires
	}
}

func (s *State) forget(name job.NodeName) {
	delete(s.names, s.Machines[name].MAC)
	delete(s.Machines, name)
}

// image is a state written as the changes that build it from nothing.
type image struct {
	lastID  job.ID
	changes []Change
}

// image shares nothing with s that a later change could alter.
func (s *State) image() image {
	i := image{lastID: s.Queue.LastID(), changes: []Change{{Clock: new(s.Clock)}}}
	for _, record := range s.Rooms {
		i.changes = append(i.changes, Change{Room: &record})
	}
	for _, hours := range s.Hours {
		for _, hour := range hours {
			i.changes = append(i.changes, Change{Hour: &hour})
		}
	}
	for _, machine := range s.Machines {
		i.changes = append(i.changes, Change{Put: &machine})
	}
	for _, lease := range s.Leases {
		i.changes = append(i.changes, Change{Lease: &lease})
	}
	for _, epoch := range s.Epochs {
		i.changes = append(i.changes, Change{Epoch: &epoch})
	}
	for _, member := range s.Members {
		i.changes = append(i.changes, Change{Member: &member})
	}
	for _, document := range s.Documents {
		i.changes = append(i.changes, Change{Document: &document})
	}
	for nonce, expires := range s.Spent {
		i.changes = append(i.changes, Change{Spend: &Spent{nonce, expires}})
	}
	for _, login := range s.Logins {
		i.changes = append(i.changes, Change{Login: &login})
	}
	queue := s.Queue.Snapshot()
	for at := range queue {
		i.changes = append(i.changes, Change{Queue: &queue[at]})
	}
	return i
}

func (i image) state() *State {
	s := newState(i.lastID)
	for _, change := range i.changes {
		s.apply(change, time.Time{})
	}
	return s
}
