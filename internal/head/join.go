package head

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/authority"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/members"
	"nightgrid/internal/room"
	"nightgrid/internal/wire"
)

const (
	maxVoters   = 7
	maxGateways = 100
	// joinPatience outlasts an election.
	joinPatience = 15 * time.Second
)

// Joining is how a new member asks to be one.
type Joining struct {
	Token string
	Role  journal.Role
	Name  string // default: the machine's
}

type application struct {
	Token string         `cbor:"1,keyasint"`
	Self  journal.Member `cbor:"2,keyasint"`
	Named bool           `cbor:"3,keyasint,omitempty"` // by a person
	Boots bool           `cbor:"4,keyasint,omitempty"`
}

type admission struct {
	Refusal    string     `cbor:"1,keyasint,omitempty"`
	Key        []byte     `cbor:"2,keyasint,omitempty"`
	Membership membership `cbor:"3,keyasint"`
}

func (h *Head) memberToken(context.Context, caller, api.None) (api.Token, error) {
	return h.singleUseToken(authority.Claim{Member: true})
}

func machineName() string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return string(cmp.Or(room.Normal(job.RoomName(host)), "head"))
}

// join makes an empty state directory a member's. The same command again, as from a service's file, finds that done.
func (h *Head) join(ctx context.Context) error {
	joining := h.options.Join
	if joining.Token == "" {
		return nil
	}
	token, err := link.ParseToken(joining.Token)
	if err != nil {
		return errors.New("the token is cut short or mistyped; copy the whole output of `nightgrid head token`")
	}
	if _, err := os.Stat(h.dir.private("journal")); err == nil || h.self() != job.FirstHead {
		return h.checkJoined(token)
	}
	name, err := room.ParseName(job.RoomName(cmp.Or(joining.Name, machineName())))
	if err != nil {
		return fmt.Errorf("--name: %w", err)
	}
	asked := application{Token: joining.Token, Named: joining.Name != "", Boots: len(h.networks) > 0}
	asked.Self = journal.Member{ID: job.HeadID(strings.ToLower(rand.Text()[:12])), Name: string(name), Role: cmp.Or(joining.Role, journal.Head)}
	admitted, err := apply(ctx, token, asked)
	if err != nil {
		return err
	}
	h.council.membership = admitted.Membership
	encoded, err := wire.Marshal(admitted.Membership)
	return cmp.Or(err, h.dir.write(keyName, admitted.Key), h.upkeep.noteOwnConfig(), h.dir.write(membershipName, encoded))
}

func (h *Head) checkJoined(token link.Token) error {
	own, err := authority.Open(h.dir.private(keyName))
	switch {
	case err != nil:
		return err
	case h.self() == job.FirstHead && h.dir.has(promotedName):
	case own.Fingerprint() != token.Head || h.self() == job.FirstHead:
		return fmt.Errorf("%s already holds a head's state; leave out --join, or name an empty directory with --state", h.dir.path)
	case !h.is(cmp.Or(h.options.Join.Role, journal.Head)):
		return fmt.Errorf("this machine joined as a %s; to change that, run `nightgrid head remove %s`, and join with an empty --state", h.council.Self.Role, h.council.Self.Name)
	}
	return nil
}

// apply asks each head in turn, since only the leader answers.
func apply(ctx context.Context, token link.Token, asked application) (admitted admission, err error) {
	for began := time.Now(); time.Since(began) < joinPatience && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		for _, address := range token.Addresses {
			var conn net.Conn
			if conn, err = members.Greet(ctx, []string{address}, token.Head, members.Greeting{Purpose: members.Join}); err != nil {
				continue
			}
			if err = errors.Join(conn.SetDeadline(time.Now().Add(link.Patience)), wire.Send(conn, asked, nil)); err == nil {
				admitted, _, err = wire.Receive[admission](conn)
			}
			admitted.Membership.Via = addressOf(conn.LocalAddr()).Addr()
			if conn.Close(); admitted.Refusal != "" {
				return admitted, &link.RefusedError{Reason: admitted.Refusal}
			} else if err == nil {
				return admitted, nil
			}
		}
	}
	return admitted, fmt.Errorf("no head that leads answers at %s (%w); check `nightgrid head list` there, and that its `listen` reaches this machine",
		strings.Join(token.Addresses, " or "), cmp.Or(ctx.Err(), err))
}

