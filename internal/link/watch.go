package link

import "time"

// WatchProtocol is the ALPN name of a node's line to each of several heads. Over it a
// new leader makes itself known, and a head without a majority still gives the room back.
//
// After a Watch, the node sends FromNode with Beat or Leaving, and the head Aside.
const WatchProtocol = "nightgrid-watch"

// Watch opens such a line.
type Watch struct {
	Token string `cbor:"1,keyasint,omitempty"` // of a booted machine that has no certificate yet
}

// Aside renews no lease.
type Aside struct {
	Leads  uint64        `cbor:"1,keyasint,omitempty"` // the term, if this head leads
	Beat   time.Duration `cbor:"2,keyasint,omitempty"` // the latest, echoed
	Orders *Orders       `cbor:"3,keyasint,omitempty"` // from a head that knows of no leader
}
