package head

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/authority"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/lazy"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

const (
	joinTokenLife = time.Hour
	maxEnrolment  = 16 << 10
)

func (h *Head) joinToken(context.Context, caller, api.None) (api.Token, error) {
	return h.singleUseToken(authority.Claim{})
}

func (h *Head) singleUseToken(claim authority.Claim) (api.Token, error) {
	expires := time.Now().Add(joinTokenLife).Truncate(time.Second)
	claim.Expires = expires.Unix()
	rand.Read(claim.Nonce[:])
	token, err := h.authority.Token(claim, h.siteAddresses()...)
	return api.Token{Token: token, Expires: expires}, err
}

func (h *Head) serveEnrolment(conn net.Conn) {
	enrolment, _, err := wire.ReceiveAtMost[link.Enrolment](conn, maxEnrolment)
	if err != nil {
		return
	}
	answer, err := h.enrol(enrolment)
	if refusal, refused := errors.AsType[*link.RefusedError](err); refused {
		h.log.Warn("refused a node", "from", conn.RemoteAddr(), "reason", refusal.Reason)
		answer = link.Answer{Refusal: refusal.Reason, Desktop: refusal.Desktop}
	} else if err != nil {
		return // with no answer, it asks again
	}
	_ = wire.Send(conn, answer, nil)
}

func refuse(why error) error { return &link.RefusedError{Reason: why.Error()} }

func (h *Head) enrol(enrolment link.Enrolment) (answer link.Answer, err error) {
	if enrolment.Version != link.Version {
		return answer, refuse(fmt.Errorf("the agent speaks version %d and the head %d; install the same release on both", enrolment.Version, link.Version))
	}
	claim, err := h.authority.Check(enrolment.Token, time.Now())
	if claim.Member {
		err = errors.New("that token joins a head; get one with `nightgrid node token`")
	}
	if answer.Name = claim.Machine; err == nil && claim.Machine == "" {
		answer.Name, err = parseNodeName(string(enrolment.Name))
	}
	if err == nil {
		answer.Certificate, err = h.authority.Certify(answer.Name, enrolment.PublicKey)
	}
	if err != nil {
		return answer, refuse(err)
	}
	key := link.Fingerprint(sha256.Sum256(enrolment.PublicKey))
	var signer link.Fingerprint
	if claim.Machine != "" {
		signer = enrolment.Signer()
		if err := h.vet(claim, key, signer); err != nil {
			return answer, err
		}
	}
	err = h.journal.Update(func(tx *journal.Tx) error {
		machine := tx.Machines[answer.Name]
		if answer.Measure = machine.Hardware.Flops == 0; machine.Key == key {
			return nil // it missed the first answer
		}
		if err := h.spend(tx, claim, machine); err != nil {
			return refuse(err)
		}
		machine.Name, machine.Key = answer.Name, key
		h.endSession(tx, &machine)
		if boot := h.boot.record(machine.MAC); !boot.called.IsZero() { // or else another head has booted it
			machine.Relayed = boot.client.Relayed
		}
		if machine.TPM != signer && !isPinned(machine) {
			machine.TPM = signer
			tx.After(func() { h.nodeLogs.add(logKey{mac: machine.MAC}, stageEnrolled, "its TPM is pinned") })
		}
		tx.Do(journal.Change{Put: &machine})
		h.roster.drop(machine.Name)
		h.crashed(tx, machine.Name, "its node "+string(machine.Name)+" restarted")
		tx.After(func() {
			h.boot.update(machine.MAC, func(record *bootRecord) { record.reach(stageEnrolled) })
			h.nodeLogs.add(logKeyOf(machine.Name, machine.MAC), stageEnrolled, "the agent runs")
		})
		return nil
	})
	return answer, err
}

// spend uses up a token, so that the machine's key may be replaced.
func (h *Head) spend(tx *journal.Tx, claim authority.Claim, machine journal.Machine) error {
	if claim.Machine != "" {
		return checkUnspent(claim, machine)
	}
	if _, spent := tx.Spent[claim.Nonce]; spent {
		return errors.New("the token has been used; get a new one with `nightgrid node token`")
	}
	// A namesake that was only just heard may still be running jobs.
	node := h.roster.presence(machine.Name)
	if machine.MAC.IsUnicast() || node.live() || len(tx.Queue.Running(machine.Name)) > 0 {
		return fmt.Errorf("the name %s is in use; choose another with --name, or if that node has just died, try again in %v", machine.Name, link.LostAfter)
	}
	tx.Do(journal.Change{Spend: &journal.Spent{Nonce: claim.Nonce, Expires: time.Unix(claim.Expires+1, 0)}})
	return nil
}

func checkUnspent(claim authority.Claim, machine journal.Machine) error {
	if !machine.MAC.IsUnicast() || [8]byte(machine.Key[:]) != claim.Replaces {
		return errors.New("this boot's ticket was used already, or the machine was forgotten")
	}
	return nil
}

var hostName = lazy.Regexp(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// parseNodeName takes a name in either case, since host names have none.
func parseNodeName(text string) (job.NodeName, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !hostName().MatchString(name) || name == "localhost" {
		return "", fmt.Errorf("%.70q cannot be a node's name; use up to 63 letters, digits and inner dashes", text)
	}
	return job.NodeName(name), nil
}
