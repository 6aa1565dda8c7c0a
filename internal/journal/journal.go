// Package journal is the head's durable state: one deterministic state machine
// behind Raft, and a history of finished jobs.
//
// The log holds decisions, never their causes. Decisions are made one after
// another against a working copy of the state, and all that arrive during one
// commit share the next. Readers see only what is committed, and a decision's
// effects follow its commit.
package journal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"nightgrid/scheduler"
)

const (
	maxBatch = 4096
	// With one voter nobody is waited for, so this is only the delay at start.
	electionTimeout = 20 * time.Millisecond
	startPatience   = 10 * time.Minute
	voter           = "head"
)

// ErrClosed is the answer while the head shuts down.
var ErrClosed = errors.New("the head is shutting down")

// Tx is one batch of decisions.
type Tx struct {
	*State
	Now     time.Time
	changes []Change
	effects []func()
}

// Do makes a change, which later decisions see at once.
func (tx *Tx) Do(change Change) {
	tx.apply(change, tx.Now)
	tx.changes = append(tx.changes, change)
}

// DoQueue is Do for a change of the queue.
func (tx *Tx) DoQueue(change scheduler.Change) { tx.Do(Change{Queue: &change}) }

// After runs effect once the batch is on disk, or never. It must not block.
func (tx *Tx) After(effect func()) { tx.effects = append(tx.effects, effect) }

type request struct {
	decide func(*Tx) error
	done   chan<- error // may be nil
}

// Journal is the open state.
type Journal struct {
	raft     *raft.Raft
	store    *store
	replica  *replica
	working  *State // nil after a failed commit
	settle   func(*Tx)
	requests chan request
	closing  chan struct{}
	running  sync.WaitGroup
}

// Open reads the journal in dir, or starts one. settle ends every batch, so
// that a submission can share a commit with its placement.
func Open(dir string, settle func(*Tx), log io.Writer) (*Journal, error) {
	j := &Journal{replica: &replica{state: newState(0)}, settle: settle, requests: make(chan request, maxBatch), closing: make(chan struct{})}
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		j.store, err = openStore(dir, j.closing)
	}
	if err == nil {
		if err = j.startRaft(dir, log); err != nil {
			err = errors.Join(err, j.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the journal in %s: %w; %s", dir, err, advice(err))
	}
	j.running.Go(j.run)
	return j, nil
}

func alone(address raft.ServerAddress) raft.Configuration {
	return raft.Configuration{Servers: []raft.Server{{ID: voter, Address: address}}}
}

func (j *Journal) startRaft(dir string, log io.Writer) error {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.LogLevel = voter, log, "error"
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	config.SnapshotInterval, config.TrailingLogs = 30*time.Second, 256
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return err
	}
	if err := j.store.checkEntries(snapshots); err != nil {
		return err
	}
	address, transport := raft.NewInmemTransport(voter)
	if err := raft.BootstrapCluster(config, j.store, j.store, snapshots, transport, alone(address)); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return err
	}
	logs, err := raft.NewLogCache(16, j.store)
	if err != nil {
		return err
	}
	if j.raft, err = raft.NewRaft(config, j.replica, logs, j.store, snapshots, transport); err != nil {
		return err
	}
	if !slices.Equal(j.raft.GetConfiguration().Configuration().Servers, alone(address).Servers) {
		return damaged("its list of heads has changed")
	}
	select {
	case <-j.raft.LeaderCh():
		return j.catchUp()
	case <-time.After(startPatience):
		return errors.New("it cannot be written")
	}
}

// catchUp makes the working copy equal to all that is committed.
func (j *Journal) catchUp() error {
	if j.raft.State() != raft.Leader {
		return errors.New("its last write failed")
	}
	if err := j.raft.Barrier(0).Error(); err != nil {
		return err
	}
	image, err := j.replica.image()
	if err == nil {
		j.working = image.state()
	}
	return err
}

// View lends read the committed state, which it must neither change nor keep.
func (j *Journal) View(read func(*State)) {
	j.replica.mu.RLock()
	defer j.replica.mu.RUnlock()
	read(j.replica.state)
}

// Update returns once decide's changes are on disk. A change cannot be taken
// back, so decide must find its errors before it makes one.
func (j *Journal) Update(decide func(*Tx) error) error {
	done := make(chan error, 1)
	j.enqueue(request{decide, done})
	select {
	case err := <-done:
		return err
	case <-j.closing:
		return ErrClosed
	}
}

// Post is Update for a caller that will ask again if nothing comes of it.
func (j *Journal) Post(decide func(*Tx)) {
	j.enqueue(request{decide: func(tx *Tx) error { decide(tx); return nil }})
}

func (j *Journal) enqueue(r request) {
	select {
	case j.requests <- r:
	case <-j.closing:
	}
}

func (j *Journal) run() {
	upkeep := time.NewTicker(time.Minute)
	defer upkeep.Stop()
	for {
		select {
		case <-j.closing:
			return
		case <-upkeep.C:
			j.store.replenish()
		case first := <-j.requests:
			batch := []request{first}
			for range len(j.requests) {
				batch = append(batch, <-j.requests)
			}
			j.decide(batch)
		}
	}
}

func (j *Journal) decide(batch []request) {
	answers := make([]error, len(batch))
	var failure error
	if j.working == nil {
		failure = j.catchUp()
	}
	if failure == nil {
		tx := &Tx{State: j.working, Now: time.Now().Round(0)}
		for i, r := range batch {
			answers[i] = r.decide(tx)
		}
		j.settle(tx)
		failure = j.commit(tx)
	}
	for i, r := range batch {
		if failure != nil {
			answers[i] = fmt.Errorf("the head cannot write its journal: %w; free some space on its disk", failure)
		}
		if r.done != nil {
			r.done <- answers[i]
		}
	}
}

func (j *Journal) commit(tx *Tx) (err error) {
	if len(tx.changes) > 0 {
		e := &entry{Time: tx.Now, Changes: tx.changes}
		if e.encoded, err = e.encode(); err == nil {
			j.replica.proposed.Store(e)
			err = j.raft.Apply(e.encoded, 0).Error()
		}
		if err != nil {
			j.working = nil
			return err
		}
	}
	for _, effect := range tx.effects {
		effect()
	}
	return nil
}

// Compact replaces the log by a snapshot, as happens by itself now and then.
func (j *Journal) Compact() error { return j.raft.Snapshot().Error() }

// Close stops the journal. Whatever was acknowledged is on disk already.
func (j *Journal) Close() (err error) {
	close(j.closing)
	j.running.Wait()
	if j.raft != nil {
		err = j.raft.Shutdown().Error()
	}
	return errors.Join(err, j.store.Close())
}
