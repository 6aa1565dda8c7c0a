package journal

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"nightgrid/internal/job"
)

const (
	// electionTimeout is the least silence after which a leader is taken for dead. Raft waits up to three times this.
	electionTimeout = 500 * time.Millisecond
	// vouchFor is well within the margin by which link.LostAfter exceeds link.Lease.
	vouchFor = 3 * time.Second
)

// ErrNotLeading means that the decision was not made, or that only the next leader knows whether it was.
var ErrNotLeading = errors.New("this head does not lead")

// Term counts the site's leaders.
type Term = uint64

// Leads gives the term in which this head began to decide, or zero if it does not. A lone voter never ceases to.
func (j *Journal) Leads() Term { return j.leads.Load() }

// Leader names the member that Raft follows, if there is one. It may be a witness that is about to hand over.
func (j *Journal) Leader() (leader job.HeadID, known bool) {
	if j.lone.Load() {
		return j.options.Self, true
	}
	_, id := j.raft.LeaderWithID()
	return headOf(id), id != ""
}

// Progress gives Raft's present term, and how much of the log the state holds.
func (j *Journal) Progress() (term Term, applied uint64) {
	return j.raft.CurrentTerm(), j.raft.AppliedIndex()
}

// HandOver has another voter lead.
func (j *Journal) HandOver(to job.HeadID) error {
	return j.raft.LeadershipTransferToServer(serverOf(to)).Error()
}

// Vouch notes that a member was still in a term at some moment after asked.
func (j *Journal) Vouch(member job.HeadID, term Term, asked time.Time) {
	j.vouching.Lock()
	defer j.vouching.Unlock()
	if term == j.raft.CurrentTerm() {
		j.vouched[member] = asked
	}
}

// Vouched is true if no other head can have led for longer than a moment. Only then may a lease be
// renewed: after a pause, Raft itself does not know at once that it has been replaced.
func (j *Journal) Vouched() bool {
	if j.Leads() == 0 || j.lone.Load() {
		return j.Leads() != 0
	}
	j.vouching.Lock()
	defer j.vouching.Unlock()
	lead := 0
	for member, votes := range j.Seats() {
		if votes && (member == j.options.Self || time.Since(j.vouched[member]) < vouchFor) {
			lead++
		} else if votes {
			lead--
		}
	}
	return lead > 0 || time.Since(j.began) < vouchFor
}

func (j *Journal) isLoneVoter() bool {
	seats := j.Seats()
	for member, votes := range seats {
		if votes && member != j.options.Self {
			return false
		}
	}
	return seats[j.options.Self]
}

// review follows Raft's changes of leader. The journal's goroutine calls it.
func (j *Journal) review() error {
	leader := j.raft.State() == raft.Leader
	if j.lone.Store(j.isLoneVoter()); j.Leads() != 0 && !j.lone.Load() && (!leader || j.raft.CurrentTerm() != j.term) {
		j.leads.Store(0)
		j.working = nil
		j.options.End()
	}
	if j.Leads() != 0 || !leader || j.options.Begin == nil {
		return nil
	}
	asked := time.Now()
	err := j.catchUp()
	if err == nil {
		tx := j.newTx()
		j.options.Begin(tx)
		err = j.commit(tx)
	}
	if err == nil {
		j.vouching.Lock()
		j.began = asked
		j.vouching.Unlock()
		j.leads.Store(j.term)
	}
	return err
}

// catchUp makes the working copy equal to all that is committed.
func (j *Journal) catchUp() error {
	if j.raft.State() != raft.Leader {
		return errors.New("its last write failed")
	}
	term := j.raft.CurrentTerm()
	if err := j.raft.Barrier(0).Error(); err != nil {
		return err
	}
	image, err := j.replica.image()
	if err == nil {
		j.working, j.term = image.state(), term
	}
	return err
}

// Damage is why this member can follow the log no further, or nil.
func (j *Journal) Damage() error {
	j.replica.mu.RLock()
	defer j.replica.mu.RUnlock()
	return j.replica.damaged
}