func (h *Head) serveJoin(conn net.Conn) {
	asked, _, err := wire.ReceiveAtMost[application](conn, members.MaxGreeting)
	if err != nil {
		return
	}
	var admitted admission
	claim, err := h.authority.Check(asked.Token, time.Now())
	if err == nil && !claim.Member {
		err = errors.New("that token joins a node; get one with `nightgrid head token`")
	}
	if err == nil {
		err = h.journal.Update(func(tx *journal.Tx) (err error) {
			admitted.Membership, err = h.admitMember(tx, claim, asked)
			return err
		})
	}
	if err == nil {
		admitted.Key, err = os.ReadFile(h.dir.private(keyName))
	}
	if errors.Is(err, journal.ErrNotLeading) {
		return
	} else if err != nil {
		admitted = admission{Refusal: strings.ReplaceAll(err.Error(), "node token", "head token")}
	}
	h.log.Info("a machine asks to join the heads", "name", printable(asked.Self.Name, maxName), "from", conn.RemoteAddr(), "refusal", admitted.Refusal)
	_ = wire.Send(conn, admitted, nil) // it asks again
}

func (h *Head) admitMember(tx *journal.Tx, claim authority.Claim, asked application) (membership, error) {
	m, roll := asked.Self, tx.Roll()
	if len(roll) == 0 {
		roll = []journal.Member{{Name: machineName(), Role: journal.Head, Addresses: h.ownAddresses()}}
	}
	if known, again := tx.Members[m.ID]; again && m.ID != job.FirstHead && !known.Gone && len(known.Addresses) == 0 {
		return membership{Self: known, Roll: roll, Config: tx.Documents[configDocument]}, nil // it missed the first answer
	}
	taken := func(other journal.Member) bool { return other.Name == m.Name }
	for number := 2; !asked.Named && slices.ContainsFunc(roll, taken); number++ {
		m.Name = fmt.Sprint(asked.Self.Name, "-", number)
	}
	if _, spent := tx.Spent[claim.Nonce]; spent {
		return membership{}, errors.New("the token has been used; get a new one with `nightgrid head token`")
	} else if slices.ContainsFunc(roll, taken) {
		return membership{}, fmt.Errorf("there is a %s already; choose another --name, or run `nightgrid head remove %[1]s`", m.Name)
	} else if err := h.checkRole(roll, asked); err != nil {
		return membership{}, err
	}
	if len(tx.Members) == 0 {
		tx.Do(journal.Change{Epoch: &journal.Epoch{Key: h.authority.Fingerprint(), Secret: rand.Text()}})
		tx.Do(journal.Change{Member: &roll[0]})
		tx.Do(journal.Change{Document: h.configAsDocument(h.settings().Config)})
	}
	m = journal.Member{ID: m.ID, Name: m.Name, Role: m.Role, Order: len(tx.Members)}
	tx.Do(journal.Change{Spend: &journal.Spent{Nonce: claim.Nonce, Expires: time.Unix(claim.Expires+1, 0)}})
	tx.Do(journal.Change{Member: &m})
	return membership{Self: m, Roll: tx.Roll(), Config: tx.Documents[configDocument]}, nil
}

func (h *Head) checkRole(roll []journal.Member, asked application) error {
	role, boots := asked.Self.Role, len(h.networks) > 0
	alike := len(slices.DeleteFunc(slices.Clone(roll), func(m journal.Member) bool { return (m.Role == journal.Gateway) != (role == journal.Gateway) }))
	switch {
	case asked.Self.ID == job.FirstHead || !slices.Contains([]journal.Role{journal.Head, journal.Witness, journal.Gateway}, role):
		return errors.New("this head knows no such member; install the same release on both")
	case role == journal.Gateway && alike >= maxGateways, role != journal.Gateway && alike >= maxVoters:
		return fmt.Errorf("a site can have %d heads and witnesses, and %d gateways; remove one", maxVoters, maxGateways)
	case role == journal.Head && boots && !asked.Boots:
		return errors.New("the site's heads boot PCs, and this one could not; give it the same --interface and --dhcp-range, or [[network]], or add --witness")
	case role == journal.Head && !boots && asked.Boots:
		return errors.New("the site's heads boot no PCs; add --gateway to boot a room from this machine, or leave out its networks")
	case role == journal.Gateway && !asked.Boots:
		return errors.New("a gateway boots a room; name its network with --interface and --dhcp-range")
	case role == journal.Witness && asked.Boots:
		return errors.New("a witness boots nothing; leave out its networks")
	}
	return nil
}
